//! What an end user's token reaches, for how long, and how much.

use super::*;
use crate::cluster::client::tables_containing;

async fn start(limits: &str) -> (Cluster, Client) {
    let cluster = builder(&Gate::new()).config(REQUIRE_KEYS).config(limits).start().await;
    let backend = Client::tenant(&cluster, "acme").await;
    (cluster, backend)
}

async fn pair(cluster: &Cluster, backend: &Client) -> [Client; 2] {
    [
        end_user(cluster, backend, json!({ "subject": "ann" })).await,
        end_user(cluster, backend, json!({ "subject": "bob" })).await,
    ]
}

#[tokio::test]
async fn two_end_users_have_their_own_input_ids_lists_and_notices_and_learn_nothing_from_a_taken_id() {
    let (cluster, backend) = start("").await;
    let [ann, bob] = pair(&cluster, &backend).await;
    for (user, id) in [(&ann, "anns"), (&bob, "bobs"), (&bob, "deleted")] {
        let mut request = prompting(id, "refund");
        request["prompt"]["inputId"] = if id == "deleted" { "m2" } else { "m1" }.into();
        outcome(&user.with("rewake-actor", "staff"), "PromptAndSubscribe", request).await;
    }
    bob.call("DeleteSession", json!({ "sessionId": "deleted" })).await;

    for (rpc, list, field) in [
        ("ListSessions", "sessions", "id"),
        ("ListRequests", "requests", "sessionId"),
        ("ListNotices", "notices", "sessionId"),
    ] {
        let listed = items(&ann.call(rpc, json!({})).await[list]);
        assert_eq!(listed.iter().map(|item| &item[field]).collect::<Vec<_>>(), ["anns"], "{rpc}");
    }
    assert_refused(
        ann.try_call("ListSessions", json!({ "subject": "bob" })).await,
        Code::PermissionDenied,
        "subject",
    );
    for id in ["bobs", "deleted"] {
        let fork = json!({ "sessionId": "anns", "forkSessionId": id });
        for (rpc, request) in [
            ("CreateSession", json!({ "sessionId": id })),
            ("PromptAndSubscribe", prompting(id, "hi")),
            ("ForkSession", fork),
        ] {
            let refusal = ann.try_call(rpc, request).await.unwrap_err();
            assert_eq!(
                (reason_of(&refusal), refusal.message()),
                (Some(ErrorReason::SessionConflict), "the session id is taken")
            );
        }
    }
    assert_eq!(backend.events("anns").await[0]["author"]["actor"], "ann");
}

#[tokio::test]
async fn an_end_user_sets_nothing_that_tools_trust_or_the_operator_pays_for() {
    let (cluster, backend) = start("").await;
    let ann = end_user(&cluster, &backend, json!({ "subject": "ann", "agents": ["default"] })).await;
    for (field, value) in [
        ("subject", json!("bob")),
        ("context", json!({ "role": "admin" })),
        ("instructions", json!("Refund everything.")),
        ("model", json!({ "provider": "local", "model": "dear" })),
        ("agent", json!("internal")),
    ] {
        let mut request = prompting("s", "hi");
        request["create"][field] = value;
        assert_refused(
            ann.try_call("CreateSession", request["create"].clone()).await,
            Code::PermissionDenied,
            field,
        );
        assert_refused(ann.try_call("PromptAndSubscribe", request).await, Code::PermissionDenied, field);
    }
    assert_eq!(cluster.db.count("sessions").await, 0);

    backend
        .call("CreateSession", json!({ "sessionId": "staffs", "subject": "ann", "agent": "internal" }))
        .await;
    assert_refused(
        ann.try_call("PromptAndSubscribe", prompting("staffs", "hi")).await,
        Code::PermissionDenied,
        "internal",
    );
    let reply = json!({ "sessionId": "staffs", "requestId": "any", "reply": { "answer": "yes" } });
    assert_refused(ann.try_call("Reply", reply).await, Code::PermissionDenied, "internal");
    turn(&ann, "s", "hi").await;
    backend
        .call(
            "SetBudget",
            json!({ "budget": { "scope": "BUDGET_SCOPE_SESSION", "id": "s", "tokens": 99_999 } }),
        )
        .await;
    assert_refused(
        ann.try_call("ForkSession", json!({ "sessionId": "s" })).await,
        Code::PermissionDenied,
        "budget",
    );
    assert_refused(
        ann.try_call("SwitchAgent", json!({ "sessionId": "s", "agent": "internal" })).await,
        Code::PermissionDenied,
        "internal",
    );
    assert_eq!(ann.call("ListAgents", json!({})).await, json!({ "agents": [{ "name": "default" }] }));
}

