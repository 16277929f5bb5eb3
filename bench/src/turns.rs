//! Turns on Rewake and its peers, one after the other on one Postgres.

use std::{num::NonZero, path::PathBuf, thread::available_parallelism};

use anyhow::Result;
use clap::ValueEnum;

use crate::{
    floor::Floor,
    peer::{self, Peer},
    report,
    rewake::Rewake,
    stack::Stack,
    system::{Figures, Load, measure},
    workload::Unit,
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Contender {
    Rewake,
    Dbos,
    DbosStreaming,
    Langgraph,
    BareSql,
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rewake => "rewake",
            Self::Dbos => "dbos",
            Self::DbosStreaming => "dbos_streaming",
            Self::Langgraph => "langgraph",
            Self::BareSql => "bare_sql",
        }
    }

    /// Bare SQL has no content, and a durable write for each of 900 deltas would take seconds a turn.
    fn runs(self, unit: Unit) -> bool {
        unit == Unit::Standard || !matches!(self, Self::BareSql | Self::DbosStreaming)
    }

    fn is_peer(self) -> bool {
        !matches!(self, Self::Rewake | Self::BareSql)
    }
}

#[derive(clap::Args, Default)]
pub struct PeerSetup {
    /// The processes of each peer. By default, one for each core.
    #[arg(long)]
    peer_processes: Option<NonZero<usize>>,
    /// The turns that each of those runs at once. By default the fastest of several, or 4 with --quick.
    #[arg(long, default_value_if("quick", "true", "4"))]
    peer_threads: Option<NonZero<usize>>,
}

#[derive(clap::Args)]
pub struct Shape {
    /// The kinds of turn to run.
    #[arg(long, value_delimiter = ',', default_value = "standard,working")]
    turn: Vec<Unit>,
    /// How many Admissions Rewake has, and how many runners.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=8))]
    pods: u8,
}

pub type Results = Vec<(Contender, Figures)>;

pub async fn run(contenders: &[Contender], load: Load, shape: Shape, setup: PeerSetup) -> Result<()> {
    let has_peers = contenders.iter().any(|contender| contender.is_peer());
    let python = if has_peers { peer::install().await? } else { PathBuf::new() };
    let processes = setup.peer_processes.map_or_else(available_parallelism, Ok)?.get().min(load.users);
    let (stack, mut by_unit) = (Stack::start("").await?, Vec::new());
    for unit in shape.turn {
        let (workload, mut results) = (unit.workload(), Results::new());
        for &contender in contenders.iter().filter(|contender| contender.runs(unit)) {
            eprintln!("Measuring {} on the {} turn", contender.name(), workload.name);
            stack.renew_database().await?;
            let figures = match contender {
                Contender::Rewake => {
                    let mut rewake = Rewake::start(&stack).await?;
                    rewake.workload = workload;
                    for _ in 1..shape.pods {
                        rewake.add_pods(&stack).await?;
                    }
                    measure(&stack, &mut rewake, load).await?
                }
                Contender::BareSql => {
                    measure(&stack, &mut Floor::start(&stack, load.users).await?, load).await?
                }
                peer => {
                    let mut peer = Peer::start(&stack, &python, peer.name(), processes, workload).await?;
                    match setup.peer_threads {
                        Some(threads) => peer.threads = threads.get(),
                        None => peer.tune(&stack, load).await?,
                    }
                    measure(&stack, &mut peer, load).await?
                }
            };
            results.push((contender, figures));
        }
        let rows: Vec<_> = results.iter().map(|(contender, figures)| (contender.name(), figures)).collect();
        println!("The {} turn", workload.name);
        report::print_table(load, &rows);
        by_unit.push((unit, results));
    }
    println!("{}", report::to_json(load, &by_unit));
    Ok(())
}
