//! Benchmarks. Each starts its own Postgres, scripted model and Rewake processes, all on loopback.

mod client;
mod measure;
mod memory;
mod model;
mod recovery;
mod stack;
mod turns;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(name = "bench/run")]
enum Benchmark {
    /// Runs standard turns: for many users at once, then for one alone.
    Turns {
        #[arg(long, default_value_t = 20)]
        seconds: u64,
    },
    /// Parks sessions on an approval, and watches the runner's memory.
    Parked {
        #[arg(long, default_value_t = 100_000)]
        sessions: usize,
    },
    /// Streams deltas past a subscriber that does not read, and watches Admission's memory.
    StuckSubscriber,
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
        Benchmark::Turns { seconds } => turns::run(std::time::Duration::from_secs(seconds)).await,
        Benchmark::Parked { sessions } => memory::parked(sessions).await,
        Benchmark::StuckSubscriber => memory::stuck_subscriber().await,
        Benchmark::Takeover { sessions } => recovery::takeover(sessions).await,
        Benchmark::IdlePass { sessions } => recovery::idle_pass(sessions).await,
    }
}
