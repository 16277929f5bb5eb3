//! How a front end's message ids and Rewake's input ids follow from each other.
//!
//! A front end keeps a message's id through an edit, while each version is an input with an id of its own.

use sha2::{Digest, Sha256};

const VERSION_DIGITS: usize = 12;
const ANSWER_SUFFIX: &str = "-answer";

/// The input id for a new version of a message, made when the session's log ended at `seq`.
pub fn version(message: &str, session: &str, seq: i64) -> String {
    let digest = format!("{:x}", Sha256::digest(format!("{seq} {session}")));
    format!("{message}~{}", &digest[..VERSION_DIGITS])
}

pub fn message_of_input(input: &str) -> &str {
    let is_version =
        |text: &str| text.len() == VERSION_DIGITS && text.bytes().all(|it| it.is_ascii_hexdigit());
    input.rsplit_once('~').filter(|(_, suffix)| is_version(suffix)).map_or(input, |(message, _)| message)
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
