//! Processes die beside open requests.

use super::*;

/// Kills the runner in a call to `slow`. Its lease is still live afterwards.
async fn lose_runner(cluster: &Cluster, session: &Session, gate: &Gate, text: &str) -> String {
    let input = session.prompt(text).await;
    gate.reached().soon().await;
    cluster.restart(&cluster.runner(0)).await;
    gate.open();
    input
}

async fn recover(cluster: &Cluster) -> v1::RecoverResponse {
    cluster.db.expire_leases().await;
    cluster.recover().await
}

#[tokio::test]
async fn the_original_request_is_approved_after_every_pod_has_restarted() {
    let (cluster, session) = start().await;
    let (input, [request]) = park(&session, "use free refund").await;

    for service in [cluster.admission(0), cluster.runner(0), cluster.recovery(0)] {
        cluster.restart(&service).await;
    }
    let session = session.through(&cluster.admission(0));
    assert_eq!(session.parked().await, std::slice::from_ref(&request));
    session.reply(&request, approve()).await;

    assert_eq!(session.answer(&input).await, "free 0, refund 1");
    assert_eq!(sent(&cluster), ["free", "refund"]);
    assert_never_continued(&session).await;
}

#[tokio::test]
async fn an_approval_that_the_runner_is_never_told_of_takes_effect_while_a_sibling_runs() {
    let gate = Gate::new();
    let (cluster, session) = start_with(builder(&gate).config("tools.slow.timeout = '1h'")).await;
    let input = session.prompt("use slow refund").await;
    gate.reached().soon().await;
    let doomed = cluster.add_with_env("admission", &[("REWAKE_FAULTS", "after:RequestClosed=kill")]).await;

    try_reply(&session.through(&doomed), &session.requests().await[0], approve()).await.unwrap_err();

    cluster.tools.calls().find(|call| call.tool == "refund").soon().await;
    gate.open();
    assert_eq!(session.answer(&input).await, "slow, refund 1");
}

#[tokio::test]
async fn a_crash_beside_a_request_leaves_it_open_and_parks_the_session() {
    let gate = Gate::new();
    let (cluster, session) = start_with(builder(&gate).manual_recovery()).await;
    let input = lose_runner(&cluster, &session, &gate, "use slow refund").await;
    let requests = session.requests().await;

    assert_eq!(recover(&cluster).await.continued, 0);

    assert_eq!(session.parked().await, requests);
    assert!(session.calls().await[0].outcome().outcome_unknown);
    assert_holds_nothing(&cluster).await;
    session.reply(&requests[0], approve()).await;
    assert!(session.answer(&input).await.ends_with("refund 1"));
    assert_eq!(sent(&cluster), ["slow", "refund"]);
    assert_never_continued(&session).await;
}

#[tokio::test]
async fn an_approval_given_between_a_crash_and_its_recovery_is_not_lost() {
    let gate = Gate::new();
    let (cluster, session) = start_with(builder(&gate).manual_recovery()).await;
    let input = lose_runner(&cluster, &session, &gate, "use slow refund").await;

    session.reply(&session.requests().await[0], approve()).await;
    recover(&cluster).await;

    assert!(session.answer(&input).await.ends_with("refund 1"));
    assert_eq!(sent(&cluster), ["slow", "refund"]);
    assert_never_continued(&session).await;
}

#[tokio::test]
async fn an_idempotent_sibling_is_sent_again_before_the_session_parks() {
    let gate = Gate::new();
    let builder = builder(&gate).manual_recovery().config("tools.slow.idempotent = true");
    let (cluster, session) = start_with(builder).await;
    let input = lose_runner(&cluster, &session, &gate, "use slow screen").await;

    recover(&cluster).await;

    session.reply(&session.parked().await[0], output("shown")).await;
    assert_eq!(session.answer(&input).await, "slow, shown");
    assert_eq!(sent(&cluster), ["slow", "slow"]);
    assert_never_continued(&session).await;
}

#[tokio::test]
async fn a_held_input_stays_out_of_a_recovered_turn_that_parks() {
    let gate = Gate::new();
    let replies = [
        Completion::say("lost").wait(&gate),
        Completion::new().call("refund", "{}"),
        Completion::say("done"),
    ];
    let builder = Cluster::with_completions(replies).fixed_tool("refund", ToolResponse::ok("ok"));
    let (cluster, session) =
        start_with(builder.config("tools.refund.permission = 'ask'").manual_recovery()).await;
    let input = lose_runner(&cluster, &session, &gate, "go").await;
    let held = session.hold("not yet").await;
    recover(&cluster).await;

    session.reply(&session.parked().await[0], approve()).await;

    assert_eq!(session.answer(&input).await, "done");
    assert_eq!(session.input(&held).await.state(), InputState::Held);
}

#[cfg(debug_assertions)]
#[tokio::test]
async fn an_approval_runs_though_admission_died_between_its_commit_and_its_wake() {
    let (cluster, session) = start().await;
    let (input, [request]) = park(&session, "use refund").await;
    let victim = cluster.add_with_env("admission", &[("REWAKE_FAULTS", "after:RequestClosed=kill")]).await;

    try_reply(&session.through(&victim), &request, approve()).await.unwrap_err();
    victim.logged("crash point fired").await;

    assert_eq!(session.answer(&input).await, "refund 0");
    assert_eq!(session.reply(&request, approve()).await.state(), RequestState::Approved);
    assert_eq!(sent(&cluster), ["refund"]);
}
