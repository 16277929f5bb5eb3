//! `rewake agents`.

use anyhow::Result;
use rewake_api::{
    to_json,
    v1::{Agent, ListAgentsRequest},
};

use crate::{
    client::{Connection, Target},
    output::print_line,
};

#[derive(clap::Args)]
pub struct Args {
    /// One agent a line, in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    show(&args.target.connection()?, args.json).await
}

pub async fn show(connection: &Connection, json: bool) -> Result<()> {
    let list =
        connection.call(async || connection.admission().list_agents(ListAgentsRequest {}).await).await?;
    if !json {
        print_line(row("AGENT", "MODEL", "TOOLS", "DESCRIPTION"))?;
    }
    list.agents.iter().try_for_each(|agent| print_line(if json { to_json(agent)? } else { describe(agent) }))
}

fn describe(agent: &Agent) -> String {
    let model = agent.model.clone().unwrap_or_default().to_string();
    let description = agent.description.lines().next().unwrap_or_default();
    let pooled: usize = agent.pools.iter().map(|pool| pool.tools.len()).sum();
    let known = agent.tools.len() + pooled + usize::from(!agent.skills.is_empty());
    let servers = agent
        .mcp_servers
        .iter()
        .map(|name| format!("not counted: the MCP server {name}, which only runners reach"));
    let unknown_pools = agent.pools.iter().filter(|pool| pool.tools.is_empty());
    let unknown_pools =
        unknown_pools.map(|pool| format!("not counted: the pool {}, which has had no worker yet", pool.name));
    let notes: String = servers.chain(unknown_pools).map(|note| format!("\n  {note}")).collect();
    let more = if notes.is_empty() { "" } else { "+" };
    row(&agent.name, &model, &format!("{known}{more}"), description) + &notes
}

fn row(name: &str, model: &str, tools: &str, description: &str) -> String {
    format!("{name:<12}  {model:<32}  {tools:>5}  {description}").trim_end().into()
}
