//! Past a limit comes an error that names it. Other tenants go on, and what was admitted is kept.

use super::*;

async fn limited(limits: &str) -> (Cluster, Client, Client) {
    let cluster = Cluster::builder().config(REQUIRE_KEYS).config(&format!("admission = {{ {limits} }}"));
    let cluster = cluster.runners(0).recoveries(0).start().await;
    let (busy, quiet) = (Client::tenant(&cluster, "busy").await, Client::tenant(&cluster, "quiet").await);
    busy.call("CreateSession", json!({ "sessionId": "s" })).await;
    (cluster, busy, quiet)
}

#[tokio::test]
async fn sizes_are_taken_up_to_their_limit_and_refused_by_name_past_it() {
    let (_cluster, client, _) =
        limited("max_prompt_bytes = 1000, max_attachment_bytes = 6, max_json_depth = 3").await;
    // The encoding adds three bytes to the text.
    let text = |bytes: usize| json!({ "text": "x".repeat(bytes - 3) });
    let files =
        |second: &str| json!({ "files": [{ "uri": "data:,abc" }, { "uri": format!("data:,{second}") }] });
    let schema =
        |inner: &str| json!({ "text": "x", "outputSchema": format!(r#"{{"not":{{"not":{inner}}}}}"#) });

    for (limit, largest, too_large) in [
        ("max_prompt_bytes", text(1000), text(1001)),
        ("max_attachment_bytes", files("def"), files("defg")),
        ("max_json_depth", schema("{}"), schema(r#"{"not":{}}"#)),
    ] {
        client.call("Prompt", json!({ "sessionId": "s", "prompt": largest })).await;
        let refusal = client.try_call("Prompt", json!({ "sessionId": "s", "prompt": too_large })).await;
        assert_refused(refusal, Code::InvalidArgument, limit);
    }
    assert_eq!(client.events("s").await.len(), 1 + 3);
}

#[tokio::test]
async fn pending_inputs_are_limited_for_each_session_and_those_admitted_all_run() {
    let (cluster, busy, quiet) = limited("max_pending_inputs = 2").await;
    let prompt = |id: &str| json!({ "sessionId": "s", "inputId": id, "prompt": { "text": id } });
    for id in ["one", "two"] {
        busy.call("Prompt", prompt(id)).await;
    }

    assert_refused(
        busy.try_call("Prompt", prompt("three")).await,
        Code::ResourceExhausted,
        "max_pending_inputs",
    );

    // An exact retry needs no room.
    busy.call("Prompt", prompt("two")).await;
    quiet.prompt("s", "hello").await;
    cluster.add("runner").await;
    busy.until_answered("s").await;
    busy.call("Prompt", prompt("three")).await;
    let last = cluster.model.requests().find(|request| request.last_user_text() == "three").soon().await;
    assert_eq!(last.user_texts(), ["one", "two", "three"]);
}

#[tokio::test]
async fn the_request_rate_is_limited_for_each_tenant_and_a_refused_call_changes_nothing() {
    let (cluster, busy, quiet) = limited("max_requests_per_second = 2").await;
    let create = async || busy.try_call("CreateSession", json!({})).await;

    let results = futures::future::join_all((0..100).map(|_| create())).await;

    quiet.prompt("s", "hello").await;
    let (created, refused): (Vec<_>, Vec<_>) = results.into_iter().partition(Result::is_ok);
    assert!(!refused.is_empty());
    for refusal in refused {
        assert_eq!(
            rewake_api::reason_of(refusal.as_ref().unwrap_err()),
            Some(rewake_api::v1::ErrorReason::RateLimited)
        );
        assert_refused(refusal, Code::ResourceExhausted, "max_requests_per_second");
    }
    assert_eq!(cluster.db.count("sessions WHERE id <> 's'").await, created.len() as i64);
    eventually("the allowance to refill", async || create().await.is_ok()).await;
}

#[tokio::test]
async fn subscriptions_are_limited_for_each_tenant_until_one_is_closed() {
    let (_cluster, busy, quiet) = limited("max_subscriptions = 2").await;
    let session = || json!({ "sessionId": "s" });
    let closing = busy.open("Subscribe", session()).await.unwrap();
    let mut lasting = busy.open("Subscribe", session()).await.unwrap();

    for rpc in ["Subscribe", "Wait"] {
        assert_refused(busy.try_call(rpc, session()).await, Code::ResourceExhausted, "max_subscriptions");
    }

    quiet.prompt("s", "hello").await;
    quiet.call("Subscribe", session()).await;
    busy.prompt("s", "still heard").await;
    lasting.until("still heard").await;
    drop(closing);
    eventually("room for a subscription", async || busy.try_call("Subscribe", session()).await.is_ok()).await;
}

#[tokio::test]
async fn bytes_in_flight_are_limited_for_each_tenant_until_their_call_is_answered() {
    let (_cluster, busy, quiet) = limited("max_bytes_in_flight = 1048576").await;
    let large =
        |id: &str| json!({ "sessionId": "s", "inputId": id, "prompt": { "text": "x".repeat(2 << 20) } });
    let (finish, finished) = tokio::sync::oneshot::channel::<()>();
    let slow = busy.open_slowly("Prompt", large("slow"), async { finished.await.unwrap() });
    let others = async {
        let get = async || busy.try_call("GetSession", json!({ "sessionId": "s" })).await;
        eventually("the limit to be reached", async || get().await.is_err()).await;
        let refusal = busy.try_call("Prompt", large("refused")).await;
        assert_eq!(rewake_api::reason_of(refusal.as_ref().unwrap_err()), Some(v1::ErrorReason::RateLimited));
        assert_refused(refusal, Code::ResourceExhausted, "max_bytes_in_flight");
        quiet.prompt("s", "hello").await;
        finish.send(()).unwrap();
    };

    let (slow, ()) = tokio::join!(slow, others);

    assert_eq!(slow.unwrap().next().await.unwrap()["admittedSeq"], "2");
    assert_eq!(busy.call("Prompt", large("refused")).await["admittedSeq"], "3");
}
