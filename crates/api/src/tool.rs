//! What the tools offer and the providers send.

use std::sync::Arc;

/// What a model is told about a tool.
#[derive(Clone, Debug)]
pub struct ToolDefinition {
    pub name: String,
    pub description: String,
    pub input_schema: Arc<serde_json::Value>,
}
