//! `rewake set`.

use anyhow::Result;
use clap::{ArgGroup, builder::NonEmptyStringValueParser};
use rewake_api::{limits::SYSTEM_BYTES, v1::UpdateSessionRequest};

use crate::{
    client::{Choice, Target},
    input,
};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true)
    .args(["title", "label", "remove_label", "agent", "model", "agent_model", "instructions"]))]
pub struct Args {
    /// The session's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    /// Its title, on one line
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// Add or replace a label. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = input::pair)]
    label: Vec<(String, String)>,
    /// Remove a label. May be repeated
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    remove_label: Vec<String>,
    #[command(flatten)]
    choice: Choice,
    /// Go back to the agent's model
    #[arg(long, conflicts_with_all = ["model", "variant"])]
    agent_model: bool,
    /// Text that follows the agent's in the system prompt, or - to read it from stdin. Empty text removes it
    #[arg(long, value_name = "TEXT")]
    instructions: Option<String>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    let instructions =
        args.instructions.map(|text| input::text(text, "the text", SYSTEM_BYTES)).transpose()?;
    if args.title.is_some() || !args.label.is_empty() || !args.remove_label.is_empty() {
        let request = UpdateSessionRequest {
            session_id: args.session.clone(),
            title: args.title,
            set_labels: args.label.into_iter().collect(),
            remove_labels: args.remove_label,
        };
        connection.call(async || connection.admission().update_session(request.clone()).await).await?;
    }
    if let Some(agent) = &args.choice.agent {
        connection.switch_agent(&args.session, agent).await?;
    }
    let model = args.choice.model();
    if model.is_some() || args.agent_model {
        connection.switch_model(&args.session, model).await?;
    }
    if let Some(instructions) = instructions {
        connection.set_instructions(&args.session, instructions).await?;
    }
    Ok(())
}
