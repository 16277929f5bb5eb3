//! The list of agents, the operator's and the tenant's own.

use anyhow::Result;
use rewake_api::{
    to_json,
    v1::{Agent, ListAgentsRequest},
};

use crate::{client::Connection, output::print_line, visible};

pub async fn show(connection: &Connection, json: bool) -> Result<()> {
    let mut heading = (!json).then(|| row(["AGENT", "OWNER", "REVISION", "MODEL", "TOOLS", "DESCRIPTION"]));
    let print = |agent| {
        heading.take().map(print_line).transpose()?;
        print_line(if json { to_json(&agent)? } else { describe(&agent) })
    };
    connection.for_each(ListAgentsRequest::default(), print).await
}

fn describe(agent: &Agent) -> String {
    // The revision of an operator's agent is a digest, which no command takes.
    let (owner, revision) = if agent.own { ("tenant", &*agent.revision) } else { ("operator", "-") };
    let description = visible::line(agent.description.lines().next().unwrap_or_default());
    if !agent.problem.is_empty() {
        let row = row([&agent.name, owner, revision, "-", "-", &description]);
        return format!("{row}\n  cannot run: {}", visible::line(&agent.problem));
    }
    let model = agent.model.clone().unwrap_or_default().to_string();
    let pooled: usize = agent.pools.iter().map(|pool| pool.tools.len()).sum();
    let built_in = usize::from(!agent.skills.is_empty()) + usize::from(!agent.subagents.is_empty());
    let known = agent.tools.len() + pooled + built_in;
    let servers = agent
        .mcp_servers
        .iter()
        .map(|name| format!("not counted: the MCP server {name}, which only runners reach"));
    let unknown_pools = agent.pools.iter().filter(|pool| pool.tools.is_empty());
    let unknown_pools =
        unknown_pools.map(|pool| format!("not counted: the pool {}, which has had no worker yet", pool.name));
    let mut notes: String = servers.chain(unknown_pools).map(|note| format!("\n  {note}")).collect();
    let more = if notes.is_empty() { "" } else { "+" };
    if !agent.subagents.is_empty() {
        notes += &format!("\n  subagents: {}", agent.subagents.join(", "));
    }
    row([&agent.name, owner, revision, &model, &format!("{known}{more}"), &description]) + &notes
}

fn row([name, owner, revision, model, tools, description]: [&str; 6]) -> String {
    format!("{name:<12}  {owner:<8}  {revision:>8}  {model:<32}  {tools:>5}  {description}").trim_end().into()
}
