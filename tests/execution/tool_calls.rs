//! When calls start, how many run at once, and how they are told apart.

use std::collections::HashSet;

use crate::harness::*;

fn numbered_calls(count: usize) -> Completion {
    (0..count).fold(Completion::new(), |reply, number| reply.call("echo", number_argument(number)))
}

fn number_argument(number: usize) -> String {
    json!({ "number": number }).to_string()
}

fn echo(call: &ToolRequest) -> ToolResponse {
    ToolResponse::ok(call.body.clone())
}

#[tokio::test]
async fn a_call_is_not_sent_until_it_is_durable() {
    let (reply_end, tool_end) = (Gate::new(), Gate::new());
    let cluster = Cluster::with_model({
        let first = Completion::new().call("effect", "{}").wait(&reply_end);
        move |request| if request.index == 0 { first.clone() } else { Completion::say("done") }
    });
    let cluster = cluster.fixed_tool("effect", ToolResponse::ok("ok").wait(&tool_end));
    let cluster = cluster.manual_recovery().start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("go").await;
    reply_end.reached().soon().await;
    let commit = cluster.db.barrier("INSERT ON log", "NEW.session_id = 's'").await;

    reply_end.open();
    commit.reached().await;
    // Another session's prompt gives a call that was sent too early the time to arrive.
    cluster.session("other").await.hold("wait").await;
    assert_eq!(cluster.tools.calls().count(), 0);
    commit.release().await;

    let call = cluster.tools.calls().nth(0).soon().await;
    let started = events_of!(session.events().await, ToolCallStarted);
    assert_eq!(call.header("idempotency-key"), Some(started[0].call_id.as_str()));
    tool_end.open();
    assert_eq!(session.answer(&input).await, "done");
}

#[tokio::test]
async fn a_call_from_a_reply_that_broke_off_is_never_sent() {
    let replies =
        [Completion::new().call("effect", "{}").text("and then").break_off(), Completion::say("done")];
    let cluster =
        Cluster::with_completions(replies).fixed_tool("effect", ToolResponse::ok("ok")).start().await;
    let session = cluster.session("s").await;

    assert_eq!(session.ask("go").await, "done");

    assert_eq!(session.calls().await, []);
    assert_eq!(cluster.tools.calls().count(), 0);
}

#[tokio::test]
async fn the_calls_of_a_step_run_at_the_same_time_up_to_the_limit() {
    let gates = [(); 5].map(|()| Gate::new());
    let held = gates.clone();
    let cluster = Cluster::with_completions([numbered_calls(5), Completion::say("done")])
        .tool("echo", move |call| echo(call).wait(&held[call.index]))
        .config("agents.default.max_parallel_tools = 3");
    let cluster = cluster.start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("go").await;
    let started = async || events_of!(session.events().await, ToolCallStarted).len();

    gates[2].reached().soon().await;
    assert_eq!((started().await, cluster.tools.calls().count()), (3, 3));
    gates[1].open();
    gates[3].reached().soon().await;
    assert_eq!((started().await, cluster.tools.calls().count()), (4, 4));
    gates.iter().for_each(Gate::open);

    assert_eq!(session.answer(&input).await, "done");
    assert_eq!(cluster.tools.calls().count(), 5);
}

#[tokio::test]
async fn each_call_gets_one_outcome_before_the_step_ends_and_results_keep_the_order_of_calls() {
    let gates = [(); 3].map(|()| Gate::new());
    let held = gates.clone();
    let cluster = Cluster::with_completions([numbered_calls(3), Completion::say("done")])
        .tool("echo", move |call| {
            echo(call).wait(&held[call.arguments()["number"].as_u64().unwrap() as usize])
        });
    let cluster = cluster.start().await;
    let session = cluster.session("s").await;
    let mut subscription = session.subscribe().await;
    let input = session.prompt("go").await;

    for gate in gates.iter().rev() {
        gate.open();
        subscription.until(|kind| matches!(kind, Kind::ToolCallFinished(_))).await;
    }
    assert_eq!(events_of!(subscription.events, StepEnded), []);
    assert_eq!(session.answer(&input).await, "done");

    let finished = events_of!(session.events().await, ToolCallFinished).into_iter().map(|call| call.call_id);
    let last_to_first = session.calls().await.into_iter().rev().map(|call| call.id);
    assert_eq!(finished.collect::<Vec<_>>(), last_to_first.collect::<Vec<_>>());
    assert_eq!(cluster.model.requests().all()[1].tool_results(), [0, 1, 2].map(number_argument));
}

#[tokio::test]
async fn calls_whose_provider_ids_are_missing_or_repeated_are_told_apart() {
    let call = |reply: Completion, id, number| reply.call_with_id(id, "echo", number_argument(number));
    let first = call(call(call(Completion::new(), Some("same"), 0), Some("same"), 1), None, 2);
    let second = call(call(Completion::new(), Some("same"), 3), None, 4);
    let cluster =
        Cluster::with_completions([first, second, Completion::say("done")]).tool("echo", echo).start().await;
    let session = cluster.session("s").await;

    assert_eq!(session.ask("go").await, "done");

    let ids: HashSet<_> = session.calls().await.into_iter().map(|call| call.id).collect();
    assert_eq!((ids.len(), cluster.tools.calls().count()), (5, 5));
    assert_eq!(cluster.model.requests().all()[2].tool_results(), [0, 1, 2, 3, 4].map(number_argument));
}
