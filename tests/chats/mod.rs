//! What a chat needs with no backend: one call to an outcome, titles, edits and end users' tokens.

mod edits;
mod issuers;
mod outcomes;
mod overview;
mod secrets;
mod sidebar;
mod tokens;
mod walk;

use rewake_api::Scope;
use serde_json::Value;
use tonic::Code;

use crate::{
    cluster::client::{Client, Key, REQUIRE_KEYS, Responses, assert_refused},
    harness::*,
};

/// The model calls the tool that a prompt names: `refund` needs staff's approval, and `book` the end user's. `hold` waits
/// at the gate, and `down` meets an outage. Otherwise it says all that it was told.
fn builder(gate: &Gate) -> Builder {
    let gate = gate.clone();
    let model = Cluster::with_model(move |request| match request.last_user_text() {
        _ if request.system.starts_with("You summarise") => Completion::say("gist"),
        _ if request.follows_tool() => Completion::say("done"),
        tool @ ("refund" | "book") => Completion::new().call(tool, "{}"),
        "hold" => Completion::say("so far").wait(&gate),
        "down" => Completion::error(503, "come back later"),
        _ => Completion::say(request.user_texts().join("+")),
    });
    model
        .fixed_tool("refund", ToolResponse::ok("refunded"))
        .fixed_tool("book", ToolResponse::ok("booked"))
        .config(
            r#"
        tools.refund.permission = "ask"
        tools.book.permission = "ask"
        agents.default.end_user_approves = ["bo*"]
        agents.internal.model = "local/scripted"
        "#,
        )
}

fn client(cluster: &Cluster) -> Client {
    Client::of(&cluster.admission(0))
}

/// A client with a token that `backend` has made with these fields.
async fn end_user(cluster: &Cluster, backend: &Client, fields: Value) -> Client {
    client(cluster).showing(backend.call("CreateToken", fields).await["token"].as_str().unwrap())
}

fn items(list: &Value) -> Vec<Value> {
    list.as_array().cloned().unwrap_or_default()
}

fn session_ids(page: &Value) -> Vec<Value> {
    items(&page["sessions"]).iter().map(|session| session["id"].clone()).collect()
}

/// The ids on each page of a list of sessions.
async fn pages(client: &Client, filter: Value) -> Vec<Vec<Value>> {
    client.pages("ListSessions", filter).await.iter().map(session_ids).collect()
}

fn prompting(session: &str, text: &str) -> Value {
    json!({ "create": {}, "prompt": { "sessionId": session, "prompt": { "text": text } }, "untilOutcome": true, "deltas": true })
}

async fn to_the_end(mut stream: Responses) -> Vec<Value> {
    let mut all = Vec::new();
    loop {
        match stream.next().await.unwrap() {
            Value::Null => return all,
            response => all.push(response),
        }
    }
}

/// The last message of a stream that ends by itself.
async fn outcome(client: &Client, rpc: &str, request: Value) -> Value {
    to_the_end(client.open(rpc, request).await.unwrap()).await.pop().unwrap()["outcome"].clone()
}

async fn turn(client: &Client, session: &str, text: &str) -> Value {
    outcome(client, "PromptAndSubscribe", prompting(session, text)).await
}

fn answer(outcome: &Value) -> &str {
    outcome["message"]["assistant"]["parts"][0]["text"].as_str().unwrap_or_else(|| panic!("{outcome}"))
}

/// The status and the body of a plain HTTP request to Admission.
async fn http(
    cluster: &Cluster,
    method: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: Value,
) -> (u16, String) {
    rewake_api::install_tls_provider();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let request = client.request(method.parse().unwrap(), format!("{}{path}", cluster.admission(0).url()));
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let request = if method == "POST" {
        request.header("content-type", "application/json").body(body.to_string())
    } else {
        request
    };
    let response = request.send().soon().await.unwrap();
    (response.status().as_u16(), response.text().soon().await.unwrap())
}
