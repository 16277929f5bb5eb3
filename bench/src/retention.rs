//! Standard turns at a steady rate while retention removes the old ones, and what the database holds meanwhile.

use std::{cell::Cell, num::NonZero, time::Duration};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use sqlx::{AssertSqlSafe, Executor, PgConnection};
use tokio::time::{Instant, sleep_until};

use crate::{
    client::{Client, USERS},
    measure::patiently,
    rewake::Rewake,
    seconds,
    stack::Stack,
    storage::{stored_bytes, stored_rows},
};

const COUNTS: &str = "
    SELECT count(*) FILTER (WHERE status <> 'deleted'), count(*) FILTER (WHERE status = 'deleted'),
           (SELECT count(*) FROM notices), (SELECT count(*) FROM usage)
    FROM sessions";
/// Postgres's own pause between two looks for tables to vacuum.
const NAPTIME_SECONDS: u32 = 60;
/// How many more rows the end of the run may have than its middle. Without retention it would have twice as many.
const MOST_GROWTH: f64 = 1.5;

#[derive(clap::Args)]
pub struct Sizes {
    #[arg(long, default_value = "200")]
    turns_per_second: NonZero<u32>,
    /// How long idle sessions, notices, usage and deleted ids are each kept.
    #[arg(long, default_value = "5")]
    keep_seconds: NonZero<u32>,
    /// How many times as long the run lasts. Each period gives a line.
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u32).range(6..=10_000))]
    periods: u32,
}

pub async fn run(sizes: &Sizes) -> Result<()> {
    let keep = sizes.keep_seconds;
    let config = format!(
        "[retention]\nnotices = '{keep}s'\nusage = '{keep}s'\ndeleted_ids = '{keep}s'\n\
         [[retention.sessions]]\nidle = '{keep}s'\n"
    );
    let stack = Stack::start(&config).await?;
    let (rewake, mut db) = (Rewake::start(&stack).await?, stack.connect().await?);
    // Only a vacuum frees the space, so it is sped up along with the periods.
    let naptime = (keep.get() / 2).clamp(1, NAPTIME_SECONDS);
    db.execute(AssertSqlSafe(format!("ALTER SYSTEM SET autovacuum_naptime = {naptime}"))).await?;
    db.execute("SELECT pg_reload_conf()").await?;

    let (turns, pace) = (Cell::new(0), Duration::from_secs(1) / sizes.turns_per_second.get());
    let rows = tokio::select! {
        rows = print_periods(&mut db, &turns, sizes.periods, seconds(keep)) => rows?,
        Err(error) = load(&rewake.client, pace, &turns) => return Err(error),
    };
    let (middle, end) = (rows[rows.len() / 2 - 1], rows[rows.len() - 1]);
    let growth = end as f64 / middle as f64;
    println!(
        "in the second half of the run, the rows went from {middle} to {end}: {growth:.2} times as many"
    );
    ensure!(growth <= MOST_GROWTH, "the database has not levelled off");
    Ok(())
}

/// Starts a turn at each `pace`, and returns only with an error.
async fn load(client: &Client, pace: Duration, turns: &Cell<usize>) -> Result<()> {
    let started = Instant::now();
    let starts = stream::iter(0..).then(|number| sleep_until(started + pace * number)).map(Ok);
    let running = starts.try_for_each_concurrent(USERS, async |()| {
        patiently("a turn", client.clone().first_turn()).await?;
        turns.set(turns.get() + 1);
        Ok(())
    });
    running.await
}

/// Returns the number of all rows after each period.
async fn print_periods(
    db: &mut PgConnection,
    turns: &Cell<usize>,
    periods: u32,
    period: Duration,
) -> Result<Vec<i64>> {
    let (started, mut totals) = (Instant::now(), Vec::new());
    println!("second     turns  sessions  deleted ids   notices     usage  all rows  stored MB");
    for elapsed in (1..=periods).map(|count| period * count) {
        sleep_until(started + elapsed).await;
        let (sessions, deleted, notices, usage): (i64, i64, i64, i64) =
            sqlx::query_as(COUNTS).fetch_one(&mut *db).await?;
        let (rows, megabytes) = (stored_rows(db).await?, stored_bytes(db).await? as f64 / 1e6);
        println!(
            "{:>6} {:>9} {sessions:>9} {deleted:>12} {notices:>9} {usage:>9} {rows:>9} {megabytes:>10.1}",
            elapsed.as_secs(),
            turns.get()
        );
        totals.push(rows);
    }
    Ok(totals)
}
