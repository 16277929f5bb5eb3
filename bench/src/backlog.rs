//! A runner that starts on more images than it has memory for.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::{client::Client, measure::until, stack::Stack};

const IMAGE_BYTES: usize = 4_000_000;
const TEXT_SESSIONS: i64 = 20;
const LIMIT_MIB: u64 = 1024;

pub async fn run(images: i64) -> Result<()> {
    // The slots of `deploy/`, and the budget that a runner with this limit gives itself.
    let config = format!("[runner]\nmax_sessions = 1000\nmax_memory_bytes = {}", (LIMIT_MIB << 20) / 2);
    let stack = Stack::start(&config).await?;
    let (admission, _recovery) = (stack.launch("admission").await?, stack.launch("recovery").await?);
    let (mut client, mut db) = (Client::connect(&admission).await?, stack.connect().await?);
    let mut image = b"\x89PNG".to_vec();
    image.resize_with(IMAGE_BYTES, rand::random);
    for _ in 0..images {
        let session = client.create("slow").await?;
        client.show(&session, image.clone()).await?;
    }
    client.start_many("standard", TEXT_SESSIONS as usize).await?;
    let mut count = async |query: &'static str| sqlx::query_scalar::<_, i64>(query).fetch_one(&mut db).await;
    let answered = "SELECT count(*) FROM inputs WHERE state = 'answered'";

    let (mut runner, started) = (stack.launch("runner").await?, Instant::now());
    until("the text sessions", async || Ok(count(answered).await? == TEXT_SESSIONS)).await?;
    println!("{TEXT_SESSIONS} text sessions were answered after {:.1?}", started.elapsed());
    // The model holds its replies back until the runner has sent all that it will at once.
    until("the first images", async || {
        let running = count("SELECT count(*) FROM executions").await? as usize;
        Ok(running > 0 && stack.model.requests() >= running + 3 * TEXT_SESSIONS as usize)
    })
    .await?;
    println!("{} sessions with an image ran at once", count("SELECT count(*) FROM executions").await?);
    stack.model.end_slow_completions();
    until("the backlog", async || {
        ensure!(runner.process.try_wait()?.is_none(), "the runner has died");
        Ok(count(answered).await? == TEXT_SESSIONS + images)
    })
    .await?;
    let peak = runner.pid.memory()?.peak_mib;
    println!(
        "{images} with an image were answered after {:.1?}; the runner's peak was {peak:.0} MiB",
        started.elapsed()
    );
    ensure!(peak < LIMIT_MIB as f64, "a limit of {LIMIT_MIB} MiB would have killed the runner");
    Ok(())
}