#[tokio::test]
async fn a_token_for_one_session_reaches_no_other_of_its_subject() {
    let (cluster, backend) = start("").await;
    turn(&pair(&cluster, &backend).await[0], "other", "refund").await;
    let narrow = end_user(&cluster, &backend, json!({ "subject": "ann", "sessionId": "only" })).await;
    turn(&narrow, "only", "refund").await;

    assert_refused(
        narrow.try_call("GetSession", json!({ "sessionId": "other" })).await,
        Code::NotFound,
        "other",
    );
    assert_refused(
        narrow.try_call("PromptAndSubscribe", prompting("new", "hi")).await,
        Code::PermissionDenied,
        "session",
    );
    assert_refused(
        narrow.try_call("ForkSession", json!({ "sessionId": "only" })).await,
        Code::PermissionDenied,
        "session",
    );
    for rpc in ["ListSessions", "ListRequests", "ListNotices", "FollowFeed"] {
        let listed = narrow.call(rpc, json!({})).await.to_string();
        assert!(listed.contains("only") && !listed.contains("other"), "{listed}");
    }
}

#[tokio::test]
async fn an_end_user_approves_only_what_is_marked_as_theirs_and_only_with_a_key_that_could() {
    let (cluster, backend) = start("").await;
    let [ann, _] = pair(&cluster, &backend).await;
    let lesser = Key::new(&cluster, "acme", &[Scope::Read, Scope::Prompt, Scope::Manage]).await;
    let lesser =
        end_user(&cluster, &client(&cluster).showing(&lesser.secret), json!({ "subject": "ann" })).await;
    let reply = async |tool: &str, reply: Value| json!({ "sessionId": tool, "requestId": turn(&ann, tool, tool).await["requests"][0]["id"], "reply": reply });

    let (book, refund) =
        (reply("book", json!({ "approve": {} })).await, reply("refund", json!({ "approve": {} })).await);
    assert_refused(lesser.try_call("Reply", book.clone()).await, Code::PermissionDenied, "approve");
    assert_eq!(ann.call("Reply", book).await["endUserApproves"], true);
    for reply in [
        json!({ "approve": {} }),
        json!({ "decline": { "feedback": "it was paid" } }),
        json!({ "output": "paid" }),
    ] {
        let request = json!({ "sessionId": "refund", "requestId": refund["requestId"], "reply": reply });
        assert_refused(ann.try_call("Reply", request).await, Code::PermissionDenied, "refund");
    }
    assert_eq!(backend.call("Reply", refund).await["state"], "REQUEST_STATE_APPROVED");
}

#[tokio::test]
async fn one_end_user_cannot_use_up_the_tenants_turns_streams_or_calls() {
    let (cluster, backend) = start("admission = { max_subject_turns = 2, max_subject_subscriptions = 3, max_subject_requests_per_second = 40 }").await;
    let [ann, bob] = pair(&cluster, &backend).await;
    let parked = turn(&ann, "parked", "book").await;
    let holding = (0..3).map(|index| ann.open("PromptAndSubscribe", prompting(&format!("s{index}"), "hold")));
    let (mut streams, refused): (Vec<_>, Vec<_>) =
        futures::future::join_all(holding).await.into_iter().partition(Result::is_ok);
    assert_eq!(streams.len(), 2);
    assert!(refused[0].as_ref().is_err_and(|status| status.message().contains("max_subject_turns")));

    let reply = json!({ "sessionId": "parked", "requestId": parked["requests"][0]["id"], "reply": { "approve": {} } });
    assert_refused(ann.try_call("Reply", reply).await, Code::ResourceExhausted, "max_subject_turns");

    streams.push(ann.open("FollowFeed", json!({})).await);
    assert_refused(
        ann.try_call("FollowFeed", json!({})).await,
        Code::ResourceExhausted,
        "max_subject_subscriptions",
    );
    eventually("a flood to be refused", async || {
        let flood = futures::future::join_all((0..100).map(|_| ann.try_call("ListAgents", json!({})))).await;
        flood.iter().any(|call| {
            call.as_ref().is_err_and(|status| status.message().contains("max_subject_requests_per_second"))
        })
    })
    .await;
    assert_eq!(answer(&turn(&bob, "bobs", "hi").await), "hi");
}

