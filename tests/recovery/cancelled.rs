//! A claim that died after a user asked it to stop.

use super::*;

/// The call is idempotent, so any other recovery would send it again.
async fn crash_in_cancelled() -> (Cluster, Session, String) {
    let gate = Gate::new();
    let cluster = Cluster::with_completions([Completion::new().call("safe", "{}"), Completion::say("done")]);
    let cluster = cluster.fixed_tool("safe", ToolResponse::ok("ok").wait(&gate));
    let cluster = cluster.config("tools.safe.idempotent = true").manual_recovery().start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("go").await;
    gate.reached().soon().await;
    crash(&cluster).await;
    session.interrupt().await;
    assert_eq!(phases(&cluster).await, ["cancelled"]);
    (cluster, session, input)
}

#[tokio::test]
async fn a_claim_that_died_in_cancelled_is_settled_as_interrupted_and_never_continued() {
    let (cluster, session, input) = crash_in_cancelled().await;

    assert_eq!(settle(&cluster).await, (0, 1));

    assert_eq!(session.wait_for(&input).await.outcome(), Outcome::Interrupted);
    assert_eq!(session.messages().await[1].assistant().state(), StepState::Interrupted);
    assert_eq!(session.calls().await[0].error().message, "Tool execution interrupted");
    assert_eq!(session.status().await, SessionStatus::Idle);
    assert_eq!(session.inputs().await.len(), 1);
    assert_eq!(cluster.db.count("recoveries").await, 0);
    assert_eq!(cluster.recover().await, v1::RecoverResponse::default());
}

#[tokio::test]
async fn a_prompt_behind_a_dead_cancelled_claim_runs_with_no_continuation() {
    let (cluster, session, _) = crash_in_cancelled().await;
    let next = session.prompt("next").await;

    assert_eq!(settle(&cluster).await, (0, 1));
    replace_runner(&cluster).await;

    assert_eq!(session.answer(&next).await, "done");
    assert_eq!(cluster.model.requests().all()[1].user_texts(), ["go", "next"]);
    assert_eq!(cluster.tools.calls().count(), 1);
}
