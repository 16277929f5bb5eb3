use super::*;

/// A turn whose tool call is under way, with a lease that outlasts the outage.
async fn in_a_tool_call(gate: &Gate) -> (Cluster, Session, String) {
    let cluster =
        Cluster::with_completions([Completion::new().call("effect", "{}"), Completion::say("done")]);
    let cluster = cluster.fixed_tool("effect", ToolResponse::ok("paid").wait(gate)).private_postgres();
    let cluster = cluster.config("recovery.lease = '45s'").start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("go").await;
    gate.reached().soon().await;
    (cluster, session, input)
}

async fn assert_prompts_are_unavailable(session: &Session) {
    let refusal = session.client().prompt(session.request("refused")).soon().await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::Unavailable, "{refusal:?}");
}

async fn assert_the_turn_goes_on(cluster: &Cluster, session: &Session, input: &str) {
    cluster.admission(0).logged("ready again").await;
    assert_eq!(session.answer(input).await, "done");
    assert_eq!(events_of!(session.events().await, ExecutionStarted).len(), 1);
    assert_eq!(cluster.model.requests().all()[1].tool_results(), ["paid"]);
    assert_eq!(session.inputs().await.len(), 1);
    assert_eq!(session.ask("again").await, "done");
}

async fn set_read_only(db: &Database, value: &str) {
    db.execute(&format!("ALTER SYSTEM SET default_transaction_read_only = {value}")).await;
    db.execute("SELECT pg_reload_conf()").await;
}

#[tokio::test]
async fn a_turn_outlasts_a_server_that_turns_read_only_and_back() {
    let gate = Gate::new();
    let (cluster, session, input) = in_a_tool_call(&gate).await;

    set_read_only(&cluster.db, "on").await;
    cluster.runner(0).logged("read-only").await;
    gate.open();
    cluster.admission(0).logged("not ready").await;
    assert_prompts_are_unavailable(&session).await;
    assert_eq!(cluster.model.requests().all().len(), 1);
    set_read_only(&cluster.db, "off").await;

    assert_the_turn_goes_on(&cluster, &session, &input).await;
}

#[tokio::test]
async fn a_turn_outlasts_a_restart_of_the_server() {
    let gate = Gate::new();
    let (cluster, session, input) = in_a_tool_call(&gate).await;

    cluster.db.postgres().stop().await.unwrap();
    gate.open();
    cluster.admission(0).logged("not ready").await;
    assert_prompts_are_unavailable(&session).await;
    cluster.db.postgres().crash_and_restart().await.unwrap();

    assert_the_turn_goes_on(&cluster, &session, &input).await;
}
