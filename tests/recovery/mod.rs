//! What becomes of a session whose runner died, in each phase.

mod cancelled;
mod claims;
mod crash_limit;
mod deaths;
mod fairness;
mod mid_step;
mod operators;
mod outages;
mod quarantine;
mod ready;
mod resumption;
mod settled;
mod shutdown;
pub mod support;
mod suspects;
mod wakes;

use crate::harness::*;

/// The first reply never ends. Every later one is "done".
fn stalling() -> Builder {
    Cluster::with_completions([Completion::say("lost").wait(&Gate::new()), Completion::say("done")])
        .manual_recovery()
}

/// Holds the commit that starts a step from this phase.
async fn step_start<'a>(cluster: &'a Cluster, phase: &str) -> Barrier<'a> {
    let condition = format!("OLD.phase = '{phase}' AND NEW.phase = 'unknown'");
    cluster.db.barrier("UPDATE ON executions", &condition).await
}

/// Holds the commit that promotes an input, apart from the claim. A runner claims first if it has more of the
/// log to read than comes with the session's state, so this lengthens the log.
async fn promotion<'a>(cluster: &'a Cluster, session: &Session) -> Barrier<'a> {
    for _ in 0..20 {
        let switch = v1::SwitchAgentRequest { session_id: session.id.clone(), agent: "default".into() };
        session.client().switch_agent(switch).soon().await.unwrap();
    }
    step_start(cluster, "ready").await
}

/// Kills the runner just before the held write commits, and lets its leases expire.
async fn crash_at(cluster: &Cluster, barrier: Barrier<'_>) {
    barrier.reached().await;
    cluster.runner(0).kill().await;
    barrier.roll_back().await;
    cluster.db.expire_leases().await;
}

/// Kills the runner and lets its leases expire.
async fn crash(cluster: &Cluster) {
    cluster.runner(0).kill().await;
    cluster.db.expire_leases().await;
}

/// Prompts, and crashes the runner during the first model request. Returns the input's id.
async fn crash_in_first_reply(cluster: &Cluster, session: &Session) -> String {
    let input = session.prompt("go").await;
    cluster.model.requests().nth(0).soon().await;
    crash(cluster).await;
    input
}

async fn replace_runner(cluster: &Cluster) {
    cluster.restart(&cluster.runner(0)).await;
}

async fn phases(cluster: &Cluster) -> Vec<String> {
    cluster.db.column("SELECT phase FROM executions").await
}

/// Runs a pass, and returns how many claims it continued and how many it cleared.
async fn settle(cluster: &Cluster) -> (i32, i32) {
    let pass = cluster.recover().await;
    assert_eq!((pass.quarantined, pass.failed), (0, 0));
    (pass.continued, pass.cleared)
}
