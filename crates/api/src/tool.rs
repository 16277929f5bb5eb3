//! What the tools offer and the providers send.

use std::sync::Arc;

use crate::v1::RequestKind;

/// The built-in tool of an agent that has skills.
pub const SKILL_TOOL: &str = "skill";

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
