//! The settings of each service and of its database connections.

use std::time::Duration;

use rewake_api::limits::{ATTACHMENT_BYTES, PROMPT_BYTES};

use crate::{
    field::{Field, Read, duration, integer},
    sections::{ANY_PERIOD, DAY},
    security,
};

#[derive(Clone, Debug)]
pub struct AdmissionSettings {
    /// How long a subscription stays silent before it carries a heartbeat.
    pub heartbeat_interval: Duration,
    /// How often the logs of watched sessions are checked for events that no runner reported.
    pub poll_interval: Duration,
    pub max_pending_inputs: usize,
    pub max_prompt_bytes: usize,
    /// The content of all files of one prompt.
    pub max_attachment_bytes: usize,
    /// The nesting of a JSON Schema that a client sends.
    pub max_json_depth: usize,
    /// Calls of one tenant to one process.
    pub max_requests_per_second: u32,
    /// Subscriptions and Wait calls of one tenant that are open in one process.
    pub max_subscriptions: usize,
    /// The size of one tenant's requests that one process has yet to answer.
    pub max_bytes_in_flight: usize,
    /// The web pages that may call, as browsers write their origins.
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
            allowed_origins: Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct RunnerSettings {
    /// Sessions that run at the same time.
    pub max_sessions: usize,
    /// How many of those one tenant may have.
    pub max_sessions_per_tenant: usize,
    /// How often a runner with a free slot looks for due work that nobody woke it for.
    pub poll_interval: Duration,
    /// How long steps may take to settle after SIGTERM.
    pub shutdown_grace: Duration,
}

impl Default for RunnerSettings {
    fn default() -> Self {
        Self {
            max_sessions: 10_000,
            max_sessions_per_tenant: 10_000,
            poll_interval: Duration::from_secs(1),
            shutdown_grace: Duration::from_secs(60),
        }
    }
}

#[derive(Clone, Debug)]
pub struct RecoverySettings {
    /// How long a claim stands without renewal.
    pub lease: Duration,
    /// The pause between passes that find less than a full batch.
    pub interval: Duration,
    /// Sessions of each kind that one pass takes.
    pub batch_size: usize,
    /// Lost claims in a row, with no step settling, that quarantine a session.
    pub max_crashes: u32,
}

impl RecoverySettings {
    /// How often runners renew their leases: two renewals may fail before a lease runs out.
    pub fn renewal_interval(&self) -> Duration {
        self.lease / 3
    }
}

impl Default for RecoverySettings {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(10),
            interval: Duration::from_millis(250),
            batch_size: 100,
            max_crashes: 5,
        }
    }
}

#[derive(Clone, Debug)]
pub struct DatabaseSettings {
    /// Connections of one process. Each has one more for its readiness, and a runner another for its leases.
    pub max_connections: u32,
}

impl Default for DatabaseSettings {
    fn default() -> Self {
        Self { max_connections: 10 }
    }
}

pub fn admission(field: Field) -> Read<AdmissionSettings> {
    let table = field.table(&[
        "heartbeat_interval",
        "poll_interval",
        "max_pending_inputs",
        "max_prompt_bytes",
        "max_attachment_bytes",
        "max_json_depth",
        "max_requests_per_second",
        "max_subscriptions",
        "max_bytes_in_flight",
        "allowed_origins",
    ])?;
    let default = AdmissionSettings::default();
    Ok(AdmissionSettings {
        heartbeat_interval: table.or(
            "heartbeat_interval",
            default.heartbeat_interval,
            duration(ANY_PERIOD),
        )?,
        poll_interval: table.or("poll_interval", default.poll_interval, duration(ANY_PERIOD))?,
        max_pending_inputs: table.or(
            "max_pending_inputs",
            default.max_pending_inputs,
            integer(1..=10_000),
        )?,
        max_prompt_bytes: table.or(
            "max_prompt_bytes",
            default.max_prompt_bytes,
            integer(1..=PROMPT_BYTES),
        )?,
        max_attachment_bytes: table.or(
            "max_attachment_bytes",
            default.max_attachment_bytes,
            integer(0..=ATTACHMENT_BYTES),
        )?,
        max_json_depth: table.or("max_json_depth", default.max_json_depth, integer(1..=100))?,
        max_requests_per_second: table.or(
            "max_requests_per_second",
            default.max_requests_per_second,
            integer(1..=1_000_000),
        )?,
        max_subscriptions: table.or(
            "max_subscriptions",
            default.max_subscriptions,
            integer(1..=1_000_000),
        )?,
        max_bytes_in_flight: table.or(
            "max_bytes_in_flight",
            default.max_bytes_in_flight,
            integer(1 << 20..=1 << 36),
        )?,
        allowed_origins: table.or("allowed_origins", default.allowed_origins, security::origins)?,
    })
}

pub fn runner(field: Field) -> Read<RunnerSettings> {
    let table =
        field.table(&["max_sessions", "max_sessions_per_tenant", "poll_interval", "shutdown_grace"])?;
    let default = RunnerSettings::default();
    let max_sessions = table.or("max_sessions", default.max_sessions, integer(1..=1_000_000))?;
    Ok(RunnerSettings {
        max_sessions,
        max_sessions_per_tenant: table.or(
            "max_sessions_per_tenant",
            max_sessions,
            integer(1..=max_sessions),
        )?,
        poll_interval: table.or("poll_interval", default.poll_interval, duration(ANY_PERIOD))?,
        shutdown_grace: table.or("shutdown_grace", default.shutdown_grace, duration(Duration::ZERO..=DAY))?,
    })
}

pub fn recovery(field: Field) -> Read<RecoverySettings> {
    let table = field.table(&["lease", "interval", "batch_size", "max_crashes"])?;
    let default = RecoverySettings::default();
    Ok(RecoverySettings {
        lease: table.or("lease", default.lease, duration(Duration::from_millis(100)..=DAY))?,
        interval: table.or("interval", default.interval, duration(ANY_PERIOD))?,
        batch_size: table.or("batch_size", default.batch_size, integer(1..=10_000))?,
        max_crashes: table.or("max_crashes", default.max_crashes, integer(1..=10_000))?,
    })
}

pub fn database(field: Field) -> Read<DatabaseSettings> {
    let table = field.table(&["max_connections"])?;
    let default = DatabaseSettings::default();
    Ok(DatabaseSettings {
        max_connections: table.or("max_connections", default.max_connections, integer(1..=10_000))?,
    })
}
