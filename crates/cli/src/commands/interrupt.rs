//! `rewake interrupt`.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;

use crate::client::Target;

#[derive(clap::Args)]
pub struct Args {
    /// The session's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    args.target.connection()?.interrupt(&args.session).await?;
    Ok(())
}
