//! What models are sent and what becomes of their replies, in each wire format.

mod attachments;
mod failures;
mod files;
mod keys;
mod outages;
mod output;
mod refusals;
mod replay;
pub mod support;
mod unfinished;
mod usage;
