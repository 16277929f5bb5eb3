//! How fast recovery is, and what it costs when there is nothing to do.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rewake_api::v1::{RecoverRequest, RecoverResponse, recovery_client::RecoveryClient};
use sqlx::{Executor, PgConnection};

use crate::{
    client::Client,
    measure::{percentile_ms, until},
    stack::Stack,
};

const LEASE: Duration = Duration::from_secs(10);
const PASSES: usize = 2000;

pub async fn takeover(sessions: usize) -> Result<()> {
    let stack = Stack::start("").await?;
    let (admission, _recovery) = (stack.launch("admission").await?, stack.launch("recovery").await?);
    let mut doomed = stack.launch("runner").await?;
    Client::connect(&admission).await?.start_many("stalled", sessions).await?;
    until("every session to run", async || Ok(stack.model.requests() == sessions)).await?;
    let _heir = stack.launch("runner").await?;

    // The worst case is a death just after a renewal.
    let mut db = stack.connect().await?;
    let first_expiry = "SELECT min(expires_at)::text FROM executions";
    let before: String = sqlx::query_scalar(first_expiry).fetch_one(&mut db).await?;
    until("a renewal", async || {
        Ok(sqlx::query_scalar::<_, String>(first_expiry).fetch_one(&mut db).await? != before)
    })
    .await?;
    let killed = Instant::now();
    doomed.process.kill().await?;
    until("every session to run again", async || Ok(stack.model.requests() >= 2 * sessions)).await?;
    let elapsed = killed.elapsed();

    let continued = "SELECT count(DISTINCT session_id) FROM recoveries WHERE NOT wake_pending";
    let continued: i64 = sqlx::query_scalar(continued).fetch_one(&mut db).await?;
    ensure!(continued == sessions as i64, "only {continued} sessions were continued");
    let beyond = elapsed.saturating_sub(LEASE);
    println!(
        "{sessions} sessions ran elsewhere {elapsed:.2?} after SIGKILL: the lease of {LEASE:?} plus {beyond:.2?}"
    );
    Ok(())
}

pub async fn idle_pass(sessions: i64) -> Result<()> {
    let stack = Stack::start("").await?;
    let (admission, _runner) = (stack.launch("admission").await?, stack.launch("runner").await?);
    let recovery = stack.launch("recovery").await?;
    let mut client = Client::connect(&admission).await?;
    let original = client.create("standard").await?;
    client.prompt(&original).await?;
    client.await_answer(&original).await?;

    let (mut db, mut recovery) = (stack.connect().await?, RecoveryClient::new(recovery.channel().await?));
    for copies in [1..1000, 1000..sessions] {
        let idle = copies.end;
        copy_session(&mut db, &original, copies).await?;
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

/// Makes idle sessions quickly, from the session row, the input and the first commit of one that has run.
/// The copies are only there to fill the tables, and cannot be prompted.
pub async fn copy_session(db: &mut PgConnection, original: &str, copies: Range<i64>) -> Result<()> {
    let copy = sqlx::query(
        "WITH copies AS (SELECT md5(n::text) AS name FROM generate_series($2, $3 - 1) AS n),
         copied_sessions AS (
             INSERT INTO sessions (tenant, id, subject, labels, context, seq, status, state)
             SELECT tenant, name, subject, labels, context, seq, status, state FROM copies, sessions WHERE id = $1
         ), copied_inputs AS (
             INSERT INTO inputs (tenant, id, session_id, admitted_seq, promoted_seq, state, wake_pending)
             SELECT tenant, name, name, admitted_seq, promoted_seq, state, wake_pending
             FROM copies, inputs WHERE session_id = $1
         )
         INSERT INTO log (tenant, session_id, last_seq, commit_id, events)
         SELECT tenant, name, last_seq, commit_id, events FROM copies, log WHERE session_id = $1 AND last_seq = 1",
    );
    copy.bind(original).bind(copies.start).bind(copies.end).execute(&mut *db).await?;
    db.execute("VACUUM ANALYZE").await?;
    db.execute("CHECKPOINT").await?;
    Ok(())
}
