//! Leases that expired because the database was away are left to their runners.

use std::time::Duration;

use super::{support::*, *};

/// Waits until Recovery's own loop has been through a pass's claims, which come before its wakes.
async fn until_a_pass_has_run(cluster: &Cluster) {
    // The first sign may come from a pass that was under way already.
    for _ in 0..2 {
        let probe = "DELETE FROM wakes WHERE session_id = 'probe';
                     INSERT INTO wakes (tenant, session_id, kind) VALUES ('default', 'probe', 'ordinary')";
        cluster.db.execute(probe).await;
        eventually("a pass", async || cluster.db.count("wakes WHERE attempts > 0").await == 1).await;
    }
}

#[tokio::test]
async fn a_recovery_that_has_just_started_leaves_expired_leases_alone() {
    let cluster = stalling_on_go().recoveries(0).config(r#"recovery.interval = "50ms""#).start().await;
    crashed(&cluster, &["s"]).await;
    // Or Recovery would know that the runner is dead.
    cluster.db.execute("UPDATE runners SET backend_pid = NULL").await;

    cluster.add("recovery").await;
    until_a_pass_has_run(&cluster).await;

    assert_eq!(cluster.db.count("executions WHERE lease_ends_at < now()").await, 1);
    assert_eq!(settle(&cluster).await, (1, 0));
}

#[tokio::test]
async fn a_live_runner_keeps_its_session_through_an_outage_longer_than_the_lease() {
    let lease = Duration::from_secs(9);
    let gate = Gate::new();
    let cluster =
        Cluster::with_completions([Completion::new().call("effect", "{}"), Completion::say("done")]);
    let cluster = cluster.fixed_tool("effect", ToolResponse::ok("paid").wait(&gate)).private_postgres();
    let cluster = cluster.config(&format!("recovery.lease = '{}s'", lease.as_secs())).start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("go").await;
    gate.reached().soon().await;

    cluster.db.postgres().stop().await.unwrap();
    // Frozen, so that Recovery is the first to see the database again. The outage's length is the subject.
    cluster.runner(0).freeze().await;
    tokio::time::sleep(lease).await;
    cluster.db.postgres().crash_and_restart().await.unwrap();
    cluster.recovery(0).logged("the database is back").await;
    until_a_pass_has_run(&cluster).await;
    assert_eq!(cluster.db.count("executions WHERE lease_ends_at < now()").await, 1);
    cluster.runner(0).signal(Signal::SIGCONT);
    gate.open();

    assert_eq!(session.answer(&input).await, "done");
    assert_eq!(events_of!(session.events().await, ExecutionStarted).len(), 1);
    assert_eq!(cluster.model.requests().all()[1].tool_results(), ["paid"]);
}
