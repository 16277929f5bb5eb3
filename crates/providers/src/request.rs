//! What a caller asks of a model.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use rewake_api::{ToolDefinition, v1};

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
