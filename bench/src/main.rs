//! Benchmarks. Each starts its own Postgres, scripted model and Rewake processes, all on loopback.

mod backlog;
mod client;
mod console;
mod copies;
mod crowd;
mod fanout;
mod feed;
mod floor;
mod growth;
mod history;
mod lists;
mod measure;
mod memory;
mod model;
mod outage;
mod peer;
mod process;
mod recovery;
mod report;
mod retention;
mod rewake;
mod schedules;
mod soak;
mod stack;
mod storage;
mod streams;
mod subscriber;
mod system;
mod tree;
mod turns;
mod workers;
mod workload;

use std::{num::NonZero, thread::available_parallelism, time::Duration};

use anyhow::Result;
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};

use crate::{
    client::USERS,
    system::Load,
    turns::{Contender, PeerSetup, Shape},
};

/// With no benchmark named, runs standard and working turns on Rewake, its peers and bare SQL.
#[derive(Parser)]
#[command(name = "bench/run", bin_name = "bench/run", args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    benchmark: Option<Benchmark>,
    #[command(flatten)]
    load: LoadArguments,
    /// Runs these systems alone.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Contender>,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    peers: PeerSetup,
}

#[derive(Args)]
struct LoadArguments {
    #[arg(long, default_value_t = USERS as u16, value_parser = value_parser!(u16).range(1..=1024))]
    users: u16,
    /// How long all users run. The warm-up takes a fifth of this more, and one user alone a third.
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u64).range(1..=86_400))]
    seconds: u64,
    /// Runs for 3 seconds. The comparison then leaves out dbos_streaming.
    #[arg(long, conflicts_with = "seconds")]
    quick: bool,
}

#[derive(Subcommand)]
enum Benchmark {
    /// Runs turns on Rewake alone: for many users at once, then for one.
    Turns {
        #[command(flatten)]
        load: LoadArguments,
        #[command(flatten)]
        shape: Shape,
    },
    /// Keeps many sessions streaming from a slow model, each with a subscriber.
    Streams {
        #[arg(long, default_value = "10000")]
        sessions: NonZero<usize>,
        /// How long all of them stream together. A lease lasts 10.
        #[arg(long, default_value = "40")]
        seconds: NonZero<u32>,
    },
    /// Counts what one subscriber to a session costs the database, and what many do.
    Fanout {
        #[arg(long, default_value = "1000")]
        subscribers: NonZero<usize>,
        #[arg(long, default_value = "100")]
        turns: NonZero<usize>,
        /// From the start of one turn to the next. All subscribers should be served within it.
        #[arg(long, default_value = "250")]
        pace_ms: NonZero<u32>,
    },
    /// Measures the storage of one long session, and the cost of its early and late turns.
    Growth(growth::Sizes),
    /// Measures the CPU of a step while sessions of working turns grow to over 1 MB.
    History,
    /// Runs standard turns before and after adding idle sessions. A million take about 10 GB of disk.
    Crowd {
        #[arg(long, default_value = "1000000")]
        sessions: NonZero<u32>,
        #[command(flatten)]
        load: LoadArguments,
    },
    /// Runs standard turns without a pause, and prints speed, memory and bloat for each period.
    Soak {
        #[arg(long, default_value = "64")]
        users: NonZero<usize>,
        #[arg(long, default_value = "15")]
        periods: NonZero<u16>,
        #[arg(long, default_value = "60")]
        period_seconds: NonZero<u32>,
    },
    /// Parks sessions on an approval, and watches the runner's memory.
    Parked {
        #[arg(long, default_value_t = 100_000)]
        sessions: usize,
    },
    /// Starts a runner with the budget of 1 GiB on sessions with a 4 MB image each, and watches its memory.
    Backlog {
        #[arg(long, default_value = "400")]
        sessions: NonZero<u16>,
    },
    /// Streams deltas past a subscriber that does not read, and watches Admission's memory.
    StuckSubscriber,
    /// Kills a runner, and times how soon the model is asked again for all its sessions.
    Takeover {
        #[arg(long, value_delimiter = ',', default_value = "1,1000")]
        sessions: Vec<NonZero<usize>>,
        /// For each number of sessions.
        #[arg(long, default_value = "5")]
        kills: NonZero<usize>,
    },
    /// Prompts sessions while their provider answers 503, and watches them return when it is back.
    Outage {
        #[arg(long, default_value = "1000")]
        sessions: NonZero<usize>,
        /// How long the provider is down, from the first prompt.
        #[arg(long, default_value = "120")]
        seconds: NonZero<u32>,
    },
    /// Times turns while 40 clients list sessions and usage.
    Lists {
        #[arg(long, default_value = "200000")]
        sessions: NonZero<u32>,
    },
    /// Times the console's pages beside many sessions, and those of one long session. A million take about 10 GB of disk.
    Console(console::Sizes),
    /// Runs calls in a pool of four workers, of which one is killed every half second.
    Workers {
        #[arg(long, default_value = "10000")]
        calls: NonZero<usize>,
    },
    /// Runs a tree of subagents, three deep with 1,000 leaves: undisturbed, and with a runner killed in the middle.
    Tree,
    /// Times notices from commit to reader, and compares turns with no notices, with no reader and with one.
    Feed(feed::Sizes),
    /// Measures idle CPU beside a million schedules, and a takeover while 10,000 fall due at once.
    Schedules(schedules::Sizes),
    /// Runs turns at a steady rate with short retention periods, and prints what the database holds.
    Retention(retention::Sizes),
    #[command(hide = true)]
    Worker(rewake_cli::client::Target),
    /// Times a recovery pass with nothing due, beside few and many idle sessions.
    IdlePass {
        #[arg(long, default_value_t = 1_000_000)]
        sessions: i64,
    },
}

