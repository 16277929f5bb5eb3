//! `rewake migrate`.

use std::path::PathBuf;

use anyhow::Result;
use rewake_cli::output::note;
use rewake_config::Config;

use crate::server::open_store;

#[derive(clap::Args)]
pub struct Args {
    /// A configuration file to check first
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// postgres://USER:PASSWORD@HOST:PORT/DATABASE
    #[arg(long, value_name = "URL", env = "DATABASE_URL", hide_env_values = true)]
    database_url: String,
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.config.map(Config::load).transpose()?.unwrap_or_default();
    open_store(&args.database_url, &config).await?;
    note("the schema is up to date");
    Ok(())
}
