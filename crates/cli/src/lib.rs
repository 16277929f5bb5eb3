//! The `rewake` command.

mod client;
mod commands;
mod input;
mod output;
mod server;
mod visible;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

use crate::{
    commands::Command,
    output::{StdoutClosed, note},
};

/// What a shell reports for a process that SIGPIPE ended.
const EXIT_STDOUT_CLOSED: u8 = 141;

/// Runs LLM agent conversations durably on Postgres alone.
#[derive(Parser)]
#[command(name = "rewake", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<StdoutClosed>() => ExitCode::from(EXIT_STDOUT_CLOSED),
        Err(error) => {
            note(format_args!("error: {}", output::with_causes(error.as_ref())));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let result = runtime.block_on(command.run());
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    result
}
