//! `rewake interrupt`.

use anyhow::Result;
use rewake_api::v1::InterruptRequest;

use crate::client::Target;

#[derive(clap::Args)]
pub struct Args {
    /// The session's id
    session: String,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    let request = InterruptRequest { session_id: args.session };
    connection.call(async || connection.admission().interrupt(request.clone()).await).await?;
    Ok(())
}
