//! Checks and sends tool calls.

mod arguments;
mod call;
mod ends;
mod http;
mod kit;
mod mcp;
mod skill;
mod task;
#[cfg(test)]
mod tests;
mod trial;

use std::{collections::HashMap, sync::Arc};

pub use call::Call;
pub use kit::{Checked, Kit};
use rewake_api::{
    SKILL_TOOL,
    v1::{self, ToolResult},
};
use rewake_config::{Agent, Config, MCP_SEPARATOR, Permission};
use rewake_outbound::{Clients, Requests};
pub use task::Subagent;
pub use trial::{try_http_tool, try_mcp_server};

use crate::{http::HttpTool, kit::Entry};

/// Every configured tool, ready to be called.
pub struct Tools {
    http: HashMap<String, HttpTool>,
    mcp: HashMap<String, mcp::Server>,
    question: Arc<Entry>,
    skill: Arc<Entry>,
}

/// Why the tools cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("the tool {name:?} {problem}")]
    Tool { name: String, problem: String },
    #[error("the MCP server {name:?} {problem}")]
    Server { name: String, problem: String },
}

impl Tools {
    /// Begins to connect to the MCP servers that some agent or tenant is given. Dropping it ends the connections.
    pub fn new(config: &Config) -> Result<Self, SetupError> {
        let (mut http, mut mcp) = (HashMap::new(), HashMap::new());
        let mut clients = Clients::new(Requests::AtMostOnce);
        for (name, tool) in &config.tools {
            let tool = HttpTool::new(name, tool, &mut clients)
                .map_err(|problem| SetupError::Tool { name: name.clone(), problem })?;
            http.insert(name.clone(), tool);
        }
        for (name, settings) in config.mcp.iter().filter(|(name, _)| config.uses_server(name)) {
            let server = mcp::Server::start(name, settings, &mut clients)
                .map_err(|problem| SetupError::Server { name: name.clone(), problem })?;
            mcp.insert(name.clone(), server);
        }
        Ok(Self { http, mcp, question: Arc::new(Entry::question()), skill: Arc::new(skill::entry()) })
    }

    /// The tools of one step: the agent's in its order, then its servers', its pools', and the session's own.
    pub async fn kit(
        &self,
        agent: &Agent,
        subagents: &[Subagent],
        pools: &[(&str, &[v1::ClientTool])],
        client_tools: &[v1::ClientTool],
    ) -> Result<Kit, v1::Error> {
        for server in self.servers(agent) {
            server.started().await;
        }
        let declared = client_tools.iter().filter_map(|tool| Entry::client(tool).ok().map(Arc::new));
        let pooled = pools.iter().flat_map(|(pool, tools)| {
            tools.iter().filter_map(|tool| Entry::pooled(pool, tool).ok().map(Arc::new))
        });
        let task = (!subagents.is_empty()).then(|| Arc::new(task::entry(subagents)));
        Kit::new(agent, self.configured(agent).chain(task).chain(pooled).chain(declared))
    }

    /// About how much the agent's tools add to a request.
    pub fn offered_bytes(&self, agent: &Agent) -> usize {
        let offered = self.configured(agent).filter(|entry| entry.permission(agent) != Permission::Deny);
        offered.map(|entry| entry.definition.bytes()).sum()
    }

    fn servers(&self, agent: &Agent) -> impl Iterator<Item = &mcp::Server> {
        agent.mcp.iter().filter_map(|name| self.mcp.get(name))
    }

    fn configured(&self, agent: &Agent) -> impl Iterator<Item = Arc<Entry>> {
        let own = agent.tools.iter().filter_map(|name| match self.http.get(name) {
            Some(tool) => Some(tool.entry.clone()),
            None => (name == rewake_api::QUESTION_TOOL).then(|| self.question.clone()),
        });
        let skill = (!agent.skills.is_empty()).then(|| self.skill.clone());
        own.chain(skill).chain(self.servers(agent).flat_map(mcp::Server::entries))
    }

    /// Sends the call once. Dropping the future stops it. A returned file has its content in `data`.
    pub async fn call(&self, call: Call<'_>) -> ToolResult {
        let mut result = self.send(call).await;
        // However this sending failed, the one before the crash may have taken effect.
        result.outcome_unknown |= call.maybe_sent && result.error.is_some();
        result
    }

    async fn send(&self, call: Call<'_>) -> ToolResult {
        // A call that waited for an approval, or is sent again after a crash, may meet a newer configuration.
        let Some(agent) = call.agent else { return call.no_longer_available() };
        if call.name == SKILL_TOOL
            && !agent.skills.is_empty()
            && self.skill.permission(agent) != Permission::Deny
        {
            return skill::run(&agent.skills, call);
        }
        if let Some(tool) = self.http.get(call.name)
            && agent.tools.iter().any(|name| name == call.name)
            && tool.entry.permission(agent) != Permission::Deny
        {
            return tool.send(call).await;
        }
        if let Some((name, _)) = call.name.split_once(MCP_SEPARATOR)
            && let Some(server) = self.mcp.get(name)
            && agent.mcp.iter().any(|listed| listed == name)
            && server.permission(agent, call.name) != Permission::Deny
        {
            // Boxed, or every call would have room for the far larger future of an MCP call.
            return Box::pin(server.send(call)).await;
        }
        call.no_longer_available()
    }
}
