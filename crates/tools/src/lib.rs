//! Checks and sends tool calls.

mod arguments;
mod http;
mod output;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

use jsonschema::Validator;
use rewake_api::v1::{Error, ErrorReason, ToolResult};
use rewake_config::{Agent, Config, Permission, Tool};

/// Every configured tool, ready to be called.
pub struct Tools {
    client: reqwest::Client,
    entries: HashMap<String, Entry>,
}

struct Entry {
    settings: Tool,
    definition: Definition,
    validator: Validator,
}

/// What a model is told about a tool.
#[derive(Clone, Debug)]
pub struct Definition {
    pub name: String,
    pub description: String,
    pub input_schema: Arc<serde_json::Value>,
    /// About how much it adds to a request.
    pub bytes: usize,
}

/// A call that may be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checked {
    /// Whether it may be sent again after a crash.
    pub idempotent: bool,
}

/// A call that passed [`Tools::check`] and has been recorded.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub id: &'a str,
    pub name: &'a str,
    pub arguments: &'a str,
    /// This call's share of the step's results. The tool's own limit applies if it is smaller.
    pub max_output_bytes: usize,
}

/// Why the tools cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("the input_schema of the tool {tool:?} is invalid: {problem}")]
    Schema { tool: String, problem: String },
    #[error("cannot set up the HTTP client for tools; https:// tools need the system's CA certificates")]
    Client(#[source] reqwest::Error),
}

impl Tools {
    pub fn new(config: &Config) -> Result<Self, SetupError> {
        let mut entries = HashMap::new();
        for (name, tool) in &config.tools {
            let validator = jsonschema::options()
                .offline()
                .build(&tool.input_schema)
                .map_err(|error| SetupError::Schema { tool: name.clone(), problem: error.to_string() })?;
            let definition = Definition {
                name: name.clone(),
                description: tool.description.clone(),
                input_schema: Arc::new(tool.input_schema.clone()),
                bytes: name.len() + tool.description.len() + tool.input_schema.to_string().len(),
            };
            entries.insert(name.clone(), Entry { settings: tool.clone(), definition, validator });
        }
        let uses_tls = config.tools.values().any(|tool| tool.url.scheme() == "https");
        Ok(Self { client: http::client(uses_tls).map_err(SetupError::Client)?, entries })
    }

    /// The agent's tools, in its order, less the denied ones.
    pub fn offered(&self, agent: &Agent) -> Vec<&Definition> {
        let entries = agent.tools.iter().filter_map(|name| self.entries.get(name));
        entries
            .filter(|entry| entry.settings.permission != Permission::Deny)
            .map(|entry| &entry.definition)
            .collect()
    }

    /// Decides whether a call may be sent. The error is written for the model.
    pub fn check(&self, agent: &Agent, name: &str, arguments: &str) -> Result<Checked, Error> {
        let entry = self.entries.get(name).filter(|entry| agent.tools.contains(&entry.definition.name));
        let entry = entry.ok_or_else(|| self.unknown(agent, name))?;
        let refusal = match entry.settings.permission {
            Permission::Allow => {
                arguments::check(arguments, &entry.validator)?;
                return Ok(Checked { idempotent: entry.settings.idempotent });
            }
            Permission::Ask => "needs approval, which cannot be given here",
            Permission::Deny => "is not allowed",
        };
        Err(ErrorReason::ToolDenied.because(format!("The tool {name:?} {refusal}. The call was not sent.")))
    }

    /// Sends the call once. Dropping the future stops it.
    pub async fn call(&self, call: Call<'_>) -> ToolResult {
        match self.entries.get(call.name) {
            Some(entry) => http::send(&self.client, &entry.settings, call).await,
            // A call that is sent again after a crash may meet a newer configuration.
            None => ToolResult {
                error: Some(ErrorReason::ToolUnknown.because(output::fit(
                    format!("The tool {:?} is no longer configured.", call.name),
                    call.max_output_bytes,
                ))),
                outcome_unknown: true,
                ..ToolResult::default()
            },
        }
    }

    fn unknown(&self, agent: &Agent, name: &str) -> Error {
        let names: Vec<_> = self.offered(agent).iter().map(|tool| tool.name.as_str()).collect();
        let known = if names.is_empty() { "none".into() } else { names.join(", ") };
        let name = output::fit(name.into(), rewake_api::limits::ID_BYTES);
        ErrorReason::ToolUnknown
            .because(format!("There is no tool named {name:?}. Available tools: {known}."))
    }
}
