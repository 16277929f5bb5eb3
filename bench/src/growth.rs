//! How storage and the cost of a turn grow with one conversation.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::{
    client::{Client, Session},
    measure::{patiently, percentile_ms},
    rewake::Rewake,
    stack::Stack,
    storage::{stored_bytes, wal_bytes},
    system::{Phase, System, Turn},
    workload::STANDARD,
};

#[derive(clap::Args)]
pub struct Sizes {
    /// The turns after which storage is measured, without compaction.
    #[arg(long, value_delimiter = ',', default_value = "20,200")]
    stored_after: Vec<usize>,
    /// The turns near which cost is measured, with compaction.
    #[arg(long, value_delimiter = ',', default_value = "200,2000")]
    cost_near: Vec<usize>,
    /// The model's window, in tokens.
    #[arg(long, default_value_t = 4000)]
    context_window: u32,
    /// How many turns up to each of those are timed. They should span several compactions.
    #[arg(long, default_value_t = 100)]
    warm_turns: usize,
    /// How many turns after each of those are timed, each on a runner that has just started.
    #[arg(long, default_value_t = 20)]
    cold_turns: usize,
}

struct Conversation {
    client: Client,
    session: Session,
    turns: usize,
}

pub async fn run(sizes: &Sizes) -> Result<()> {
    storage(&sizes.stored_after).await?;
    cost(sizes).await
}

async fn storage(marks: &[usize]) -> Result<()> {
    let stack = Stack::start("").await?;
    let (rewake, mut db) = (Rewake::start(&stack).await?, stack.connect().await?);
    let (empty, first_wal) = (stored_bytes(&mut db).await?, wal_bytes(&mut db).await?);
    let mut conversation = Conversation::new(&rewake);
    for &mark in marks {
        conversation.run_to(mark).await?;
        let wal = wal_bytes(&mut db).await?;
        let stored_mb = (stored_bytes(&mut db).await? - empty) as f64 / 1e6;
        let wal_mb = (wal - first_wal) as f64 / 1e6;
        println!("after {mark:>4} turns: {stored_mb:.2} MB stored, {wal_mb:.2} MB of WAL written");
    }
    stack.model.check_turns(conversation.turns)
}

async fn cost(sizes: &Sizes) -> Result<()> {
    let stack =
        Stack::start(&format!("[providers.standard.models.m]\ncontext_window = {}", sizes.context_window))
            .await?;
    let mut rewake = Rewake::start(&stack).await?;
    let mut conversation = Conversation::new(&rewake);
    for &mark in &sizes.cost_near {
        conversation.run_to(mark.saturating_sub(sizes.warm_turns)).await?;
        let (first, summaries) = (conversation.turns + 1, stack.model.summaries());
        let warm = Phase::of(&stack, &rewake.processes(), conversation.run_to(mark)).await?;
        let (p50, p99, summaries) = (warm.time_ms(50), warm.time_ms(99), stack.model.summaries() - summaries);
        println!(
            "turns {first} to {mark}, warm runner, {summaries} compactions: p50 {p50:.1} ms, p99 {p99:.1} ms, CPU ms {}",
            warm.cpu
        );
        ensure!(summaries > 0, "nothing was compacted: time more turns, or give a smaller window");

        let mut times = Vec::new();
        for _ in 0..sizes.cold_turns {
            times.push(cold_turn(&stack, &mut rewake, &mut conversation).await?);
        }
        let (p50, most) = (percentile_ms(&mut times, 50), percentile_ms(&mut times, 100));
        println!(
            "turns {} to {}, new runners: p50 {p50:.1} ms, at most {most:.1} ms",
            mark + 1,
            conversation.turns
        );
    }
    stack.model.check_turns(conversation.turns + sizes.cost_near.len() * sizes.cold_turns)
}

async fn cold_turn(stack: &Stack, rewake: &mut Rewake, conversation: &mut Conversation) -> Result<Duration> {
    rewake.runner.stop().await?;
    rewake.runner = stack.launch("runner").await?;
    // Another session's turn opens the connections, and lets Admission learn of the runner.
    Conversation::new(rewake).turn().await?;
    Ok(conversation.turn().await?.time)
}

impl Conversation {
    fn new(rewake: &Rewake) -> Self {
        Self { client: rewake.client.clone(), session: Session::new(), turns: 0 }
    }

    async fn turn(&mut self) -> Result<Turn> {
        self.turns += 1;
        patiently("a turn", self.client.turn(&STANDARD, &mut self.session)).await
    }

    async fn run_to(&mut self, last: usize) -> Result<Vec<Turn>> {
        ensure!(self.turns <= last, "turn {last} is already past: give marks in order, and further apart");
        let mut turns = Vec::new();
        while self.turns < last {
            turns.push(self.turn().await?);
        }
        Ok(turns)
    }
}
