//! Benchmarks. Each starts its own Postgres, scripted model and Rewake processes, all on loopback.

mod client;
mod measure;
mod model;
mod recovery;
mod stack;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(name = "bench/run")]
enum Benchmark {
    /// Kills a runner, and times how soon all its sessions run elsewhere.
    Takeover {
        #[arg(long, default_value_t = 1000)]
        sessions: usize,
    },
    /// Times a recovery pass with nothing due, beside few and many idle sessions.
    IdlePass {
        #[arg(long, default_value_t = 1_000_000)]
        sessions: i64,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    match Benchmark::parse() {
        Benchmark::Takeover { sessions } => recovery::takeover(sessions).await,
        Benchmark::IdlePass { sessions } => recovery::idle_pass(sessions).await,
    }
}
