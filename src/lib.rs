//! The `rewake` command: what starts services or opens the database, joined to the client side in `rewake-cli`.

mod commands;
mod server;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use rewake_cli::{
    Exit,
    output::{note, with_causes},
};

use crate::commands::Command;

/// Runs LLM agent conversations durably on Postgres alone.
#[derive(Parser)]
#[command(name = "rewake", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Err(error) = run(Cli::parse().command) else { return ExitCode::SUCCESS };
    let exit = Exit::of(&error);
    if exit != Exit::StdoutClosed {
        note(format_args!("error: {}", with_causes(error.as_ref())));
    }
    exit.into()
}

fn run(command: Command) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let result = runtime.block_on(command.run());
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    result
}
