//! Why a page cannot be shown, or an action was not taken.

use axum::http::StatusCode;
use rewake_api::{http_status_of, reason_of, v1::ErrorReason};
use tonic::Status;

pub type Result<T, E = Problem> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Problem {
    pub status: StatusCode,
    /// The service's own, if it refused.
    pub reason: Option<ErrorReason>,
    pub message: String,
}

impl Problem {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, reason: None, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// Whether the same request may work a moment later.
    pub fn may_pass(&self) -> bool {
        self.status.is_server_error() || self.status == StatusCode::TOO_MANY_REQUESTS
    }

    pub fn heading(&self) -> &'static str {
        match self.status {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::SERVICE_UNAVAILABLE => "Rewake is not answering",
            status if status.is_client_error() => "That did not work",
            _ => "Something went wrong",
        }
    }
}

impl From<Status> for Problem {
    fn from(refusal: Status) -> Self {
        let Some(reason) = reason_of(&refusal) else {
            let message = format!(
                "The console cannot reach one of Rewake's services ({}). Check that they are running.",
                refusal.message()
            );
            return Self::new(StatusCode::SERVICE_UNAVAILABLE, message);
        };
        let status =
            StatusCode::from_u16(http_status_of(&refusal)).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self { status, reason: Some(reason), message: refusal.message().into() }
    }
}
