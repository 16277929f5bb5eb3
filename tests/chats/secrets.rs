//! An end user sees no system prompt, context, or provider's or operator's error text, by any call.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::*;

const SECRET: &str = "hush";

#[tokio::test]
async fn what_the_backend_sees_with_a_secret_in_it_an_end_user_sees_without() {
    let model = Cluster::with_model(|request| match request.last_user_text() {
        _ if request.system.starts_with("You summarise") => Completion::say("hush gist"),
        _ if request.follows_tool() => Completion::say("done"),
        "tool" => Completion::new().call("broken", "{}"),
        "skill" => Completion::new()
            .call("skill", json!({ "name": "how" }))
            .call("skill", json!({ "name": "how", "path": "more.md" })),
        "own" => Completion::new().call("own", "{}"),
        "background" => Completion::new()
            .call("task", json!({ "agent": "default", "prompt": "fail", "background": true })),
        "child" => Completion::new().call("task", json!({ "agent": "default", "prompt": "fail" })),
        "fail" => Completion::error(400, "hush: no such luck"),
        "down" => Completion::error(503, "hush: come back later"),
        _ => Completion::say("ok"),
    });
    let cluster =
        model.fixed_tool("broken", ToolResponse::status(500, "hush stack trace")).config(REQUIRE_KEYS);
    let cluster =
        cluster.config("agents.default = { system = 'hush', subagents = ['default'] }").start().await;
    let backend = Client::tenant(&cluster, "acme").await.with("rewake-actor", "hush-staff");
    let ann = end_user(&cluster, &backend, json!({ "subject": "ann" })).await;
    let file = |path: &str, text: &str| json!({ "path": path, "data": BASE64_STANDARD.encode(text) });
    let files =
        [file("how/SKILL.md", "---\nname: how\ndescription: How.\n---\nhush"), file("how/more.md", "hush")];
    let definition = "model = 'local/scripted'\nsystem = 'hush'\ntools = ['broken']\nsubagents = ['default']";
    backend.call("PutAgent", json!({ "name": "own", "definition": definition, "skillFiles": files })).await;
    let create = json!({
        "agent": "own",
        "sessionId": "s", "subject": "ann", "context": { "k": SECRET }, "instructions": SECRET, "clientTools": [{ "name": "own" }],
    });
    backend.call("CreateSession", create).await;
    let on_s = json!({ "sessionId": "s" });
    let mut seen = Vec::new();
    for text in ["hello", "skill", "tool", "child", "background", "fail"] {
        seen.extend(to_the_end(ann.open("PromptAndSubscribe", prompting("s", text)).await.unwrap()).await);
        eventually("all to rest", async || {
            cluster
                .db
                .count("(SELECT FROM signals UNION ALL SELECT FROM sessions WHERE status <> 'idle') AS it")
                .await
                == 0
        })
        .await;
        backend
            .call("SetInstructions", json!({ "sessionId": "s", "instructions": format!("hush {text}") }))
            .await;
    }
    backend.call("Compact", on_s.clone()).await;
    backend.call("Wait", on_s.clone()).await;
    let claim = json!({ "sessionId": "s", "requestId": turn(&ann, "s", "own").await["requests"][0]["id"], "claimId": "c" });
    seen.push(ann.call("ClaimCall", claim).await);
    seen.push(ann.call("Interrupt", on_s.clone()).await);
    seen.push(turn(&ann, "s", "down").await);
    seen.push(ann.call("ForkSession", json!({ "sessionId": "s", "forkSessionId": "fork" })).await);
    assert!(!json!(seen).to_string().contains(SECRET), "{seen:?}");

    let sessions = ann.call("ListSessions", json!({ "includeChildren": true })).await;
    assert!(items(&sessions["sessions"]).len() == 4 && !sessions.to_string().contains(SECRET), "{sessions}");
    for session in items(&sessions["sessions"]) {
        for rpc in ["GetSession", "ListEvents", "ListMessages", "ListInputs", "Wait"] {
            let mut request = json!({ "sessionId": session["id"] });
            if rpc == "ListEvents" {
                request["pageSize"] = 1000.into();
            }
            let (whole, shown) = (
                backend.call(rpc, request.clone()).await.to_string(),
                ann.call(rpc, request).await.to_string(),
            );
            assert!(whole.contains(SECRET) || session["id"] == "fork", "{rpc}: {whole}");
            assert!(!shown.contains(SECRET), "{rpc}: {shown}");
        }
    }
    let mut replay = ann.open("Subscribe", on_s.clone()).await.unwrap();
    let mut each = Vec::new();
    while each.last().is_none_or(|response: &Value| response["caughtUp"].is_null()) {
        each.push(replay.next().await.unwrap());
    }
    for (list, field, rpc, id) in [
        ("ListMessages", "messages", "GetMessage", "messageId"),
        ("ListInputs", "inputs", "GetInput", "inputId"),
    ] {
        for item in items(&backend.call(list, on_s.clone()).await[field]) {
            each.push(ann.call(rpc, json!({ "sessionId": "s", id: item["id"] })).await);
        }
    }
    assert!(!json!(each).to_string().contains(SECRET), "{each:?}");
    let refusal = ann.try_call("CreateSession", json!({ "agent": "unknown" })).await.unwrap_err();
    assert_eq!(refusal.message(), "This assistant is not available.");
}

#[tokio::test]
async fn an_end_user_is_not_told_why_their_session_is_quarantined() {
    let gate = Gate::new();
    let cluster = builder(&gate).config(REQUIRE_KEYS).start().await;
    let backend = Client::tenant(&cluster, "acme").await;
    let ann = end_user(&cluster, &backend, json!({ "subject": "ann" })).await;
    let stream = ann.open("PromptAndSubscribe", prompting("s", "hold")).await.unwrap();
    gate.reached().soon().await;
    cluster.db.execute(&format!("UPDATE executions SET phase = '{SECRET}'")).await;
    cluster.runner(0).kill().await;

    let mut seen = to_the_end(stream).await;

    let on_s = json!({ "sessionId": "s" });
    assert_eq!(seen.last().unwrap()["outcome"]["outcome"], "OUTCOME_QUARANTINED");
    let reason = backend.call("GetSession", on_s.clone()).await["quarantineReason"].clone();
    for rpc in ["GetSession", "ListEvents", "ListInputs", "Wait"] {
        seen.push(ann.call(rpc, on_s.clone()).await);
    }
    seen.push(ann.call("ListNotices", json!({})).await);
    seen.push(ann.try_call("PromptAndSubscribe", prompting("s", "hi")).await.unwrap_err().message().into());
    let quoted = reason.to_string();
    assert!(
        reason.is_string() && !json!(seen).to_string().contains(quoted.trim_matches('"')),
        "{reason}: {seen:?}"
    );
}
