//! The built-in tool that gives a task to a subagent. No runner sends its calls: the session hands them on.

use rewake_api::{TASK_TOOL, limits::ID_BYTES};
use serde_json::json;

use crate::{
    Checked,
    kit::{Entry, Source},
};

/// What the model is told of one of its subagents.
pub struct Subagent {
    pub name: String,
    pub description: String,
}

pub(crate) fn entry(subagents: &[Subagent]) -> Entry {
    let names: Vec<&str> = subagents.iter().map(|it| it.name.as_str()).collect();
    let input_schema = json!({
        "type": "object",
        "properties": {
            "agent": { "type": "string", "enum": names },
            "prompt": { "type": "string", "minLength": 1, "description": "The whole task. The subagent sees nothing else." },
            "session_id": {
                "type": "string",
                "maxLength": ID_BYTES,
                "description": "From an earlier result, to have that subagent go on. Leave it out for a new one.",
            },
            "background": { "type": "boolean", "description": "Return at once. The result comes later as a message." },
        },
        "required": ["agent", "prompt"],
    });
    let listed: String = subagents.iter().map(|it| format!("\n- {}: {}", it.name, it.description)).collect();
    let description = format!(
        "Gives a task to a subagent, and returns its answer. Several calls at once run side by side. The agents:{listed}"
    );
    Entry::new(TASK_TOOL, &description, input_schema, None, Checked::default()).of(Source::Subagents)
}
