//! `rewake tokens`, and the commands with a token in place of a key.

use super::{credentials::new_key, *};

const CONFIG: &str = "auth.required = true
                      agents.poet = { model = 'local/verse', tools = ['question'] }";

async fn start() -> (Cluster, String) {
    let model = |request: &ModelRequest| match request.last_user_text() {
        "ask" => Completion::new().call("question", json!({ "question": "Why?" })),
        _ => Completion::say(&request.model),
    };
    let cluster = Cluster::with_model(model).config(CONFIG).start().await;
    let key = new_key(&cluster.db, "acme", &["--scope", "read", "prompt", "manage"]).await;
    (cluster, key)
}

fn spawn_with(cluster: &Cluster, key: &str, line: &str) -> Process {
    Process::spawn("cli", cluster.command(&line.split(' ').collect::<Vec<_>>()).env("REWAKE_API_KEY", key))
}

async fn with(cluster: &Cluster, key: &str, line: &str) -> Output {
    spawn_with(cluster, key, line).output().await
}

async fn token(cluster: &Cluster, key: &str, flags: &str) -> String {
    let output = with(cluster, key, &format!("tokens create {flags}")).await;
    assert_eq!((lines(&output).len(), output.stderr.as_str()), (1, ""));
    output.stdout
}

#[tokio::test]
async fn a_token_works_as_a_key_for_its_subject_alone() {
    let (cluster, key) = start().await;
    let ada = token(&cluster, &key, "--subject ada").await;
    let bob = token(&cluster, &key, "--subject bob --agent poet --session b").await;
    assert_prints(&with(&cluster, &ada, "prompt --session a hi").await, "scripted");
    assert_prints(&with(&cluster, &ada, "regenerate a").await, "scripted");
    assert_prints(&with(&cluster, &bob, "prompt --session b hi").await, "verse");
    let listed = json_lines(&with(&cluster, &ada, "sessions --json").await.stdout);
    assert_eq!((listed.len(), &listed[0]["subject"]), (1, &json!("ada")));
    assert_fails(&with(&cluster, &ada, "transcript b").await, "SESSION_NOT_FOUND");
    assert_fails(&with(&cluster, &ada, "tokens create --subject bob").await, "PERMISSION_DENIED");
    assert_fails(&with(&cluster, &bob, "set b --agent default").await, "PERMISSION_DENIED");
    assert_eq!(with(&cluster, &bob, "prompt --session c hi").await.status.code(), Some(1));

    spawn_with(&cluster, &bob, "prompt --session b ask").logged("rewake answer").await;
    for (subject, count) in [("ada", 0), ("bob", 1)] {
        let requests = with(&cluster, &key, &format!("requests --subject {subject} --json")).await;
        assert_eq!(lines(&requests).len(), count, "{subject}");
    }
}

#[tokio::test]
async fn a_token_ends_after_its_lifetime_and_its_stream_with_it() {
    let (cluster, key) = start().await;
    lines(&with(&cluster, &key, "prompt --session a --subject ada hi").await);
    let brief = json_lines(&token(&cluster, &key, "--subject ada --lifetime 1s --json").await).remove(0);
    assert!(brief["expireTime"].is_string(), "{brief}");
    let following = with(&cluster, brief["token"].as_str().unwrap(), "events a --follow").await;
    assert_fails(&following, "TOKEN_EXPIRED");
    assert_fails(&with(&cluster, &key, "tokens create --subject ada --lifetime 2d").await, "lifetime");
    assert_exits(&with(&cluster, &key, "tokens create --subject a --lifetime x").await, USAGE, "--lifetime");
}
