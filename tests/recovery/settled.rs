//! A claim that died between two steps.

use super::*;

#[tokio::test]
async fn a_claim_that_died_after_a_settled_tool_step_gets_one_continuation() {
    let cluster = Cluster::with_replies([Reply::say("working").call("effect", "{}"), Reply::say("done")]);
    let cluster = cluster.fixed_tool("effect", ToolReply::ok("paid")).manual_recovery().start().await;
    let session = cluster.session("s").await;
    let next_step = step_start(&cluster, "continue").await;
    let input = session.prompt("go").await;
    crash_at(&cluster, next_step).await;
    assert_eq!(phases(&cluster).await, ["continue"]);
    let before = session.messages().await;
    let lost = events_of!(session.events().await, ExecutionStarted).remove(0).execution_id;

    assert_eq!(settle(&cluster).await, (1, 0));
    assert_eq!(settle(&cluster).await, (0, 0));
    assert_eq!(session.messages().await, before, "recovery itself adds no message");
    replace_runner(&cluster).await;
    assert_eq!(session.answer(&input).await, "done");

    let continuation = format!("msg_recovery_continue_{lost}");
    assert_eq!(cluster.db.column::<String>("SELECT input_id FROM recoveries").await, [continuation.as_str()]);
    assert_eq!(session.inputs().await.len(), 2);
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
    let cluster = Cluster::with_replies([Reply::new().call("effect", "{}"), Reply::say("done")]);
    let cluster = cluster.fixed_tool("effect", ToolReply::ok("paid")).manual_recovery();
    let cluster = cluster.config("agents.default.halt_after_crash = true").start().await;
    let session = cluster.session("s").await;
    let next_step = step_start(&cluster, "continue").await;
    let input = session.prompt("go").await;
    crash_at(&cluster, next_step).await;

    assert_eq!(settle(&cluster).await, (1, 0));
    replace_runner(&cluster).await;

    assert_eq!(session.answer(&input).await, "done");
}
