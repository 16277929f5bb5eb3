//! How fast recovery is, and what it costs when there is nothing to do.

use std::{
    num::NonZero,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rewake_api::v1::{RecoverRequest, RecoverResponse, recovery_client::RecoveryClient};

use crate::{
    client::Client,
    copies::Original,
    measure::{percentile_ms, until},
    stack::{Service, Stack},
};

const PASSES: usize = 2000;

pub async fn takeover(sizes: &[NonZero<usize>], kills: NonZero<usize>) -> Result<()> {
    for sessions in sizes {
        let mut times = Vec::new();
        for _ in 0..kills.get() {
            times.push(time_takeover(sessions.get()).await?);
        }
        let (median, worst) = (percentile_ms(&mut times, 50), percentile_ms(&mut times, 100));
        println!(
            "{sessions:>6} sessions: from SIGKILL until the model was asked again for all, \
             {median:.0} ms (median of {kills}), {worst:.0} ms (worst)"
        );
    }
    Ok(())
}

/// Sessions that wait for their model on one runner, and a second runner to take them.
pub struct Takeover {
    pub admission: Service,
    sessions: usize,
    doomed: Service,
    _others: [Service; 2],
}

impl Takeover {
    pub async fn prepare(stack: &Stack, sessions: usize) -> Result<Self> {
        let (admission, recovery) = (stack.launch("admission").await?, stack.launch("recovery").await?);
        let doomed = stack.launch("runner").await?;
        Client::connect(&admission).await?.start_many("stalled", sessions).await?;
        until("every session to run", async || Ok(stack.model.requests() == sessions)).await?;
        let heir = stack.launch("runner").await?;

        let mut db = stack.connect().await?;
        let witnessed = "SELECT count(backend_pid) = 2 FROM runners";
        until("both runners to register", async || {
            Ok(sqlx::query_scalar(witnessed).fetch_one(&mut db).await?)
        })
        .await?;
        Ok(Self { admission, sessions, doomed, _others: [recovery, heir] })
    }

    /// Returns the time from SIGKILL until the model has been asked again for every session.
    pub async fn kill(&mut self, stack: &Stack) -> Result<Duration> {
        let killed = Instant::now();
        self.doomed.process.kill().await?;
        until("every session to run again", async || Ok(stack.model.requests() >= 2 * self.sessions)).await?;
        Ok(killed.elapsed())
    }
}

pub async fn time_takeover(sessions: usize) -> Result<Duration> {
    let stack = Stack::start("").await?;
    let (mut takeover, mut db) = (Takeover::prepare(&stack, sessions).await?, stack.connect().await?);
    // Anywhere between two of Recovery's looks.
    tokio::time::sleep(Duration::from_millis(rand::random_range(0..1000))).await;
    let elapsed = takeover.kill(&stack).await?;

    let continued = "SELECT count(DISTINCT session_id) FROM recoveries WHERE NOT wake_pending";
    let continued: i64 = sqlx::query_scalar(continued).fetch_one(&mut db).await?;
    ensure!(continued == sessions as i64, "only {continued} sessions were continued");
    Ok(elapsed)
}

pub async fn idle_pass(sessions: i64) -> Result<()> {
    let stack = Stack::start("").await?;
    let (admission, _runner) = (stack.launch("admission").await?, stack.launch("runner").await?);
    let recovery = stack.launch("recovery").await?;
    let mut client = Client::connect(&admission).await?;
    let mut original = Original::run(&mut client).await?;

    let (mut db, mut recovery) = (stack.connect().await?, RecoveryClient::new(recovery.channel().await?));
    for idle in [sessions.min(1000), sessions] {
        original.copy(&mut db, idle).await?;
        let mut times = Vec::new();
        for _ in 0..PASSES {
            let started = Instant::now();
            let counts = recovery.recover(RecoverRequest {}).await?.into_inner();
            times.push(started.elapsed());
            ensure!(counts == RecoverResponse::default(), "the pass found work: {counts:?}");
        }
        let (p50, p99) = (percentile_ms(&mut times, 50), percentile_ms(&mut times, 99));
        println!("{idle:>9} idle sessions: a pass takes {p50:.2} ms (p50), {p99:.2} ms (p99)");
    }
    Ok(())
}
