//! Failed requests, and how long to wait before the next attempt.

use std::time::Duration;

pub use rewake_api::Blame;
use rewake_api::v1::{self, ErrorReason};

/// The longest wait that a provider can ask for.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(120);

/// A request that gave no completion.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub error: v1::Error,
    pub retry: Retry,
    pub blame: Blame,
    /// What the attempt used, if the provider said so before it failed.
    pub usage: Option<v1::Usage>,
    /// The provider's id for the request, or empty.
    pub request_id: String,
}

/// Whether the same request may succeed later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    Never,
    Backoff,
    /// The provider named the wait.
    After(Duration),
}

impl Failure {
    /// The wait after the failed `attempt`, counted from 1, or `None` to give up.
    pub fn retry_delay(&self, policy: &rewake_config::Retry, attempt: u32) -> Option<Duration> {
        if attempt >= policy.max_attempts {
            return None;
        }
        let jitter: f64 = rand::random();
        match self.retry {
            Retry::Never => None,
            Retry::Backoff => {
                let factor = 2u32.saturating_pow(attempt.saturating_sub(1));
                let ceiling = policy.first_delay.saturating_mul(factor).min(policy.max_delay);
                Some(ceiling - (ceiling / 2).mul_f64(jitter))
            }
            Retry::After(asked) => {
                let asked = asked.min(MAX_RETRY_AFTER);
                Some((asked + (asked / 10).mul_f64(jitter)).min(MAX_RETRY_AFTER))
            }
        }
    }
}

/// A failure whose text may still hold a key. Only `Endpoint::failure` lets it out of the crate.
#[derive(Debug, PartialEq)]
pub(crate) struct Fault {
    pub reason: ErrorReason,
    pub detail: String,
    pub retry: Retry,
    pub blame: Blame,
}

impl Fault {
    pub fn new(reason: ErrorReason, detail: impl Into<String>) -> Self {
        let retry = match reason {
            ErrorReason::ModelUnavailable
            | ErrorReason::ModelRateLimited
            | ErrorReason::ModelStreamBroken
            | ErrorReason::ModelTimeout => Retry::Backoff,
            _ => Retry::Never,
        };
        Self { reason, detail: detail.into(), retry, blame: Blame::Unclear }
    }

    pub fn broken(detail: impl Into<String>) -> Self {
        Self::new(ErrorReason::ModelStreamBroken, detail)
    }

    pub fn too_large(limit: usize, unit: &str) -> Self {
        Self::new(ErrorReason::ModelReplyTooLarge, format!("the reply has more than {limit} {unit}"))
    }
}
