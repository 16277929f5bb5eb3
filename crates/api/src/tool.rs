//! What the tools offer and the providers send.

use std::sync::Arc;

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
    pub input_schema: Arc<serde_json::Value>,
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
