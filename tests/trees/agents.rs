//! A tenant's own agents.

use base64::{Engine, prelude::BASE64_STANDARD};
use rewake_api::Scope;

use super::*;

fn saying(system: &str) -> String {
    format!("model = 'local/scripted'\nsystem = '{system}'")
}

async fn try_put(client: &Client, name: &str, definition: &str) -> Result<Value, tonic::Status> {
    client.try_call("PutAgent", json!({ "name": name, "definition": definition })).await
}

async fn put(client: &Client, name: &str, definition: &str) -> Value {
    try_put(client, name, definition).await.unwrap()
}

async fn create(client: &Client, session: &str, agent: &str) {
    client.call("CreateSession", json!({ "sessionId": session, "agent": agent })).await;
}

/// The tools tell the revisions apart: a changed system prompt is a message in the history.
fn with_tools(tools: &str) -> String {
    format!("model = 'local/scripted'\ntools = {tools}")
}

#[tokio::test]
async fn a_put_holds_on_every_pod_from_the_next_step_unless_a_session_is_pinned() {
    let cluster = builder(&Gate::new()).admissions(2).runners(2).start().await;
    let (here, there) = (Client::of(&cluster.admission(0)), Client::of(&cluster.admission(1)));
    put(&here, "mine", &with_tools("[]")).await;
    create(&there, "pinned", "mine@1").await;
    for round in 0..6 {
        let tool = ["effect", "pay"][round % 2];
        create(&there, &format!("s{round}"), "mine").await;

        put(&here, "mine", &with_tools(&format!("['{tool}']"))).await;

        for session in ["s0", &format!("s{round}")] {
            assert_eq!(ask(&there, session, "whoami").await, format!(" [{tool:?}]"));
        }
    }
    assert_eq!(ask(&there, "pinned", "whoami").await, " []");
}

#[tokio::test]
async fn steps_do_not_read_the_agent_again() {
    let cluster = start().await;
    let client = Client::of(&cluster.admission(0));
    put(&client, "mine", &saying("One.")).await;
    create(&client, "s", "mine").await;
    ask(&client, "s", "first").await;

    cluster.db.execute("ALTER TABLE agents RENAME TO elsewhere").await;

    assert_eq!(ask(&client, "s", "whoami").await, "One. []");
}

#[tokio::test]
async fn revisions_have_authors_and_can_be_read_restored_and_put_on_condition() {
    let cluster = builder(&Gate::new()).config(REQUIRE_KEYS).start().await;
    let key = Key::new(&cluster, "acme", &Scope::ALL).await;
    let client = Client::of(&cluster.admission(0)).showing(&key.secret).with("rewake-actor", "deploy");
    let put_on = async |expected: i64, system: &str| {
        let request = json!({ "name": "mine", "definition": saying(system), "expectedRevision": expected });
        client.try_call("PutAgent", request).await
    };

    assert_eq!(put_on(0, "One.").await.unwrap()["author"], json!({ "keyId": key.id, "actor": "deploy" }));
    refused(put_on(0, "Other.").await, ErrorReason::RevisionConflict);
    let (one, other) = tokio::join!(put_on(1, "Two."), put_on(1, "Too."));
    assert!(one.is_ok() != other.is_ok(), "{one:?} {other:?}");

    let restored = client.call("PutAgent", json!({ "name": "mine", "restoreRevision": 1 })).await;
    assert_eq!((&restored["number"], &restored["definition"]), (&json!("3"), &json!(saying("One."))));
    assert_eq!(put(&client, "mine", &saying("One.")).await["number"], "3", "a retry is harmless");
    let listed = client.call("ListAgentRevisions", json!({ "name": "mine", "pageSize": 2 })).await;
    let rest = client
        .call("ListAgentRevisions", json!({ "name": "mine", "pageToken": listed["nextPageToken"] }))
        .await;
    assert_eq!(
        (&listed["revisions"][0]["number"], &rest["revisions"][0]["number"]),
        (&json!("3"), &json!("1"))
    );
    refused(
        client.try_call("GetAgent", json!({ "name": "mine", "revision": 4 })).await,
        ErrorReason::AgentNotFound,
    );
}

