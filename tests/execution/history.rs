//! The next request is one that a provider accepts, whatever came before it.
//!
//! The scripted model refuses any other, so each answer here shows that its history was valid.

use crate::harness::*;

/// Runs a turn that starts with `reply` to whatever end it has, then another turn.
async fn request_after(reply: Completion) -> (Cluster, ModelRequest) {
    let cluster =
        Cluster::with_completions([reply, Completion::say("fine")]).fixed_tool("work", ToolResponse::ok(""));
    let cluster = cluster.start().await;
    let session = cluster.session("s").await;
    session.wait_for(&session.prompt("first").await).await;
    assert_eq!(session.ask("second").await, "fine");
    let request = ModelRequest::clone(&cluster.model.requests().all().pop().unwrap());
    assert_eq!(request.user_texts(), ["first", "second"]);
    (cluster, request)
}

#[tokio::test]
async fn a_reply_cut_off_inside_a_calls_arguments_leaves_a_valid_history() {
    let reply = Completion::say("calling").call("work", r#"{"path": "/ho"#).finish(Finish::Length);

    let (cluster, request) = request_after(reply).await;

    assert_eq!(request.assistant_turns()[0].text, "calling");
    assert_eq!(cluster.tools.calls().count(), 0);
}

#[tokio::test]
async fn a_reply_with_only_reasoning_is_left_out_of_the_history() {
    let (_cluster, request) =
        request_after(Completion::new().reasoning("hmm").finish(Finish::ContentFilter)).await;

    assert!(request.assistant_turns().is_empty(), "{:?}", request.turns);
}

#[tokio::test]
async fn a_failed_step_is_left_out_of_the_history() {
    let (_cluster, request) = request_after(Completion::error(400, "no")).await;

    assert!(request.assistant_turns().is_empty(), "{:?}", request.turns);
}

#[tokio::test]
async fn odd_names_odd_arguments_and_empty_output_leave_a_valid_history() {
    let reply = Completion::new().call("no such tool!", "{}").call("work", "[1]").call("work", "{}");

    let (_cluster, request) = request_after(reply).await;

    assert_eq!(request.tool_results().len(), 3);
    assert!(request.tool_results().iter().all(|result| !result.is_empty()));
}

#[tokio::test]
async fn an_interrupt_inside_a_calls_arguments_leaves_a_valid_history() {
    let reply = Completion::new().call("work", r#"{"path": "/ho"#).wait(&Gate::new());
    let cluster = Cluster::with_completions([reply, Completion::say("fine")])
        .fixed_tool("work", ToolResponse::ok("ok"));
    let cluster = cluster.start().await;
    let session = cluster.session("s").await;
    let mut subscription = session.subscribe().await;
    session.prompt("first").await;
    subscription.until_streamed(v1::DeltaKind::ToolInput, "/ho").await;

    session.interrupt().await;
    session.wait().await;

    assert_eq!(session.ask("second").await, "fine");
    assert!(cluster.model.requests().all()[1].assistant_turns().is_empty());
    assert_eq!(cluster.tools.calls().count(), 0);
}
