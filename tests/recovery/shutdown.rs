//! A runner that is sent SIGTERM in the middle of a tool call.

use super::*;

async fn in_a_call(gate: &Gate, grace: &str) -> (Cluster, Session, String) {
    let cluster =
        Cluster::with_completions([Completion::new().call("effect", "{}"), Completion::say("done")]);
    let cluster = cluster.fixed_tool("effect", ToolResponse::ok("paid").wait(gate)).manual_recovery();
    let cluster = cluster.config(&format!("runner.shutdown_grace = '{grace}'")).start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("go").await;
    gate.reached().soon().await;
    (cluster, session, input)
}

#[tokio::test]
async fn a_runner_that_shuts_down_takes_no_new_work_and_hands_on_a_settled_step() {
    let gate = Gate::new();
    let (cluster, session, input) = in_a_call(&gate, "1h").await;
    let leaving = cluster.runner(0);
    let registered = async |condition| cluster.db.count(&format!("runners WHERE {condition}")).await == 1;
    eventually("the runner to register", async || registered("true").await).await;

    leaving.signal(Signal::SIGTERM);
    eventually("the runner to drain", async || registered("draining").await).await;
    let new = cluster.session("new").await;
    new.prompt("hello").await;
    let wake = v1::WakeRequest { sessions: vec![new.reference()], commits: Vec::new() };
    assert_eq!(leaving.runner_client().wake(wake).await.unwrap().into_inner().refused.len(), 1);
    assert_eq!(new.status().await, SessionStatus::Due);
    cluster.add("runner").await;
    gate.open();

    // No lease expires and no pass runs in this cluster, so only a handover can move the session.
    assert_eq!(session.answer(&input).await, "done");
    assert!(leaving.exit().await.success());
    assert_eq!(session.texts().await, ["go", "", "done"]);
    assert_eq!(session.calls().await[0].result.as_ref().unwrap().error, None);
    let starts = events_of!(session.events().await, ExecutionStarted);
    assert_ne!(starts[0].runner_id, starts[1].runner_id);
    assert_eq!(cluster.tools.calls().count(), 1);
}

#[tokio::test]
async fn a_step_that_outlasts_the_grace_period_is_recovered_without_waiting_for_its_lease() {
    let (cluster, session, input) = in_a_call(&Gate::new(), "100ms").await;

    cluster.runner(0).signal(Signal::SIGTERM);
    assert!(cluster.runner(0).exit().await.success());

    assert_eq!(settle(&cluster).await, (1, 0));
    replace_runner(&cluster).await;
    assert_eq!(session.answer(&input).await, "done");
    assert_eq!(session.calls().await[0].error().message, "Tool execution interrupted");
    assert_eq!(cluster.model.requests().all()[1].user_texts(), ["go", "continue"]);
    assert_eq!(cluster.tools.calls().count(), 1);
}
