//! `rewake completions`.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::{Shell, generate};
use rewake_cli::output::write_bytes;

use crate::Cli;

#[derive(clap::Args)]
pub struct Args {
    /// The shell that is to read the script
    shell: Shell,
}

pub fn run(args: &Args) -> Result<()> {
    // The generator panics if its writer fails, as a closed pipe does.
    let mut script = Vec::new();
    generate(args.shell, &mut Cli::command(), "rewake", &mut script);
    write_bytes(&script)
}
