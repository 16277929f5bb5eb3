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
    row(&agent.name, &model, &agent.tools.len().to_string(), description)
}

fn row(name: &str, model: &str, tools: &str, description: &str) -> String {
    format!("{name:<12}  {model:<32}  {tools:>5}  {description}").trim_end().into()
}
