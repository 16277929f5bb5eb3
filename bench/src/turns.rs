//! Standard turns on Rewake and its peers, one after the other on one Postgres.

use std::{num::NonZero, path::PathBuf, thread::available_parallelism};

use anyhow::Result;
use clap::ValueEnum;

use crate::{
    floor::Floor,
    peer::{self, Peer},
    report,
    rewake::Rewake,
    stack::Stack,
    system::{Load, measure},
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

pub async fn run(contenders: &[Contender], load: Load, setup: PeerSetup) -> Result<()> {
    let has_peers = contenders.iter().any(|contender| contender.is_peer());
    let python = if has_peers { peer::install().await? } else { PathBuf::new() };
    let processes = setup.peer_processes.map_or_else(available_parallelism, Ok)?.get().min(load.users);
    let stack = Stack::start("").await?;
    let mut results = Vec::new();
    for &contender in contenders {
        eprintln!("Measuring {}", contender.name());
        stack.renew_database().await?;
        let figures = match contender {
            Contender::Rewake => measure(&stack, &mut Rewake::start(&stack).await?, load).await?,
            Contender::BareSql => measure(&stack, &mut Floor::start(&stack, load.users).await?, load).await?,
            peer => {
                let mut peer = Peer::start(&stack, &python, peer.name(), processes).await?;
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
    report::print_table(load, &rows);
    println!("{}", report::to_json(load, &results));
    Ok(())
}
