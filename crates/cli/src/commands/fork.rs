//! `rewake fork`.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use rewake_api::v1::ForkSessionRequest;

use crate::{
    client::{Target, new_id, suggest_repeating},
    output::print_line,
};

#[derive(clap::Args)]
pub struct Args {
    /// The parent's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    /// The last message that the fork has, from `transcript --ids` [default: the newest]
    #[arg(long, value_name = "MESSAGE", value_parser = NonEmptyStringValueParser::new())]
    at: Option<String>,
    /// The fork's id [default: a new one]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    let request = ForkSessionRequest {
        session_id: args.session,
        message_id: args.at.unwrap_or_default(),
        fork_session_id: args.id.unwrap_or_else(|| new_id("ses")),
    };
    let fork = connection.call(async || connection.admission().fork_session(request.clone()).await).await;
    print_line(fork.inspect_err(|error| suggest_repeating(error, &request.fork_session_id))?.id)
}
