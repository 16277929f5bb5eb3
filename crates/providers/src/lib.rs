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
mod dialect;
mod ending;
mod endpoint;
mod failure;
mod format;
mod history;
mod options;
mod prompt;
mod prose;
mod provider_data;
mod reader;
mod responses;
mod schema;
mod sse;
#[cfg(test)]
mod tests;
mod text;
mod usage;
mod words;

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use rewake_api::{ToolDefinition, v1};

pub use client::{Providers, SetupError};
pub use failure::{Blame, Failure, Retry};

/// What a model is asked in one step.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub model: &'a v1::ModelRef,
    pub system: &'a str,
    /// The transcript as it stands. Whatever a provider would refuse is repaired or left out.
    pub messages: &'a [Arc<v1::Message>],
    pub tools: &'a [ToolDefinition],
    /// When false, the model sees the tools but is told not to call them.
    pub tool_use: bool,
    /// The content of files, by attachment id. The model is told of a file that is missing here.
    pub attachments: &'a HashMap<String, Bytes>,
    /// A cap for this request, where it is lower than the model's own.
    pub max_output_tokens: Option<u32>,
    /// The JSON Schema that the turn's answer must match, as JSON text.
    pub output_schema: Option<&'a str>,
    /// The same for requests that share their start, and no secret.
    pub cache_key: &'a str,
}

/// More text for one part of the completion.
///
/// Parts open in order, with no gap, and any open part may grow. A part's fragments add up to its text,
/// unless the provider corrects that text at the end.
#[derive(Clone, Copy, Debug)]
pub struct Fragment<'a> {
    /// The part's position in [`Completion::parts`].
    pub index: usize,
    pub kind: v1::DeltaKind,
    /// Empty in a fragment that only opens its part.
    pub text: &'a str,
    /// Empty unless the part is a tool call.
    pub tool_name: &'a str,
}

/// A completion that reached its end.
#[derive(Clone, Debug, PartialEq)]
pub struct Completion {
    /// Tool calls have no id yet: the session assigns it.
    pub parts: Vec<v1::Part>,
    pub finish_reason: v1::FinishReason,
    pub usage: Option<v1::Usage>,
    /// The provider's id for the request, or empty.
    pub request_id: String,
}
