//! The one place where reasons become gRPC statuses, and back.

use std::{collections::HashMap, fmt};

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::{
    limits::ERROR_MESSAGE_BYTES,
    truncate,
    v1::{Error, ErrorReason},
};

const DOMAIN: &str = "rewake";
const REASON_PREFIX: &str = "ERROR_REASON_";
/// A status travels in headers, twice and escaped, and default clients accept 8 KiB of those.
const STATUS_MESSAGE_BYTES: usize = 1024;

impl Error {
    /// Cuts an overlong message, since providers and tools may say anything.
    pub fn new(reason: ErrorReason, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: truncate::fit(message.into(), ERROR_MESSAGE_BYTES) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl ErrorReason {
    /// The name as it appears in `ErrorInfo`, such as `PROMPT_CONFLICT`.
    pub fn name(self) -> &'static str {
        self.as_str_name().trim_start_matches(REASON_PREFIX)
    }

    /// An error with this reason.
    pub fn because(self, message: impl Into<String>) -> Error {
        Error::new(self, message)
    }

    fn code(self) -> Code {
        match self {
            Self::InvalidArgument
            | Self::TooLarge
            | Self::UnknownAgent
            | Self::UnknownModel
            | Self::ToolNameClash => Code::InvalidArgument,
            Self::LimitReached | Self::RateLimited => Code::ResourceExhausted,
            Self::SessionNotFound
            | Self::InputNotFound
            | Self::MessageNotFound
            | Self::AttachmentNotFound
            | Self::AgentNotFound
            | Self::ScheduleNotFound
            | Self::RequestNotFound => Code::NotFound,
            Self::SessionConflict | Self::SessionDeleted | Self::PromptConflict | Self::ReplyConflict => {
                Code::AlreadyExists
            }
            Self::InputNotPending
            | Self::RequestClosed
            | Self::CallClaimed
            | Self::ClaimLost
            | Self::BudgetSpent
            | Self::SessionBusy
            | Self::SessionQuarantined
            | Self::SessionNotQuarantined => Code::FailedPrecondition,
            Self::RevisionConflict => Code::Aborted,
            Self::Unauthenticated | Self::TokenExpired => Code::Unauthenticated,
            Self::PermissionDenied => Code::PermissionDenied,
            Self::CursorOutOfRange | Self::CursorExpired => Code::OutOfRange,
            Self::DatabaseUnavailable
            | Self::IssuerUnavailable
            | Self::ShuttingDown
            | Self::UpgradeUnderWay => Code::Unavailable,
            _ => Code::Internal,
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let reason = error.reason();
        let details = ErrorDetails::with_error_info(reason.name(), DOMAIN, HashMap::new());
        Status::with_error_details(reason.code(), truncate::fit(error.message, STATUS_MESSAGE_BYTES), details)
    }
}

/// The reason that a Rewake service gave for a failed call. Transport failures have none.
pub fn reason_of(status: &Status) -> Option<ErrorReason> {
    let info = status.get_details_error_info().filter(|info| info.domain == DOMAIN)?;
    ErrorReason::from_str_name(&format!("{REASON_PREFIX}{}", info.reason))
}

/// The HTTP status that stands for a failed call.
pub fn http_status_of(status: &Status) -> u16 {
    match (reason_of(status), status.code()) {
        (Some(ErrorReason::BudgetSpent), _) => 402,
        (Some(ErrorReason::TooLarge), _) => 413,
        (_, Code::InvalidArgument | Code::OutOfRange) => 400,
        (_, Code::Unauthenticated) => 401,
        (_, Code::PermissionDenied) => 403,
        (_, Code::NotFound) => 404,
        (_, Code::DeadlineExceeded) => 408,
        (_, Code::AlreadyExists | Code::FailedPrecondition | Code::Aborted) => 409,
        (_, Code::ResourceExhausted) => 429,
        (_, Code::Unavailable) => 503,
        _ => 500,
    }
}
