//! A model that makes the call that its prompt names.

use std::sync::Arc;

use serde_json::Value;

use crate::harness::*;

pub const SECRET: &str = "made-up-secret-0123456789";
pub const SUBJECT: &str = "user-42";
pub const TRACE_ID: &str = "0af7651916cd43dd8448eb211c80319c";
pub const VERBOSE_LOG: &str = "debug,h2=info,sqlx=info,rmcp=trace,rewake=trace";

/// The prompt "call NAME ARGUMENTS" gets that call, and all else gets "done".
pub fn obedient() -> Builder {
    Cluster::with_model(|request| {
        let order = request.last_user_text().strip_prefix("call ").and_then(|order| order.split_once(' '));
        match order {
            Some((name, arguments)) if !request.follows_tool() => Completion::new().call(name, arguments),
            _ => Completion::say("done"),
        }
    })
}

/// Runs a turn with one call, in the trace `TRACE_ID`.
pub async fn call(session: &Session, name: &str, arguments: Value) -> v1::ToolCall {
    let mut request = tonic::Request::new(session.request(&format!("call {name} {arguments}")));
    request
        .metadata_mut()
        .insert("traceparent", format!("00-{TRACE_ID}-b7ad6b7169203331-01").parse().unwrap());
    let input = session.client().prompt(request).soon().await.unwrap().into_inner().input_id;
    assert_eq!(session.answer(&input).await, "done");
    session.calls().await.pop().unwrap()
}

pub async fn output(session: &Session, name: &str, arguments: Value) -> String {
    let call = call(session, name, arguments).await;
    assert_eq!(call.outcome().error, None);
    call.outcome().output.clone()
}

/// The reason, and whether the outcome is unknown.
pub fn failed(call: &v1::ToolCall) -> (ErrorReason, bool) {
    (call.error().reason(), call.outcome().outcome_unknown)
}

pub fn last_request(cluster: &Cluster) -> Arc<ModelRequest> {
    cluster.model.requests().all().pop().unwrap()
}

/// Runs a turn, and returns the names of the tools that the model was offered.
pub async fn offered(cluster: &Cluster, session: &Session) -> Vec<String> {
    session.ask("hello").await;
    last_request(cluster).tool_names().into_iter().map(String::from).collect()
}

pub fn context() -> Value {
    json!({ "plan": "gold\r\nx-extra: é 100%" })
}

pub async fn session_with_context(cluster: &Cluster) -> Session {
    let session = Session::at(&cluster.admission(0), "s");
    let request = v1::CreateSessionRequest {
        session_id: session.id.clone(),
        subject: SUBJECT.into(),
        context: serde_json::from_value(context()).unwrap(),
        ..Default::default()
    };
    session.client().create_session(request).soon().await.unwrap();
    session
}

pub fn sent_to_model(cluster: &Cluster) -> String {
    cluster
        .model
        .requests()
        .all()
        .iter()
        .map(|request| format!("{:?}{}", request.headers, request.json))
        .collect()
}

/// Not even its start may be in an event, a model request or the runner's log.
pub async fn assert_secret_kept(cluster: &Cluster, session: &Session) {
    let events = format!("{:?}", session.events().await);
    for text in [events, sent_to_model(cluster), cluster.runner(0).log()] {
        assert!(!text.contains(&SECRET[..7]), "{text}");
    }
}
