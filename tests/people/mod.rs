//! Calls that wait for a person or a client: approvals, questions, client-side tools and parking.

mod approvals;
mod client_tools;
mod crashes;
mod inbox;
mod questions;
mod stopping;
mod timeouts;

use tonic::{Code, Response, Status};
use v1::{RequestKind, RequestState};

use crate::{
    admission::support::refused,
    harness::{replies::*, *},
};

/// The model calls each tool that a prompt names after "use", and then says what they returned.
///
/// `free` and `slow` are allowed, and `slow` answers once the gate opens. `refund` and `mail` ask, and an approval
/// of `mail` may cover the session.
fn builder(gate: &Gate) -> Builder {
    let model = Cluster::with_model(|request| match request.last_user_text().strip_prefix("use ") {
        _ if request.follows_tool() => Completion::say(request.tool_results().join(", ")),
        Some(tools) => tools
            .split(' ')
            .zip(0..)
            .fold(Completion::new(), |reply, (tool, n)| reply.call(tool, arguments(tool, n))),
        None => Completion::say(format!("re: {}", request.last_user_text())),
    });
    let named = |call: &ToolRequest| ToolResponse::ok(format!("{} {}", call.tool, call.arguments()["n"]));
    let tools = model.tool("free", named).tool("refund", named).tool("mail", named);
    tools.fixed_tool("slow", ToolResponse::ok("slow").wait(gate)).config(
        r#"
        agents.default.tools = ["free", "slow", "refund", "mail", "question"]
        tools.refund.permission = "ask"
        tools.mail = { permission = "ask", allow_always = true }
        "#,
    )
}

fn arguments(tool: &str, n: usize) -> serde_json::Value {
    if tool == "question" { json!({ "question": "Which?" }) } else { json!({ "n": n }) }
}

async fn start() -> (Cluster, Session) {
    start_with(builder(&Gate::new())).await
}

/// The session has the client-side tool `screen`.
async fn start_with(builder: Builder) -> (Cluster, Session) {
    let cluster = builder.start().await;
    let session = cluster.session("s").await;
    declare(&session, vec![client_tool("screen", "")]).await.unwrap();
    (cluster, session)
}

fn client_tool(name: &str, input_schema: &str) -> v1::ClientTool {
    v1::ClientTool {
        name: name.into(),
        description: "Runs on the client.".into(),
        input_schema: input_schema.into(),
    }
}

async fn declare(
    session: &Session,
    client_tools: Vec<v1::ClientTool>,
) -> Result<Response<v1::Session>, Status> {
    let request = v1::SetClientToolsRequest { session_id: session.id.clone(), client_tools };
    session.client().set_client_tools(request).soon().await
}

/// Prompts and waits until the session parks. Returns the input's id and the open requests.
async fn park<const N: usize>(session: &Session, text: &str) -> (String, [v1::Request; N]) {
    let input = session.prompt(text).await;
    (input, session.parked().await.try_into().unwrap())
}

async fn try_reply(
    session: &Session,
    request: &v1::Request,
    reply: v1::Reply,
) -> Result<v1::Request, Status> {
    session.finish(&request.id, "", reply).await
}

async fn states(session: &Session) -> Vec<RequestState> {
    session.requests().await.iter().map(v1::Request::state).collect()
}

/// The tools that were called, in order.
fn sent(cluster: &Cluster) -> Vec<String> {
    cluster.tools.calls().all().iter().map(|call| call.tool.clone()).collect()
}

async fn assert_never_continued(session: &Session) {
    assert_eq!(events_of!(session.events().await, Recovered), []);
    assert!(!session.texts().await.contains(&"continue".into()));
}

async fn assert_holds_nothing(cluster: &Cluster) {
    assert_eq!((cluster.db.count("executions").await, cluster.db.count("wakes").await), (0, 0));
    assert_eq!(cluster.recover().await, v1::RecoverResponse::default());
}
