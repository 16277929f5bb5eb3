//! Measures any system that can run turns, and checks that it did.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use tokio::{spawn, time::timeout};

use crate::{
    measure::{PATIENCE, percentile_ms},
    process::{Cpu, Pid},
    stack::Stack,
};

pub trait System {
    const CALLS_MODEL: bool = true;

    /// Its processes, apart from Postgres.
    fn processes(&self) -> Vec<(&'static str, Pid)>;

    /// Each user starts one session after another for `duration`, and finishes the last.
    async fn load(&mut self, users: usize, duration: Duration) -> Result<Vec<Turn>>;

    /// How many whole turns the database holds.
    async fn count_stored(&mut self) -> Result<usize>;
}

#[derive(Default)]
pub struct Turn {
    pub time: Duration,
    /// From the prompt being sent.
    pub first_token: Option<Duration>,
    pub missed_deltas: bool,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub users: usize,
    /// The warm-up takes a fifth of this more, and the user alone a third.
    pub duration: Duration,
}

pub struct Figures {
    pub together: Phase,
    pub alone: Phase,
}

pub struct Phase {
    pub turns: Vec<Turn>,
    elapsed: Duration,
    write_commits: i64,
    wal_bytes: i64,
    /// Of all requests to the model.
    request_bytes: usize,
    /// For each turn.
    pub cpu: Cpu,
}

pub async fn measure(stack: &Stack, system: &mut impl System, load: Load) -> Result<Figures> {
    let stored = system.count_stored().await?;
    let warm_up = phase(stack, system, load.users, load.duration / 5).await?;
    let together = phase(stack, system, load.users, load.duration).await?;
    let alone = phase(stack, system, 1, load.duration / 3).await?;
    let turns = warm_up.turns.len() + together.turns.len() + alone.turns.len();
    let stored = system.count_stored().await? - stored;
    ensure!(stored == turns, "{turns} turns were run, and {stored} are stored whole");
    Ok(Figures { together, alone })
}

pub async fn phase<S: System>(
    stack: &Stack,
    system: &mut S,
    users: usize,
    duration: Duration,
) -> Result<Phase> {
    let before = stack.model.standard_counts();
    let processes = system.processes();
    let measuring = Phase::of(stack, &processes, system.load(users, duration));
    let phase = timeout(duration + PATIENCE, measuring).await.context("a turn did not end")??;
    let turns = if S::CALLS_MODEL { phase.turns.len() } else { 0 };
    stack.model.check_turns_since(before, turns)?;
    Ok(phase)
}

/// Runs each user as a task of its own.
pub async fn all_users<T: Send + 'static>(
    users: impl Iterator<Item = impl Future<Output = Result<T>> + Send + 'static>,
) -> Result<Vec<T>> {
    try_join_all(users.map(spawn).map(async |task| task.await?)).await
}

impl Phase {
    pub async fn of(
        stack: &Stack,
        processes: &[(&'static str, Pid)],
        work: impl Future<Output = Result<Vec<Turn>>>,
    ) -> Result<Self> {
        let ((first_commits, first_wal), first_bytes) = (stack.writes().await?, stack.model.request_bytes());
        let (cpu_before, started) = (stack.cpu(processes)?, Instant::now());
        let turns = work.await?;
        let elapsed = started.elapsed();
        ensure!(!turns.is_empty(), "no turn was run");
        let cpu = stack.cpu(processes)?.since(&cpu_before).per(turns.len() as f64);
        let ((commits, wal), request_bytes) =
            (stack.writes().await?, stack.model.request_bytes() - first_bytes);
        Ok(Self {
            turns,
            elapsed,
            write_commits: commits - first_commits,
            wal_bytes: wal - first_wal,
            request_bytes,
            cpu,
        })
    }

    /// A turn whose subscriber missed a delta does not count.
    pub fn turns_per_second(&self) -> f64 {
        (self.turns.len() - self.turns_missing_deltas()) as f64 / self.elapsed.as_secs_f64()
    }

    pub fn turns_missing_deltas(&self) -> usize {
        self.turns.iter().filter(|turn| turn.missed_deltas).count()
    }

    pub fn commits_per_turn(&self) -> f64 {
        self.write_commits as f64 / self.turns.len() as f64
    }

    pub fn wal_kb_per_turn(&self) -> f64 {
        self.wal_bytes as f64 / 1000.0 / self.turns.len() as f64
    }

    pub fn request_kb_per_turn(&self) -> f64 {
        self.request_bytes as f64 / 1000.0 / self.turns.len() as f64
    }

    pub fn time_ms(&self, percent: usize) -> f64 {
        percentile_ms(&mut self.turns.iter().map(|turn| turn.time).collect::<Vec<_>>(), percent)
    }

    pub fn first_token_ms(&self, percent: usize) -> Option<f64> {
        let mut times: Vec<_> = self.turns.iter().filter_map(|turn| turn.first_token).collect();
        (!times.is_empty()).then(|| percentile_ms(&mut times, percent))
    }
}
