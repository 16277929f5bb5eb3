//! Digests that tell one configuration from another, whatever its comments, spacing and order of keys.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    Config,
    field::{Field, Read},
};

/// The sections that decide what agents do, as they were written.
pub struct Written {
    providers: Value,
    agents: Value,
    tools: Value,
    mcp: Value,
}

impl Written {
    pub fn of(root: &Field) -> Read<Self> {
        Ok(Self {
            providers: root.json_of("providers")?,
            agents: root.json_of("agents")?,
            tools: root.json_of("tools")?,
            mcp: root.json_of("mcp")?,
        })
    }

    pub fn stamp(self, mut config: Config) -> Config {
        for (name, agent) in &mut config.agents {
            let tools: Vec<&Value> = agent.tools.iter().map(|tool| &self.tools[tool]).collect();
            let servers: Vec<&Value> = agent.mcp.iter().map(|server| &self.mcp[server]).collect();
            agent.revision = digest(json!([self.agents[name], tools, servers]));
        }
        Config { digest: digest(json!([self.providers, self.agents, self.tools, self.mcp])), ..config }
    }
}

pub fn digest(mut value: Value) -> String {
    value.sort_all_objects();
    Sha256::digest(value.to_string())[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}
