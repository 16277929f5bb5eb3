//! What Admission records, refuses and reads back.

mod bad_input;
mod conflicts;
mod discovery;
mod inputs;
mod paging;
mod prompts;
mod retries;
mod sessions;
pub mod support;
mod switching;
mod wakes;
