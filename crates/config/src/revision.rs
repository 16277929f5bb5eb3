//! Digests that tell one configuration from another, whatever its comments, spacing and order of keys.

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

/// The sections that agents refer to, as they were written.
#[derive(Clone, Debug, Default)]
pub struct Written {
    pub(crate) tools: Map<String, Value>,
    pub(crate) mcp: Map<String, Value>,
}

impl Written {
    pub(crate) fn revision(&self, agent: &Value, tools: &[String], servers: &[String]) -> String {
        let tools: Vec<_> = tools.iter().map(|tool| self.tools.get(tool)).collect();
        let servers: Vec<_> = servers.iter().map(|server| self.mcp.get(server)).collect();
        digest(json!([agent, tools, servers]))
    }
}

pub fn digest(mut value: Value) -> String {
    value.sort_all_objects();
    Sha256::digest(value.to_string())[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}
