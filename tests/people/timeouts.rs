//! Requests that nobody replies to in time.

use super::*;

const HASTY: &str = "agents.default.request_timeout = '50ms'";

#[tokio::test]
async fn a_timeout_goes_to_the_model_as_the_calls_error() {
    let (cluster, session) = start_with(builder(&Gate::new()).config(HASTY)).await;
    let mut subscription = session.subscribe().await;
    session.prompt("use refund screen").await;

    assert_eq!(subscription.until_turn_ends().await.outcome(), Outcome::Answered);

    assert_eq!(states(&session).await, [RequestState::TimedOut; 2]);
    let calls = session.calls().await;
    assert!(calls.iter().all(|call| call.error().reason() == ErrorReason::ToolTimeout));
    assert_eq!((calls[0].outcome().outcome_unknown, calls[1].outcome().outcome_unknown), (false, true));
    assert!(cluster.model.requests().nth(1).await.tool_results()[0].contains("Nobody replied"));
    let late = try_reply(&session, &session.requests().await[0], approve()).await;
    refused(late, Code::FailedPrecondition, ErrorReason::RequestClosed);
    assert_eq!(cluster.tools.calls().count(), 0);
    assert_never_continued(&session).await;
}

#[tokio::test]
async fn a_request_times_out_while_a_sibling_runs() {
    let gate = Gate::new();
    let (_cluster, session) =
        start_with(builder(&gate).config(HASTY).config("tools.slow.timeout = '1h'")).await;
    let input = session.prompt("use slow refund").await;

    eventually("the timeout", async || states(&session).await == [RequestState::TimedOut]).await;

    gate.open();
    assert!(session.answer(&input).await.contains("Nobody replied"));
}

#[tokio::test]
async fn a_late_approval_is_refused_though_nothing_has_noticed_the_timeout() {
    let gate = Gate::new();
    let (cluster, session) = start_with(builder(&gate).config(HASTY).manual_recovery()).await;
    let input = session.prompt("use slow refund").await;
    gate.reached().soon().await;
    let request = session.requests().await.remove(0);
    let expiry: std::time::SystemTime = request.expire_time.unwrap().try_into().unwrap();
    eventually("the request to be overdue", async || expiry.elapsed().is_ok()).await;

    refused(
        try_reply(&session, &request, approve()).await,
        Code::FailedPrecondition,
        ErrorReason::RequestClosed,
    );

    gate.open();
    assert!(session.answer(&input).await.contains("Nobody replied"));
    assert_eq!(sent(&cluster), ["slow"]);
}

#[tokio::test]
async fn a_distant_timeout_wakes_nobody_and_delays_no_reply() {
    let builder = builder(&Gate::new()).config("agents.default.request_timeout = '24h'");
    let (cluster, session) = start_with(builder).await;
    let (input, [request]) = park(&session, "use refund").await;

    assert_eq!(request.expire_time.unwrap().seconds - request.create_time.unwrap().seconds, 24 * 3600);
    assert_eq!(cluster.recover().await, v1::RecoverResponse::default());
    cluster.runner(0).kill().await;
    session.reply(&request, approve()).await;
    cluster.restart(&cluster.runner(0)).await;

    assert_eq!(session.answer(&input).await, "refund 0");
    assert_holds_nothing(&cluster).await;
}
