//! `rewake interrupt`.

use anyhow::Result;

use crate::client::Target;

#[derive(clap::Args)]
pub struct Args {
    /// The session's id
    session: String,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    args.target.connection()?.interrupt(&args.session).await?;
    Ok(())
}