#[tokio::test]
async fn a_deleted_agents_sessions_fail_clearly_until_it_is_back() {
    let cluster = start().await;
    let client = Client::of(&cluster.admission(0));
    put(&client, "mine", &saying("One.")).await;
    create(&client, "s", "mine").await;
    create(&client, "pinned", "mine@1").await;

    client.call("DeleteAgent", json!({ "name": "mine" })).await;

    for session in ["s", "pinned"] {
        assert_eq!(turn(&client, session, "hi").await["error"]["reason"], "ERROR_REASON_UNKNOWN_AGENT");
    }
    refused(client.try_call("CreateSession", json!({ "agent": "mine" })).await, ErrorReason::UnknownAgent);
    assert!(!client.call("ListAgents", json!({})).await.to_string().contains("mine"));
    client.call("PutAgent", json!({ "name": "mine", "restoreRevision": 1 })).await;
    assert_eq!(ask(&client, "pinned", "whoami").await, "One. []");
}

#[tokio::test]
async fn no_tenant_sees_anothers() {
    let cluster = builder(&Gate::new()).config(REQUIRE_KEYS).start().await;
    let (one, other) = (Client::tenant(&cluster, "one").await, Client::tenant(&cluster, "other").await);
    put(&one, "mine", &saying("One.")).await;

    assert!(!other.call("ListAgents", json!({})).await.to_string().contains("mine"));
    for rpc in ["GetAgent", "ListAgentRevisions", "DeleteAgent"] {
        refused(other.try_call(rpc, json!({ "name": "mine" })).await, ErrorReason::AgentNotFound);
    }
    for agent in ["mine", "mine@1"] {
        refused(other.try_call("CreateSession", json!({ "agent": agent })).await, ErrorReason::UnknownAgent);
    }
    refused(
        try_put(&other, "boss", "model = 'local/scripted'\nsubagents = ['mine']").await,
        ErrorReason::UnknownAgent,
    );
    put(&other, "mine", &saying("Other.")).await;
    for (client, expected) in [(&one, "One. []"), (&other, "Other. []")] {
        create(client, "s", "mine").await;
        assert_eq!(ask(client, "s", "whoami").await, expected);
    }
}

#[tokio::test]
async fn it_names_only_what_the_operator_allows() {
    let limits = r#"
        tenants."*" = { models = ["local/scr*"], tools = ["effect"], pools = ["own-*"], subagents = [] }
        tenants.gold = { tools = ["*"], subagents = ["helper"] }"#;
    let cluster = builder(&Gate::new()).config(REQUIRE_KEYS).config(limits).start().await;
    let (plain, gold) = (Client::tenant(&cluster, "plain").await, Client::tenant(&cluster, "gold").await);
    let with = |line: &str| format!("model = 'local/scripted'\n{line}");

    for (definition, cause) in [
        ("model = 'local/large'".into(), "local/large"),
        (with("fallback_models = ['local/large']"), "fallback_models"),
        (with("tools = ['pay']"), "tools"),
        (with("mcp = ['files']"), "mcp"),
        (with("pools = ['box']"), "pools"),
        (with("subagents = ['helper']"), "subagents"),
        (with("max_step = 3"), "max_steps"),
        (with("max_depth = 4"), "at most the operator's 3"),
        (with("max_children = 17"), "max_children"),
        ("model = ".into(), "mine:1: invalid TOML"),
    ] {
        let message = refused(try_put(&plain, "mine", &definition).await, ErrorReason::InvalidArgument);
        assert!(message.contains(cause), "{definition}: {message}");
    }
    refused(try_put(&plain, "helper", &saying("Mine.")).await, ErrorReason::InvalidArgument);
    let model = json!({ "model": { "provider": "local", "model": "large" } });
    assert!(plain.try_call("CreateSession", model).await.unwrap_err().message().contains("does not let"));
    put(&plain, "mine", &with("tools = ['effect']\npools = ['own-box']")).await;
    put(&gold, "mine", &with("tools = ['pay']\nsubagents = ['helper']")).await;
}

