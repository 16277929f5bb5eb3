//! Failed requests, and whether another attempt may help.

use std::time::Duration;

pub use rewake_api::Blame;
use rewake_api::v1::{self, ErrorReason};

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
