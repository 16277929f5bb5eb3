//! How a front end's message ids and Rewake's input ids follow from each other.
//!
//! A front end keeps a message's id through an edit, while each version is an input with an id of its own.

use rewake_api::limits::ID_BYTES;
use sha2::{Digest, Sha256};
use tonic::Status;

use crate::http::invalid;

const VERSION_DIGITS: usize = 12;
const REPLACEABLE_ID_BYTES: usize = ID_BYTES - VERSION_DIGITS - 1;
const ANSWER_SUFFIX: &str = "-answer";

/// The input id for a new version of a message, made when the session's log ended at `seq`.
/// The version comes first, since a message's id may begin as no caller's input id can.
pub fn version(message: &str, session: &str, seq: i64) -> Result<String, Status> {
    if message.len() > REPLACEABLE_ID_BYTES {
        return Err(invalid(format!(
            "a message whose id has over {REPLACEABLE_ID_BYTES} bytes cannot be replaced"
        )));
    }
    let digest = format!("{:x}", Sha256::digest(format!("{seq} {session}")));
    Ok(format!("{}~{message}", &digest[..VERSION_DIGITS]))
}

pub fn message_of_input(input: &str) -> &str {
    let is_version =
        |text: &str| text.len() == VERSION_DIGITS && text.bytes().all(|it| it.is_ascii_hexdigit());
    input.split_once('~').filter(|(prefix, _)| is_version(prefix)).map_or(input, |(_, message)| message)
}

pub fn answer_to(input: &str) -> String {
    format!("{}{ANSWER_SUFFIX}", message_of_input(input))
}

pub fn message_of_answer(answer: &str) -> Option<&str> {
    answer.strip_suffix(ANSWER_SUFFIX)
}

pub fn is_from_user(input: &str) -> bool {
    ![rewake_api::RECOVERY_PREFIX, rewake_api::TASK_PREFIX].iter().any(|prefix| input.starts_with(prefix))
}
