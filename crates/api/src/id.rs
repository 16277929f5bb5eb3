//! What an id may be.

use crate::{
    limits::{ID_BYTES, NAME_BYTES},
    v1::{Error, ErrorReason},
};

/// How the ids begin of the inputs that Recovery, tasks and schedules add. No client may choose such an id.
pub const RECOVERY_PREFIX: &str = "msg_recovery_";
pub const TASK_PREFIX: &str = "msg_task_";
pub const SCHEDULE_PREFIX: &str = "msg_schedule_";

/// Returns `id` if it is fit to be one. The error names `field`.
pub fn check_id<'a>(field: &str, id: &'a str) -> Result<&'a str, Error> {
    if id.is_empty() {
        Err(ErrorReason::InvalidArgument.because(format!("{field} is required")))
    } else if id.len() > ID_BYTES {
        Err(ErrorReason::TooLarge
            .because(format!("{field} has {} bytes, and the limit is {ID_BYTES}", id.len())))
    } else if id.chars().any(char::is_control) {
        Err(ErrorReason::InvalidArgument.because(format!("{field} must not contain a control character")))
    } else {
        Ok(id)
    }
}

/// Whether every model provider takes `name` for a tool.
pub fn is_portable_name(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    (1..=NAME_BYTES).contains(&name.len()) && name.bytes().all(allowed)
}

/// Parts "NAME@NUMBER" into an agent's name and the revision that it is pinned to.
pub fn unpinned(agent: &str) -> (&str, Option<&str>) {
    agent.split_once('@').map_or((agent, None), |(name, revision)| (name, Some(revision)))
}
