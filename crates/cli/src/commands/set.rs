//! `rewake set`.

use anyhow::Result;
use clap::{ArgGroup, builder::NonEmptyStringValueParser};
use rewake_api::limits::SYSTEM_BYTES;

use crate::{
    client::{Choice, Target},
    input,
};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true)
    .args(["agent", "model", "agent_model", "instructions"]))]
pub struct Args {
    /// The session's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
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
