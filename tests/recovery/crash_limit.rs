//! Crashes are bounded. Waiting for a runner is not.

use super::{support::*, *};

fn stall() -> Completion {
    Completion::new().wait(&Gate::new())
}

async fn crash_in_request(cluster: &Cluster, index: usize) {
    cluster.model.requests().nth(index).soon().await;
    crash(cluster).await;
}

#[tokio::test]
async fn a_session_that_keeps_crashing_is_quarantined_and_a_retry_starts_the_count_again() {
    let cluster = Cluster::with_completions([stall(), stall(), stall(), Completion::say("done")]);
    let cluster = cluster.manual_recovery().config("recovery.max_crashes = 2").start().await;
    let session = cluster.session("s").await;
    let input = crash_in_first_reply(&cluster, &session).await;
    assert_eq!(settle(&cluster).await, (1, 0));
    replace_runner(&cluster).await;
    crash_in_request(&cluster, 1).await;

    assert_eq!(cluster.recover().await, v1::RecoverResponse { quarantined: 1, ..Default::default() });
    assert_eq!(session.get().await.quarantine_reason, "Crashed 2 times in a row with no step settling");
    assert_eq!(session.wait_for(&input).await.outcome(), Outcome::Quarantined);

    retry(&cluster, &session).await.unwrap();
    replace_runner(&cluster).await;
    crash_in_request(&cluster, 2).await;
    assert_eq!(settle(&cluster).await, (1, 0));
    replace_runner(&cluster).await;
    assert_eq!(session.answer(&input).await, "done");
}

#[tokio::test]
async fn a_step_that_settles_starts_the_count_of_crashes_again() {
    let cluster = Cluster::with_completions([stall(), Completion::new().call("quick", "{}"), stall()]);
    let cluster = cluster.fixed_tool("quick", ToolResponse::ok("ok")).manual_recovery();
    let cluster = cluster.config("recovery.max_crashes = 2").start().await;
    crash_in_first_reply(&cluster, &cluster.session("s").await).await;
    assert_eq!(settle(&cluster).await, (1, 0));
    replace_runner(&cluster).await;

    crash_in_request(&cluster, 2).await;

    assert_eq!(settle(&cluster).await, (1, 0));
}

#[tokio::test]
async fn time_with_no_runner_or_no_free_one_quarantines_nothing() {
    let cluster = stalling_on_go().config("recovery.max_crashes = 2\nrunner.max_sessions = 1").start().await;
    let waiting = crashed(&cluster, &["waiting"]).await.remove(0);
    let assert_wakes_fail = async || {
        for _ in 0..5 {
            let pass = cluster.recover().await;
            assert_eq!((pass.recovery_wakes, pass.undelivered_wakes, pass.quarantined), (1, 1, 0));
        }
    };
    assert_wakes_fail().await;

    cluster.db.execute("UPDATE wakes SET pull_at = 'infinity'").await;
    replace_runner(&cluster).await;
    let busy = cluster.session("busy").await;
    busy.prompt("go").await;
    cluster.model.requests().nth(1).soon().await;
    assert_wakes_fail().await;

    cluster.db.execute("UPDATE wakes SET pull_at = now()").await;
    busy.interrupt().await;
    assert_eq!(waiting.wait().await.outcome(), Outcome::Answered);
}

#[tokio::test]
async fn recoverys_own_passes_back_off_a_wake_that_keeps_failing() {
    let cluster = Cluster::builder().runners(0).start().await;
    cluster.session("failing").await.prompt("go").await;
    cluster.db.execute("UPDATE wakes SET attempts = 100, retry_at = now()").await;
    let backed_off = "wakes WHERE attempts = 101 AND retry_at > now() + interval '5 seconds'";
    eventually("a wake that backs off", async || cluster.db.count(backed_off).await == 1).await;

    cluster.session("later").await.prompt("go").await;
    let later = "wakes WHERE session_id = 'later' AND attempts > 0";
    eventually("a later pass", async || cluster.db.count(later).await == 1).await;

    assert_eq!(cluster.db.count("wakes WHERE attempts = 101").await, 1);
}
