//! What waiting sessions ask of a provider that is down, and of one that is back.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::{measure::until, rewake::Rewake, stack::Stack};

pub async fn run(sessions: usize, length: Duration) -> Result<()> {
    let stack = Stack::start("").await?;
    let (rewake, mut db) = (Rewake::start(&stack).await?, stack.connect().await?);
    let began = Instant::now();
    rewake.client.start_many("unsteady", sessions).await?;
    ensure!(began.elapsed() < length, "the outage was over before every session had its prompt");
    tokio::time::sleep_until((began + length).into()).await;
    stack.model.end_outage();
    let ended = Instant::now();

    let outcomes = "SELECT count(*) FILTER (WHERE state = 'answered'), count(error) FROM inputs";
    until("every session to be answered", async || {
        let (answered, failed): (i64, i64) = sqlx::query_as(outcomes).fetch_one(&mut db).await?;
        ensure!(failed == 0, "{failed} turns failed");
        Ok(answered == sessions as i64)
    })
    .await?;
    let last_answer = ended.elapsed();

    let refusals = stack.model.refusals();
    println!("{sessions} sessions, and a provider that answered 503 for {length:?}");
    println!("requests during the outage: {refusals} ({:.1} a session)", refusals as f64 / sessions as f64);
    println!("most requests in one second after it: {}", most_in_a_second(&stack.model.served()));
    println!("the last session was answered {last_answer:.1?} after its end");
    Ok(())
}

fn most_in_a_second(times: &[Instant]) -> usize {
    let from = |(first, start): (usize, &Instant)| {
        times[first..].partition_point(|time| *time < *start + Duration::from_secs(1))
    };
    times.iter().enumerate().map(from).max().unwrap_or_default()
}
