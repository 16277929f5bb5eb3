//! A crash counts only against a session that no other is as likely to have caused.

use super::{support::*, *};

const NEIGHBOURS: usize = 20;

/// Sessions whose replies end when the gate opens. Small batches split the claims of one crash.
async fn slow_sessions(gate: &Gate, faults: &str) -> (Cluster, Vec<Session>) {
    let cluster = Cluster::with_completions([Completion::say("done").wait(gate)]).manual_recovery();
    let cluster = cluster.env("REWAKE_FAULTS", faults).config("recovery.batch_size = 19").start().await;
    let mut sessions = Vec::new();
    for number in 0..NEIGHBOURS {
        let session = cluster.session(&format!("s{number}")).await;
        session.prompt("go").await;
        sessions.push(session);
    }
    gate.reached_by(NEIGHBOURS).soon().await;
    (cluster, sessions)
}

async fn recover_all(cluster: &Cluster) {
    eventually("the claims to be settled", async || {
        cluster.db.expire_leases().await;
        cluster.recover().await;
        cluster.db.count("executions WHERE quarantine_reason IS NULL").await == 0
    })
    .await;
}

async fn crash_and_recover(cluster: &Cluster) {
    cluster.runner(0).kill().await;
    recover_all(cluster).await;
    replace_runner(cluster).await;
}

async fn assert_answered(sessions: &[Session]) {
    for session in sessions {
        assert_eq!(session.wait().await.outcome(), Outcome::Answered, "{}", session.id);
    }
}

#[tokio::test]
async fn ten_kills_from_outside_quarantine_no_healthy_session() {
    let gate = Gate::new();
    let (cluster, sessions) = slow_sessions(&gate, "").await;

    // The oldest go first, and a session runs beside fewer others with each crash that it was in.
    for running in [20, 20, 20, 8, 8, 4, 1, 1, 1, 1] {
        crash_and_recover(&cluster).await;
        eventually("sessions to run", async || cluster.db.count("executions").await == running).await;
    }

    assert_eq!(quarantined(&cluster).await, []);
    gate.open();
    assert_answered(&sessions).await;
    let excuses = events_of!(sessions[0].events().await, ExecutionEnded);
    assert!(excuses[..4].iter().all(|ended| ended.excuse() == v1::CrashExcuse::Shared));
}

#[tokio::test]
async fn a_session_that_kills_its_runners_is_quarantined_within_ten_crashes_and_its_neighbours_are_not() {
    let gate = Gate::new();
    let (cluster, sessions) = slow_sessions(&gate, "after:StepStarted/poison=kill").await;
    let poison = cluster.session("poison").await;
    poison.prompt("go").await;

    let (mut runner, mut crashes) = (cluster.runner(0), 0);
    while poison.status().await != SessionStatus::Quarantined {
        // The neighbours are in each crash for as long as they may run beside it.
        if crashes == 4 {
            gate.open();
        }
        runner.exit().await;
        crashes += 1;
        recover_all(&cluster).await;
        runner = cluster.add("runner").await;
    }

    assert!(crashes <= 10, "it took {crashes} crashes");
    assert_eq!(poison.get().await.quarantine_reason, "Crashed 5 times in a row with no step settling");
    assert_answered(&sessions).await;
}

#[tokio::test]
async fn a_suspect_holds_up_no_other_session_and_a_settled_step_clears_it() {
    let gate = Gate::new();
    let slow = Completion::new().call("quick", "{}").wait(&gate);
    let cluster = Cluster::with_model(move |request| match request.last_user_text() {
        "hello" => Completion::say("hi"),
        _ if request.tool_results().is_empty() => slow.clone(),
        _ => Completion::new().wait(&Gate::new()),
    });
    let cluster = cluster.fixed_tool("quick", ToolResponse::ok("ok")).manual_recovery().start().await;
    let running = async |count| {
        eventually("sessions to run", async || cluster.db.count("executions").await == count).await;
    };
    for id in ["a", "b"] {
        cluster.session(id).await.prompt("go").await;
    }
    for _ in 0..5 {
        running(2).await;
        crash_and_recover(&cluster).await;
    }
    running(1).await;

    assert_eq!(cluster.session("new").await.ask("hello").await, "hi");
    assert_eq!(cluster.db.count("wakes").await, 1);
    gate.open();

    running(2).await;
}

#[tokio::test]
async fn a_lease_that_is_given_up_at_shutdown_is_no_crash() {
    let cluster = stalling().config("recovery.max_crashes = 1\nrunner.shutdown_grace = '0s'").start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("go").await;
    cluster.model.requests().nth(0).soon().await;

    cluster.runner(0).signal(Signal::SIGTERM);
    cluster.runner(0).exit().await;

    assert_eq!(settle(&cluster).await, (1, 0));
    replace_runner(&cluster).await;
    assert_eq!(session.answer(&input).await, "done");
}
