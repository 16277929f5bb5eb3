//! `rewake resume`.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use rewake_api::v1::ResumeRequest;

use crate::client::{Target, new_id, suggest_repeating};

#[derive(clap::Args)]
pub struct Args {
    /// The session's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    /// The idempotency key. The same command with the same key starts nothing new [default: a new one]
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    let key = args.id.unwrap_or_else(|| new_id("key"));
    let request = ResumeRequest { session_id: args.session, idempotency_key: key.clone() };
    let resumed = connection.call(async || connection.admission().resume(request.clone()).await).await;
    resumed.map(drop).inspect_err(|error| suggest_repeating(error, &key))
}
