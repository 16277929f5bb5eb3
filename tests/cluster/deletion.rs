//! DeleteSession stops a session and erases it for good.

use tonic::Status;

use super::*;

async fn delete(admission: &Service, id: &str) -> Result<Value, Status> {
    Client::of(admission).try_call("DeleteSession", json!({ "sessionId": id })).await
}

#[tokio::test]
async fn deletion_empties_every_table_and_keeps_only_the_id_the_usage_and_the_notices() {
    let ask = || Completion::new().call("ask", r#"{"a":"private"}"#);
    let replies = [ask(), ask(), Completion::say("private").wait(&Gate::new())];
    let cluster = Cluster::with_completions(replies).manual_recovery().start().await;
    let client = Client::of(&cluster.admission(0));
    client
        .call("CreateSession", json!({ "sessionId": "doomed-0", "clientTools": [{ "name": "ask" }] }))
        .await;
    client.prompt("doomed-0", "private").await;
    let request = Session::at(&cluster.admission(0), "doomed-0").wait().await.requests.remove(0).id;
    client.call("ClaimCall", json!({ "sessionId": "doomed-0", "requestId": request, "claimId": "c" })).await;
    let map = json!({ "k": "private" });
    let create = json!({
        "sessionId": "doomed-1", "labels": map, "context": map, "instructions": "private",
        "clientTools": [{ "name": "ask" }],
    });
    client.call("CreateSession", create).await;
    let prompt = json!({ "text": "private", "files": [{ "uri": "data:text/plain,private" }] });
    client.call("Prompt", json!({ "sessionId": "doomed-1", "prompt": prompt })).await;
    let request = Session::at(&cluster.admission(0), "doomed-1").wait().await.requests.remove(0).id;
    let reply = json!({ "sessionId": "doomed-1", "requestId": request, "reply": { "output": "private" } });
    client.call("Reply", reply).await;
    cluster.model.requests().nth(2).soon().await;
    // A crash leaves a recovery record, and with no runner a prompt leaves a wake.
    cluster.runner(0).kill().await;
    cluster.db.expire_leases().await;
    assert_eq!(cluster.recover().await.continued, 1);
    cluster.restart(&cluster.runner(0)).await;
    cluster.model.requests().nth(3).soon().await;
    cluster.runner(0).kill().await;
    client.prompt("doomed-2", "private").await;
    let per_session = "SELECT table_name::text FROM information_schema.columns \
                       WHERE table_schema = 'public' AND column_name = 'session_id' AND table_name <> 'charges' \
                       UNION SELECT 'sessions' ORDER BY 1";
    let mut tables = tables_containing(&cluster, "doomed").await;
    tables.retain(|table| table != "notices");
    assert_eq!(tables, cluster.db.column::<String>(per_session).await);

    for id in ["doomed-0", "doomed-1", "doomed-2"] {
        delete(&cluster.admission(0), id).await.unwrap();
    }

    // The dead runners would have to be told too, for as long as they are registered.
    cluster.db.execute("DELETE FROM runners").await;
    eventually("the signals to end", async || {
        cluster.recover().await;
        cluster.db.count("signals").await == 0
    })
    .await;
    assert_eq!(tables_containing(&cluster, "doomed").await, ["notices", "sessions", "usage"]);
    assert_eq!(tables_containing(&cluster, "private").await, [""; 0]);
    let usage = client.call("ListUsage", json!({ "sessionId": "doomed-1" })).await;
    assert_eq!(usage["records"].as_array().unwrap().len(), 3, "one for each model request: {usage}");
    assert_eq!(client.call("ListSessions", json!({})).await, json!({}));
    assert_eq!(cluster.recover().await, v1::RecoverResponse::default());
}

#[tokio::test]
async fn deletion_through_another_pod_drops_the_model_request_and_the_tool_and_ends_streams() {
    let cluster = Cluster::with_completions([
        Completion::say("so far").wait(&Gate::new()),
        Completion::new().call("slow", "{}"),
    ]);
    let cluster = cluster.fixed_tool("slow", ToolResponse::ok("late").wait(&Gate::new()));
    let cluster = cluster.admissions(2).manual_recovery().start().await;

    for id in ["in-the-model", "in-a-tool"] {
        let session = cluster.session(id).await;
        let mut streams =
            [session.subscribe().await, session.through(&cluster.admission(1)).subscribe().await];
        session.prompt("private").await;
        let hangup = match id {
            "in-the-model" => cluster.model.requests().nth(0).soon().await.hangup.clone(),
            _ => cluster.tools.calls().nth(0).soon().await.hangup.clone(),
        };
        let (waiter, pod) = (Client::of(&cluster.admission(0)), cluster.admission(1));

        let (waited, deleted) =
            tokio::join!(waiter.try_call("Wait", json!({ "sessionId": id })), delete(&pod, id));

        deleted.unwrap();
        assert_refused(waited, Code::NotFound, id);
        hangup.wait().soon().await;
        for stream in &mut streams {
            assert_eq!(stream.until_error().await.code(), Code::NotFound);
        }
        cluster.runner(0).until_idle().await;
    }
    assert_eq!(tables_containing(&cluster, "private").await, [""; 0]);
    assert_eq!((cluster.model.requests().count(), cluster.db.count("usage").await), (2, 2));
}

#[tokio::test]
async fn a_deleted_id_cannot_be_used_again_and_forks_live_on() {
    let cluster = Cluster::builder().start().await;
    let client = Client::of(&cluster.admission(0));
    let session = cluster.session("s").await;
    let files = json!([{ "uri": "data:text/plain,attached" }]);
    let prompt = json!({ "sessionId": "s", "inputId": "i", "prompt": { "text": "one", "files": files } });
    client.call("Prompt", prompt.clone()).await;
    session.answer("i").await;
    client.call("ForkSession", json!({ "sessionId": "s", "forkSessionId": "fork" })).await;

    delete(&cluster.admission(0), "s").await.unwrap();

    assert_refused(delete(&cluster.admission(0), "s").await, Code::NotFound, "s");
    assert_refused(client.try_call("Prompt", prompt).await, Code::NotFound, "s");
    let fork_back = json!({ "sessionId": "fork", "forkSessionId": "s" });
    for (rpc, request) in [("CreateSession", json!({ "sessionId": "s" })), ("ForkSession", fork_back)] {
        assert_refused(client.try_call(rpc, request).await, Code::AlreadyExists, "deleted");
    }
    assert_eq!(cluster.db.count("log WHERE session_id = 's'").await, 0);
    assert_eq!(Session::at(&cluster.admission(0), "fork").ask("two").await, "re: two");
    let requests = cluster.model.requests().all();
    assert_eq!(requests.len(), 2);
    assert!(requests[1].user_texts()[0].contains("attached"));
}
