//! Checks and sends tool calls.

mod arguments;
mod http;
mod kit;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

pub use kit::{Checked, Definition, Kit};
use rewake_api::{
    truncate,
    v1::{self, ErrorReason, ToolResult},
};
use rewake_config::{Agent, Config, Permission, Tool};

use crate::kit::Entry;

/// Every configured tool, ready to be called.
pub struct Tools {
    client: reqwest::Client,
    http: HashMap<String, (Arc<Entry>, Tool)>,
    question: Arc<Entry>,
}

/// A call that passed [`Kit::check`], has any approval that it needs, and has been recorded.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub id: &'a str,
    pub name: &'a str,
    pub arguments: &'a str,
    /// This call's share of the step's results. The tool's own limit applies if it is smaller.
    pub max_output_bytes: usize,
    /// The agent as it is configured now, if it still is.
    pub agent: Option<&'a Agent>,
    pub tenant: &'a str,
    pub session_id: &'a str,
    /// For the session's subject and context.
    pub session: &'a v1::SessionCreated,
    pub trace_parent: &'a str,
}

/// Why the tools cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("the input_schema of the tool {tool:?} {problem}")]
    Schema { tool: String, problem: String },
    #[error("cannot set up the HTTP client for tools; https:// tools need the system's CA certificates")]
    Client(#[source] reqwest::Error),
}

impl Tools {
    pub fn new(config: &Config) -> Result<Self, SetupError> {
        let mut http = HashMap::new();
        for (name, tool) in &config.tools {
            let entry = Entry::http(name, tool)
                .map_err(|problem| SetupError::Schema { tool: name.clone(), problem })?;
            http.insert(name.clone(), (Arc::new(entry), tool.clone()));
        }
        let uses_tls = config.tools.values().any(|tool| tool.url.scheme() == "https");
        let client = http::client(uses_tls).map_err(SetupError::Client)?;
        Ok(Self { client, http, question: Arc::new(Entry::question()) })
    }

    /// The tools of one step: the agent's in its order, then the session's own.
    pub async fn kit(&self, agent: &Agent, client_tools: &[v1::ClientTool]) -> Kit {
        let declared = client_tools.iter().filter_map(|tool| Entry::client(tool).ok().map(Arc::new));
        Kit::new(agent, self.configured(agent).chain(declared))
    }

    /// About how much the agent's tools add to a request.
    pub fn offered_bytes(&self, agent: &Agent) -> usize {
        self.configured(agent).map(|entry| entry.bytes).sum()
    }

    fn configured(&self, agent: &Agent) -> impl Iterator<Item = Arc<Entry>> {
        agent.tools.iter().filter_map(|name| match self.http.get(name) {
            Some((entry, _)) => Some(entry.clone()),
            None => (name == rewake_api::QUESTION_TOOL).then(|| self.question.clone()),
        })
    }

    /// Sends the call once. Dropping the future stops it. A returned file has its content in `data`.
    pub async fn call(&self, call: Call<'_>) -> ToolResult {
        // A call that waited for an approval, or is sent again after a crash, may meet a newer configuration.
        let found = self.http.get(call.name).zip(call.agent).filter(|((entry, _), agent)| {
            agent.tools.iter().any(|name| name == call.name) && entry.permission(agent) != Permission::Deny
        });
        match found {
            Some(((_, tool), _)) => http::send(&self.client, tool, call).await,
            None => {
                let message = format!("The tool {:?} is no longer available.", call.name);
                let error = ErrorReason::ToolUnknown.because(truncate::fit(message, call.max_output_bytes));
                ToolResult { error: Some(error), outcome_unknown: true, ..ToolResult::default() }
            }
        }
    }
}
