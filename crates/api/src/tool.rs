//! What the tools offer and the providers send.

use std::sync::{Arc, OnceLock};

use serde_json::{Value, value::RawValue};

use serde::Deserialize;

use crate::v1::RequestKind;

/// The built-in tool of an agent that has skills.
pub const SKILL_TOOL: &str = "skill";
/// The built-in tool of an agent that has subagents.
pub const TASK_TOOL: &str = "task";

/// What a model is told about a tool.
#[derive(Clone, Debug)]
pub struct ToolDefinition {
    pub name: String,
    pub description: String,
    pub input_schema: InputSchema,
}

/// A tool's JSON Schema, with the forms in which it has been sent, so that no later request writes it again.
#[derive(Clone, Debug)]
pub struct InputSchema(Arc<SchemaForms>);

#[derive(Debug)]
struct SchemaForms {
    value: Value,
    bytes: usize,
    full: OnceLock<Box<RawValue>>,
    plain: OnceLock<Box<RawValue>>,
}

impl ToolDefinition {
    /// About how much it adds to a request.
    pub fn bytes(&self) -> usize {
        self.name.len() + self.description.len() + self.input_schema.0.bytes
    }
}

impl From<Value> for InputSchema {
    fn from(value: Value) -> Self {
        Self(Arc::new(SchemaForms {
            bytes: value.to_string().len(),
            value,
            full: OnceLock::new(),
            plain: OnceLock::new(),
        }))
    }
}

impl InputSchema {
    pub fn value(&self) -> &Value {
        &self.0.value
    }

    /// `is_plain` is for the servers that take few keywords.
    pub fn wire_form(&self, is_plain: bool, write: impl FnOnce(&Value) -> Box<RawValue>) -> &RawValue {
        if is_plain { &self.0.plain } else { &self.0.full }.get_or_init(|| write(&self.0.value))
    }
}

impl RequestKind {
    /// Whether the request is for a tool's outcome, so that it can be claimed.
    pub fn runs_in_client(self) -> bool {
        matches!(self, Self::ClientTool | Self::PoolTool)
    }
}

/// The arguments of a call to [`TASK_TOOL`].
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TaskArguments {
    pub agent: String,
    pub prompt: String,
    pub session_id: String,
    pub background: bool,
}

impl TaskArguments {
    /// Reads arguments that have passed the tool's schema.
    pub fn read(arguments: &str) -> Self {
        serde_json::from_str(arguments).unwrap_or_default()
    }
}
