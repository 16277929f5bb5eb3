//! `rewake delete`.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use rewake_api::v1::DeleteSessionRequest;

use crate::client::Target;

#[derive(clap::Args)]
pub struct Args {
    /// The session's id, which cannot be used again
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    let request = DeleteSessionRequest { session_id: args.session };
    connection.call(async || connection.admission().delete_session(request.clone()).await).await.map(drop)
}