impl LoadArguments {
    fn load(&self) -> Load {
        let seconds = if self.quick { 3 } else { self.seconds };
        Load { users: self.users.into(), duration: Duration::from_secs(seconds) }
    }
}

fn seconds(count: NonZero<u32>) -> Duration {
    Duration::from_secs(count.get().into())
}

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    // Few threads, since waking each other would take time from what is measured.
    let threads = available_parallelism()?.get().div_ceil(4);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    runtime.block_on(run(Arguments::parse()))
}

async fn run(Arguments { benchmark, load, mut only, shape, peers }: Arguments) -> Result<()> {
    let Some(benchmark) = benchmark else {
        if only.is_empty() {
            only.extend(Contender::value_variants());
            only.retain(|it| !load.quick || *it != Contender::DbosStreaming);
        }
        return turns::run(&only, load.load(), shape, peers).await;
    };
    match benchmark {
        Benchmark::Turns { load, shape } => {
            turns::run(&[Contender::Rewake], load.load(), shape, PeerSetup::default()).await
        }
        Benchmark::Streams { sessions, seconds: length } => {
            streams::run(sessions.get(), seconds(length)).await
        }
        Benchmark::Fanout { subscribers, turns, pace_ms } => {
            fanout::run(subscribers.get(), turns.get(), Duration::from_millis(pace_ms.get().into())).await
        }
        Benchmark::Growth(sizes) => growth::run(&sizes).await,
        Benchmark::History => history::run().await,
        Benchmark::Crowd { sessions, load } => crowd::run(sessions.get().into(), load.load()).await,
        Benchmark::Soak { users, periods, period_seconds } => {
            soak::run(users.get(), periods.get().into(), seconds(period_seconds)).await
        }
        Benchmark::Parked { sessions } => memory::parked(sessions).await,
        Benchmark::Backlog { sessions } => backlog::run(sessions.get().into()).await,
        Benchmark::StuckSubscriber => memory::stuck_subscriber().await,
        Benchmark::Takeover { sessions, kills } => recovery::takeover(&sessions, kills).await,
        Benchmark::Outage { sessions, seconds: length } => outage::run(sessions.get(), seconds(length)).await,
        Benchmark::Lists { sessions } => lists::run(sessions.get().into()).await,
        Benchmark::Console(sizes) => console::run(&sizes).await,
        Benchmark::Workers { calls } => workers::run(calls.get()).await,
        Benchmark::Tree => tree::run().await,
        Benchmark::Feed(sizes) => feed::run(&sizes).await,
        Benchmark::Schedules(sizes) => schedules::run(&sizes).await,
        Benchmark::Retention(sizes) => retention::run(&sizes).await,
        Benchmark::Worker(target) => workers::serve(target).await,
        Benchmark::IdlePass { sessions } => recovery::idle_pass(sessions).await,
    }
}
