//! A claim that died between two steps.

use super::*;

/// Crashes the runner once the first step has settled. Returns the prompt's id too.
///
/// The next step starts in a commit of its own if the log has an event that the runner has not read, as it does
/// after an input that wakes nobody.
async fn crash_between_steps(config: &str) -> (Cluster, Session, String) {
    let tool_end = Gate::new();
    let cluster =
        Cluster::with_completions([Completion::say("working").call("effect", "{}"), Completion::say("done")]);
    let cluster = cluster.fixed_tool("effect", ToolResponse::ok("paid").wait(&tool_end));
    let cluster = cluster.config(config).manual_recovery().runners(0).start().await;
    let session = cluster.session("s").await;
    let next_step = step_start(&cluster, "continue").await;
    let input = session.prompt("go").await;
    // Only now, or the later of a wake and a pull could make it read the held input.
    cluster.add("runner").await;
    tool_end.reached().soon().await;
    session.hold("held").await;
    tool_end.open();
    crash_at(&cluster, next_step).await;
    assert_eq!(phases(&cluster).await, ["continue"]);
    (cluster, session, input)
}

#[tokio::test]
async fn a_claim_that_died_after_a_settled_tool_step_gets_one_continuation() {
    let (cluster, session, input) = crash_between_steps("").await;
    let before = session.messages().await;
    let lost = events_of!(session.events().await, ExecutionStarted).remove(0).execution_id;

    assert_eq!(settle(&cluster).await, (1, 0));
    assert_eq!(settle(&cluster).await, (0, 0));
    assert_eq!(session.messages().await, before, "recovery itself adds no message");
    replace_runner(&cluster).await;
    assert_eq!(session.answer(&input).await, "done");

    let continuation = format!("msg_recovery_continue_{lost}");
    assert_eq!(cluster.db.column::<String>("SELECT input_id FROM recoveries").await, [continuation.as_str()]);
    assert_eq!(session.inputs().await.len(), 3);
    assert_eq!(session.texts().await, ["go", "working", "continue", "done"]);
    let messages = session.messages().await;
    assert_eq!(messages[..2], before);
    assert_eq!((&messages[2].id, messages[2].user().source()), (&continuation, v1::Source::Recovery));
    assert_eq!(messages[0].user().source(), v1::Source::User);

    assert_eq!((cluster.model.requests().count(), cluster.tools.calls().count()), (2, 1));
    let request = cluster.model.requests().nth(1).soon().await;
    assert_eq!(request.user_texts(), ["go", "continue"]);
    assert_eq!(request.tool_results(), ["paid"]);
}

#[tokio::test]
async fn an_agent_that_halts_after_a_crash_still_continues_from_a_settled_step() {
    let (cluster, session, input) = crash_between_steps("agents.default.halt_after_crash = true").await;

    assert_eq!(settle(&cluster).await, (1, 0));
    replace_runner(&cluster).await;

    assert_eq!(session.answer(&input).await, "done");
}
