//! Streams completions from model providers.
//!
//! A wire format is a request builder and a stream decoder (see `format`). Formats share the rest: HTTP,
//! server-sent events, history repair, completion assembly and the classes of failure.

mod anthropic;
mod arguments;
mod assembly;
mod calls;
mod chat;
mod classify;
mod client;
mod completion;
mod dialect;
mod ending;
mod endpoint;
mod failure;
mod format;
mod formats;
mod history;
mod json;
mod options;
mod prompt;
mod prose;
mod provider_data;
mod reader;
mod request;
mod responses;
mod schema;
mod sse;
mod tags;
#[cfg(test)]
mod tests;
mod text;
mod trial;
mod usage;
mod words;

pub use client::{Providers, SetupError};
pub use completion::{Completion, Fragment};
pub use failure::{Blame, Failure, Retry};
pub use request::Request;