#[tokio::test]
async fn a_permission_can_be_made_stricter_and_never_looser() {
    let cluster = start().await;
    let client = Client::of(&cluster.admission(0));
    let with = |rules: &str| format!("{}\npermissions = {rules}", with_tools("['pay', 'effect']"));
    let message =
        refused(try_put(&client, "mine", &with("{ pay = 'allow' }")).await, ErrorReason::InvalidArgument);
    assert!(message.contains("no looser"), "{message}");

    put(&client, "mine", &with("{ '*' = 'allow', effect = 'ask' }")).await;

    create(&client, "s", "mine").await;
    let end = turn(&client, "s", &calls([json!(["pay", {}]), json!(["effect", {}])])).await;
    assert_eq!((end["requests"].as_array().unwrap().len(), cluster.tools.calls().count()), (2, 0));
}

#[tokio::test]
async fn its_text_stays_text_and_its_skills_are_the_uploaded_ones() {
    let cluster = builder(&Gate::new()).env("OPERATOR_SECRET", "hush").start().await;
    let client = Client::of(&cluster.admission(0));
    let skill = "---\nname: refunds\ndescription: For refunds.\n---\nBe generous.\n";
    let file = |path: &str| json!([{ "path": path, "data": BASE64_STANDARD.encode(skill) }]);
    let definition = saying("${OPERATOR_SECRET} $OPERATOR_SECRET") + "\nskills = ['/etc']";
    let request = |path| json!({ "name": "mine", "definition": definition, "skillFiles": file(path) });
    refused(client.try_call("PutAgent", request("../SKILL.md")).await, ErrorReason::InvalidArgument);

    client.call("PutAgent", request("refunds/SKILL.md")).await;

    create(&client, "s", "mine").await;
    let told = ask(&client, "s", "whoami").await;
    assert!(
        told.starts_with("${OPERATOR_SECRET} $OPERATOR_SECRET") && told.contains("For refunds."),
        "{told}"
    );
    ask(&client, "s", &calls([json!(["skill", { "name": "refunds" }])])).await;
    assert!(cluster.model.requests().all().pop().unwrap().tool_results()[0].contains("Be generous."));
}

#[tokio::test]
async fn own_agents_give_tasks_to_each_other() {
    let cluster = start().await;
    let client = Client::of(&cluster.admission(0));
    put(&client, "clerk", &saying("Clerk.")).await;
    put(&client, "boss", "model = 'local/scripted'\nsubagents = ['clerk']").await;
    create(&client, "s", "boss").await;
    let prompt = calls([task_with("whoami", "agent", "clerk")]);

    assert_eq!(ask(&client, "s", &prompt).await, "Clerk. []");

    client.call("DeleteAgent", json!({ "name": "clerk" })).await;
    assert_eq!(ask(&client, "s", "whoami").await, " []");
}

#[tokio::test]
async fn a_model_that_the_operator_forbids_later_binds_the_sessions_that_chose_it() {
    let cluster = start().await;
    let client = Client::of(&cluster.admission(0));
    client
        .call(
            "CreateSession",
            json!({ "sessionId": "s", "model": { "provider": "local", "model": "large" } }),
        )
        .await;

    cluster.configure("tenants.default.models = ['local/scripted']");
    cluster.runner(0).kill().await;
    cluster.restart(&cluster.runner(0)).await;

    assert_eq!(turn(&client, "s", "hi").await["error"]["reason"], "ERROR_REASON_UNKNOWN_MODEL");
}
