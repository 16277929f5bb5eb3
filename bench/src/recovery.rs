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
    stack::Stack,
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

async fn time_takeover(sessions: usize) -> Result<Duration> {
    let stack = Stack::start("").await?;
    let (admission, _recovery) = (stack.launch("admission").await?, stack.launch("recovery").await?);
    let mut doomed = stack.launch("runner").await?;
    Client::connect(&admission).await?.start_many("stalled", sessions).await?;
    until("every session to run", async || Ok(stack.model.requests() == sessions)).await?;
    let _heir = stack.launch("runner").await?;

    let mut db = stack.connect().await?;
    let witnessed = "SELECT count(backend_pid) = 2 FROM runners";
    until("both runners to register", async || Ok(sqlx::query_scalar(witnessed).fetch_one(&mut db).await?))
        .await?;
    // Anywhere between two of Recovery's looks.
    tokio::time::sleep(Duration::from_millis(rand::random_range(0..1000))).await;
    let killed = Instant::now();
    doomed.process.kill().await?;
    until("every session to run again", async || Ok(stack.model.requests() >= 2 * sessions)).await?;
    let elapsed = killed.elapsed();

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
