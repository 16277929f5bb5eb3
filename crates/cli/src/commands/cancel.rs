//! `rewake cancel`.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use rewake_api::v1::CancelInputRequest;

use crate::client::Target;

#[derive(clap::Args)]
pub struct Args {
    /// The session's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    /// The input's id, as `prompt --id` gave it or `prompt --detach` printed it
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    input: String,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    let request = CancelInputRequest { session_id: args.session, input_id: args.input };
    connection.call(async || connection.admission().cancel_input(request.clone()).await).await.map(drop)
}
