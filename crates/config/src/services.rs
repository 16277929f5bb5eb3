//! The settings of each service and of its database connections.

use std::time::Duration;

use rewake_api::limits::{ATTACHMENT_BYTES, PROMPT_BYTES};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    mistake::{Place, Read},
    security::origins,
    values::{AnyPeriod, DAY_MS, Period, Whole, at_most},
};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AdmissionSettings {
    /// How long a subscription stays silent before it carries a heartbeat.
    #[serde(with = "AnyPeriod")]
    pub heartbeat_interval: Duration,
    /// How often the logs of watched sessions are checked for events that no runner reported.
    #[serde(with = "AnyPeriod")]
    pub poll_interval: Duration,
    #[serde(with = "Whole::<1, 10_000>")]
    pub max_pending_inputs: usize,
    #[serde(with = "Whole::<1, { PROMPT_BYTES as u64 }>")]
    pub max_prompt_bytes: usize,
    /// The content of all files of one prompt.
    #[serde(with = "Whole::<0, { ATTACHMENT_BYTES as u64 }>")]
    pub max_attachment_bytes: usize,
    /// The nesting of a JSON Schema that a client sends.
    #[serde(with = "Whole::<1, 100>")]
    pub max_json_depth: usize,
    /// Calls of one tenant to one process.
    #[serde(with = "Whole::<1, 1_000_000>")]
    pub max_requests_per_second: u32,
    /// Subscriptions and Wait calls of one tenant that are open in one process.
    #[serde(with = "Whole::<1, 1_000_000>")]
    pub max_subscriptions: usize,
    /// The size of one tenant's requests that one process has yet to answer.
    #[serde(with = "Whole::<{ 1 << 20 }, { 1 << 36 }>")]
    pub max_bytes_in_flight: usize,
    /// This and the next are like the tenant's limits, for each end user with a token.
    #[serde(with = "Whole::<1, 1_000_000>")]
    pub max_subject_requests_per_second: u32,
    #[serde(with = "Whole::<1, 1_000_000>")]
    pub max_subject_subscriptions: usize,
    /// Sessions of one end user that are at work at the same time.
    #[serde(with = "Whole::<1, 1_000_000>")]
    pub max_subject_turns: usize,
    /// The web pages that may call, as browsers write their origins.
    #[serde(deserialize_with = "origins")]
    pub allowed_origins: Vec<String>,
}

impl Default for AdmissionSettings {
    fn default() -> Self {
        Self {
            heartbeat_interval: Duration::from_secs(15),
            poll_interval: Duration::from_millis(500),
            max_pending_inputs: 1000,
            max_prompt_bytes: PROMPT_BYTES,
            max_attachment_bytes: 20 * 1024 * 1024,
            max_json_depth: 64,
            max_requests_per_second: 10_000,
            max_subscriptions: 50_000,
            max_bytes_in_flight: 256 * 1024 * 1024,
            max_subject_requests_per_second: 100,
            max_subject_subscriptions: 20,
            max_subject_turns: 5,
            allowed_origins: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunnerSettings {
    /// Sessions that run at the same time.
    #[serde(with = "Whole::<1, 1_000_000>")]
    pub max_sessions: usize,
    /// How many of those one tenant may have.
    #[serde(with = "Whole::<1, 1_000_000>")]
    pub max_sessions_per_tenant: usize,
    /// The memory that sessions may take. Unset, it follows from what the process may use.
    #[serde(with = "Whole::<{ 1 << 20 }, { 1 << 40 }>")]
    pub max_memory_bytes: Option<u64>,
    /// How often a runner with a free slot looks for due work that nobody woke it for.
    #[serde(with = "AnyPeriod")]
    pub poll_interval: Duration,
    /// How long steps may take to settle after SIGTERM.
    #[serde(with = "Period::<0, DAY_MS>")]
    pub shutdown_grace: Duration,
}

impl RunnerSettings {
    /// A tenant may have all sessions, unless it was given fewer.
    pub(crate) fn with_tenant_limit(self, written: &Value) -> Read<Self> {
        const KEY: &str = "max_sessions_per_tenant";
        let limit = written.get(KEY).map_or(self.max_sessions, |_| self.max_sessions_per_tenant);
        at_most(limit as u64, self.max_sessions as u64).at(KEY)?;
        Ok(Self { max_sessions_per_tenant: limit, ..self })
    }
}

impl Default for RunnerSettings {
    fn default() -> Self {
        Self {
            max_sessions: 10_000,
            max_sessions_per_tenant: 10_000,
            max_memory_bytes: None,
            poll_interval: Duration::from_secs(1),
            shutdown_grace: Duration::from_secs(60),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RecoverySettings {
    /// How long a claim stands without renewal.
    #[serde(with = "Period::<100, DAY_MS>")]
    pub lease: Duration,
    /// The same for a client's or a worker's claim on a call.
    #[serde(with = "Period::<500, DAY_MS>")]
    pub claim_lease: Duration,
    /// The pause between passes that find less than a full batch.
    #[serde(with = "AnyPeriod")]
    pub interval: Duration,
    /// Sessions of each kind that one pass takes.
    #[serde(with = "Whole::<1, 10_000>")]
    pub batch_size: usize,
    /// Crashes with no other suspect, and no step settling between them, that quarantine a session.
    #[serde(with = "Whole::<1, 10_000>")]
    pub max_crashes: u32,
}

impl RecoverySettings {
    /// How often runners renew their leases: two renewals may fail before a lease runs out.
    pub fn renewal_interval(&self) -> Duration {
        self.lease / 3
    }

    /// How often clients renew their claims. A renewal also tells them of calls that were stopped, so it comes soon.
    pub fn claim_renewal_interval(&self) -> Duration {
        (self.claim_lease / 4).min(Duration::from_secs(1))
    }
}

impl Default for RecoverySettings {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(10),
            claim_lease: Duration::from_secs(25),
            interval: Duration::from_millis(250),
            batch_size: 100,
            max_crashes: 5,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DatabaseSettings {
    /// Connections of one process. Each has one more for its readiness, and a runner another for its leases.
    #[serde(with = "Whole::<1, 10_000>")]
    pub max_connections: u32,
}

impl Default for DatabaseSettings {
    fn default() -> Self {
        Self { max_connections: 10 }
    }
}
