//! One large tree of subagents.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::{
    measure::until,
    model::{BRANCHES, LEVELS},
    rewake::Rewake,
    stack::Stack,
};

pub async fn run() -> Result<()> {
    grow(false).await?;
    grow(true).await
}

async fn grow(kills: bool) -> Result<()> {
    let children: i64 = (1..=LEVELS).map(|level| BRANCHES.pow(level)).sum();
    let stack = Stack::start("").await?;
    let (mut rewake, _other) = (Rewake::start(&stack).await?, stack.launch("runner").await?);
    let mut db = stack.connect().await?;
    let mut count = async |query: &'static str| sqlx::query_scalar::<_, i64>(query).fetch_one(&mut db).await;
    until("both runners", async || Ok(count("SELECT count(backend_pid) FROM runners").await? == 2)).await?;

    let (began, sessions) = (Instant::now(), "SELECT count(*) FROM sessions WHERE caller_id IS NOT NULL");
    let mut subscriber = rewake.client.begin("branching").await?;
    if kills {
        until("half of the tree", async || Ok(count(sessions).await? >= children / 2)).await?;
        rewake.runner.process.kill().await?;
    }
    subscriber.until_turn_ends().await?;
    let time = began.elapsed();

    until("the last signals", async || Ok(count("SELECT count(*) FROM signals").await? == 0)).await?;
    let answered =
        count("SELECT count(*) FROM inputs WHERE id LIKE 'msg_task_%' AND state = 'answered'").await?;
    let (made, lost) = (count(sessions).await?, count("SELECT count(*) FROM recoveries").await?);
    ensure!((made, answered) == (children, children), "{made} children were made, and {answered} answered");
    ensure!(kills == (lost > 0), "{lost} sessions were taken over");
    println!(
        "{children} children, {LEVELS} deep, in {time:.2?}; {lost} were taken over from a killed runner"
    );
    Ok(())
}