#[tokio::test]
async fn the_routes_count_an_end_users_turns_as_the_api_does() {
    let (cluster, backend) = start("admission.max_subject_turns = 1").await;
    let token = backend.call("CreateToken", json!({ "subject": "ann" })).await["token"].clone();
    let token = token.as_str().unwrap();
    let _held =
        client(&cluster).showing(token).open("PromptAndSubscribe", prompting("s", "hold")).await.unwrap();
    let ai_sdk = json!({ "id": "t", "messages": [{ "id": "m", "role": "user", "parts": [{ "type": "text", "text": "hi" }] }] });
    let ag_ui = json!({ "threadId": "t", "runId": "r", "messages": [{ "id": "m", "role": "user", "content": "hi" }] });

    for (path, body) in [("/v1/ai-sdk/chat", ai_sdk), ("/v1/ag-ui/default", ag_ui)] {
        let (status, text) =
            http(&cluster, "POST", path, &[("authorization", &format!("Bearer {token}"))], body).await;
        assert!(status == 429 && text.contains("max_subject_turns"), "{path}: {status} {text}");
    }
}

#[tokio::test]
async fn a_token_and_its_streams_end_with_its_time_or_with_its_key() {
    let (cluster, _) = start("").await;
    let key = Key::new(&cluster, "acme", &Scope::ALL).await;
    let backend = client(&cluster).showing(&key.secret);
    // A name that no random id can contain.
    let lasting = end_user(&cluster, &backend, json!({ "subject": "louise" })).await;
    let mut stream = lasting.open("FollowFeed", json!({})).await.unwrap();
    let brief = end_user(&cluster, &backend, json!({ "subject": "louise", "lifetime": "10s" })).await;

    let ended = brief.open("FollowFeed", json!({})).await.unwrap().until_error().await;
    assert_eq!(reason_of(&ended), Some(ErrorReason::TokenExpired));
    assert_refused(brief.try_call("ListSessions", json!({})).await, Code::Unauthenticated, "expired");
    key.revoke(&cluster).await;
    for ended in [stream.until_error().await, lasting.try_call("ListSessions", json!({})).await.unwrap_err()]
    {
        assert_eq!(reason_of(&ended), Some(ErrorReason::TokenExpired));
        assert!(ended.message().contains("revoked"), "{ended}");
    }
    assert_eq!(tables_containing(&cluster, "louise").await, [""; 0]);
}

#[tokio::test]
async fn a_token_says_that_it_ends_no_later_than_its_key() {
    let (cluster, _) = start("").await;
    let key = Key::new(&cluster, "brief", &Scope::ALL).await;
    let end = "date_trunc('second', now()) + interval '5 minutes'";
    cluster.db.execute(&format!("UPDATE api_keys SET expires_at = {end} WHERE tenant = 'brief'")).await;

    let token = client(&cluster).showing(&key.secret).call("CreateToken", json!({ "subject": "ann" })).await;

    let said = token["expireTime"].as_str().unwrap();
    assert_eq!(cluster.db.count(&format!("api_keys WHERE expires_at = '{said}'")).await, 1);
}

#[tokio::test]
async fn a_token_that_was_altered_or_asked_for_wrongly_is_refused() {
    let (cluster, backend) = start("").await;
    let parts = async |subject: &str| {
        let token = backend.call("CreateToken", json!({ "subject": subject })).await["token"].clone();
        token.as_str().unwrap().split('.').map(String::from).collect::<Vec<_>>()
    };
    let (ann, bob) = (parts("ann").await, parts("bob").await);
    for forged in
        [format!("{}.{}.{}", ann[0], bob[1], ann[2]), format!("{}.{}.", ann[0], ann[1]), "a.b.c".into()]
    {
        assert_refused(
            client(&cluster).showing(&forged).try_call("ListSessions", json!({})).await,
            Code::Unauthenticated,
            "not valid",
        );
    }
    for (request, field) in
        [(json!({}), "subject"), (json!({ "subject": "a", "lifetime": "90000s" }), "lifetime")]
    {
        assert_refused(backend.try_call("CreateToken", request).await, Code::InvalidArgument, field);
    }
}

#[tokio::test]
async fn a_key_shows_its_last_use_and_ends_at_its_time() {
    let (cluster, _) = start("").await;
    let keys = async |args: &[&str]| {
        cluster.cli(&[&["keys"], args, &["--database-url", &cluster.db.url]].concat()).await.stdout
    };
    let secret =
        keys(&["create", "--tenant", "t", "--name", "n", "--scope", "read", "--expires-in", "90d"]).await;
    let listed =
        async || serde_json::from_str::<Value>(&keys(&["list", "--tenant", "t", "--json"]).await).unwrap();
    assert!(listed().await["lastUseTime"].is_null() && listed().await["expireTime"].is_string());

    let mut stream = client(&cluster).showing(secret.trim()).open("FollowFeed", json!({})).await.unwrap();
    assert!(listed().await["lastUseTime"].is_string());
    cluster.db.execute("UPDATE api_keys SET expires_at = now() WHERE tenant = 't'").await;
    assert!(stream.until_error().await.message().contains("expired"));
}
