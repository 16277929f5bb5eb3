//! What can go wrong in the store, sorted by what the caller should do about it.

use rewake_api::v1::{self, ErrorReason};
use rewake_session::{Format, IllegalEvent, SessionKey};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request itself is at fault.
    #[error(transparent)]
    Refused(#[from] v1::Error),
    #[error("the input id is taken")]
    InputExists,
    /// The writer's lease belongs to someone else now. Its run is over for good.
    #[error("the lease was lost")]
    Fenced,
    /// Trying again may help.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// Only a pod of a newer release may read or change the session.
    #[error("the session is in stored format {0}, which is newer than this pod's")]
    Newer(Format),
    #[error("stored data is damaged: {0}")]
    Damaged(String),
    #[error("the database reported an error: {0}")]
    Database(sqlx::Error),
    /// The process cannot start. The text says what to check.
    #[error("{0}")]
    Setup(String),
}

impl Error {
    pub fn no_session(key: &SessionKey) -> Self {
        ErrorReason::SessionNotFound.because(format!("there is no session {:?}", key.id)).into()
    }

    pub(crate) fn unless_readable(format: Format) -> Result<()> {
        if format.is_readable() { Ok(()) } else { Err(Self::Newer(format)) }
    }

    pub fn reason(&self) -> ErrorReason {
        match self {
            Self::Refused(error) => error.reason(),
            Self::Unavailable(_) => ErrorReason::DatabaseUnavailable,
            Self::Newer(_) => ErrorReason::UpgradeUnderWay,
            _ => ErrorReason::Internal,
        }
    }
}

/// SQLSTATE classes and codes for: connection, rollback, resources, operator intervention, lock timeout,
/// idle-in-transaction timeout, and a primary that has become a standby.
const PASSING_STATES: [&str; 7] = ["08", "40", "53", "57", "55P03", "25P03", "25006"];

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error::{Database, Io, PoolClosed, Protocol, Tls};
        match &error {
            Database(reported) if reported.constraint() == Some("input_id_is_unique") => Self::InputExists,
            Database(reported) => match reported.code() {
                Some(code) if PASSING_STATES.iter().any(|state| code.starts_with(state)) => {
                    Self::Unavailable(reported.message().into())
                }
                _ => Self::Database(error),
            },
            Io(_) | Tls(_) | Protocol(_) | PoolClosed => Self::Unavailable(error.to_string()),
            _ => Self::Database(error),
        }
    }
}

impl From<IllegalEvent> for Error {
    fn from(error: IllegalEvent) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<prost::DecodeError> for Error {
    fn from(error: prost::DecodeError) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<Error> for v1::Error {
    /// The detail of a server-side fault goes to the log, not to the client.
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => refusal,
            Error::Newer(_) => error.reason().because(format!("{error}; call again to reach a newer pod")),
            Error::Unavailable(_) => {
                tracing::warn!(%error, "a call failed");
                error.reason().because("the server cannot reach its database; try again")
            }
            _ => {
                tracing::error!(%error, "a call failed");
                error.reason().because("internal error; the server's log has the detail")
            }
        }
    }
}
