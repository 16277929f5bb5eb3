//! A claim that died while a model request or a tool call may have been under way.

use super::*;

/// One step that calls these tools one after another. `quick` answers at once, the others at the gate.
fn calling(names: &[&str], gate: &Gate) -> Builder {
    let calls = names.iter().fold(Completion::new(), |reply, name| reply.call(*name, r#"{"amount":1}"#));
    Cluster::with_completions([calls, Completion::say("done")])
        .fixed_tool("quick", ToolResponse::ok("quick result"))
        .fixed_tool("effect", ToolResponse::ok("effect result").wait(gate))
        .fixed_tool("safe", ToolResponse::ok("safe result").wait(gate))
        .config("tools.safe.idempotent = true")
}

#[tokio::test]
async fn a_turn_survives_its_runners_death_with_nobody_stepping_in() {
    let gate = Gate::new();
    let cluster = calling(&["effect"], &gate).start().await;
    let session = cluster.session("s").await;
    let mut subscription = session.subscribe().await;
    let input = session.prompt("go").await;
    gate.reached().soon().await;

    cluster.add("runner").await;
    cluster.runner(0).kill().await;

    assert_eq!(subscription.until_turn_ends().await.outcome(), Outcome::Answered);
    assert_eq!(session.answer(&input).await, "done");
    assert_eq!(cluster.tools.calls().count(), 1);
}

#[tokio::test]
async fn a_reply_that_died_is_closed_as_interrupted_and_the_turn_continues() {
    let cluster = stalling().start().await;
    let session = cluster.session("s").await;
    let input = crash_in_first_reply(&cluster, &session).await;
    assert_eq!(phases(&cluster).await, ["unknown"]);

    assert_eq!(settle(&cluster).await, (1, 0));

    let closed = session.messages().await[1].assistant().clone();
    assert_eq!(closed.state(), StepState::Interrupted);
    assert_eq!(closed.error.unwrap().reason(), ErrorReason::RunnerLost);
    replace_runner(&cluster).await;
    assert_eq!(session.answer(&input).await, "done");
    assert_eq!(cluster.model.requests().all()[1].user_texts(), ["go", "continue"]);
}

#[tokio::test]
async fn running_and_pending_calls_fail_and_the_model_is_told_their_outcome_is_unknown() {
    let gate = Gate::new();
    let cluster = calling(&["quick", "effect", "effect"], &gate).manual_recovery();
    let cluster = cluster.config("agents.default.max_parallel_tools = 1").start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("go").await;
    gate.reached().soon().await;
    crash(&cluster).await;

    assert_eq!(settle(&cluster).await, (1, 0));
    replace_runner(&cluster).await;

    assert_eq!(session.answer(&input).await, "done");
    assert_eq!(session.messages().await[1].assistant().state(), StepState::Interrupted);
    let (calls, request) = (session.calls().await, cluster.model.requests().nth(1).soon().await);
    assert_eq!(request.tool_results()[0], "quick result");
    for index in [1, 2] {
        assert_eq!(calls[index].error().message, "Tool execution interrupted");
        let told = request.tool_results()[index];
        assert!(told.contains("Tool execution interrupted") && told.contains("outcome is unknown"), "{told}");
    }
    assert_eq!(request.user_texts(), ["go", "continue"]);
    assert_eq!(cluster.tools.calls().count(), 2);
}

#[tokio::test]
async fn only_a_call_to_an_idempotent_tool_is_sent_again_and_it_keeps_its_key() {
    let gate = Gate::new();
    let cluster = calling(&["safe", "effect"], &gate).manual_recovery().start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("go").await;
    gate.reached_by(2).soon().await;
    crash(&cluster).await;

    assert_eq!(settle(&cluster).await, (1, 0));
    let calls = session.calls().await;
    assert_eq!(calls[0].result, None);
    assert_eq!(calls[1].error().reason(), ErrorReason::ToolInterrupted);
    gate.open();
    replace_runner(&cluster).await;

    assert_eq!(session.answer(&input).await, "done");
    let sent = cluster.tools.calls_to("safe");
    let keys: Vec<_> = sent.iter().map(|call| call.header("idempotency-key")).collect();
    assert_eq!(keys, [Some(calls[0].id.as_str()); 2]);
    assert_eq!(sent[0].body, sent[1].body);
    assert_eq!(cluster.tools.calls_to("effect").len(), 1);
    assert_eq!(cluster.model.requests().all()[1].tool_results()[0], "safe result");
}

#[tokio::test]
async fn an_agent_that_halts_after_a_crash_fails_the_turn_instead() {
    let gate = Gate::new();
    let cluster = calling(&["effect"], &gate).manual_recovery();
    let cluster = cluster.config("agents.default.halt_after_crash = true").start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("go").await;
    gate.reached().soon().await;
    crash(&cluster).await;

    assert_eq!(settle(&cluster).await, (0, 1));

    let end = session.wait_for(&input).await;
    assert_eq!((end.outcome(), end.error.unwrap().reason()), (Outcome::Failed, ErrorReason::RunnerLost));
    assert_eq!(session.calls().await[0].error().message, "Tool execution interrupted");
    assert_eq!(session.status().await, SessionStatus::Idle);
    replace_runner(&cluster).await;
    assert_eq!(session.ask("next").await, "done");
    assert_eq!(cluster.model.requests().all()[1].user_texts(), ["go", "next"]);
    assert_eq!(cluster.tools.calls().count(), 1);
}
