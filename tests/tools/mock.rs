//! An MCP server on streamable HTTP, which misbehaves on request. It lists two tools a page.

use std::{
    future::pending,
    io,
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    Json, Router,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use serde_json::Value;
use tokio::{net::TcpListener, task::JoinSet};

use crate::harness::*;

const PAGE: usize = 2;

pub struct Mock {
    url: String,
    state: Arc<Mutex<Behaviour>>,
    _serving: JoinSet<io::Result<()>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Health {
    #[default]
    Up,
    /// Answers 400, and repeats the request's headers.
    Down,
    Hung,
    EndlessList,
}

#[derive(Default)]
pub struct Behaviour {
    pub health: Health,
    pub tools: Vec<Value>,
    /// A change makes it forget its sessions, as a restart does.
    pub generation: u32,
    received: Vec<Value>,
}

pub fn tool(name: &str) -> Value {
    json!({ "name": name, "inputSchema": { "type": "object" }, "annotations": { "idempotentHint": true } })
}

impl Mock {
    pub async fn start(tools: &[&str]) -> Self {
        let tools = tools.iter().map(|name| tool(name)).collect();
        let state = Arc::new(Mutex::new(Behaviour { tools, ..Default::default() }));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let router = Router::new().route("/mcp", post(answer)).with_state(state.clone());
        let mut serving = JoinSet::new();
        serving.spawn(axum::serve(listener, router).into_future());
        Self { url, state, _serving: serving }
    }

    /// Makes it the default agent's server `m`, with these keys besides.
    pub fn config(&self, keys: &str) -> String {
        format!("agents.default.mcp = ['m']\n[mcp.m]\nurl = '{}'\npermission = 'allow'\n{keys}", self.url)
    }

    pub fn set(&self) -> MutexGuard<'_, Behaviour> {
        self.state.lock().unwrap()
    }

    pub fn received(&self, method: &str) -> Vec<Value> {
        self.set().received.iter().filter(|message| message["method"] == method).cloned().collect()
    }

    pub async fn nth(&self, method: &str, index: usize) -> Value {
        eventually(method, async || self.received(method).len() > index).await;
        self.received(method).remove(index)
    }

    /// The id of the first call that is cancelled. A slow probe before a call has its own requests cancelled too.
    pub async fn cancelled_call(&self) -> Value {
        let find = || {
            let (notices, calls) = (self.received("notifications/cancelled"), self.received("tools/call"));
            let mut ids = notices.into_iter().map(|notice| notice["params"]["requestId"].clone());
            ids.find(|id| calls.iter().any(|call| call["id"] == *id))
        };
        eventually("a call to be cancelled", async || find().is_some()).await;
        find().unwrap()
    }
}

async fn answer(
    State(state): State<Arc<Mutex<Behaviour>>>,
    headers: HeaderMap,
    Json(message): Json<Value>,
) -> Response {
    let (health, tools, session) = {
        let mut state = state.lock().unwrap();
        state.received.push(message.clone());
        (state.health, state.tools.clone(), state.generation.to_string())
    };
    let params = &message["params"];
    let result = match (health, message["method"].as_str().unwrap_or_default()) {
        (Health::Down, _) => return (StatusCode::BAD_REQUEST, format!("{headers:?}")).into_response(),
        (Health::Hung, _) => pending().await,
        (_, "initialize") => json!({
            "protocolVersion": params["protocolVersion"],
            "capabilities": { "tools": {} },
            "serverInfo": { "name": "mock", "version": "1" },
        }),
        _ if headers["mcp-session-id"] != session => return StatusCode::NOT_FOUND.into_response(),
        (_, "ping") => json!({}),
        (Health::EndlessList, "tools/list") => json!({ "tools": [], "nextCursor": "0" }),
        (_, "tools/list") => {
            let start = params["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
            let end = tools.len().min(start + PAGE);
            json!({ "tools": tools[start..end], "nextCursor": (end < tools.len()).then(|| end.to_string()) })
        }
        (_, "tools/call") => match params["name"].as_str().unwrap() {
            "hang" => pending().await,
            "vanish" => return StatusCode::NOT_FOUND.into_response(),
            "cut" => return ([("content-type", "text/event-stream")], ": working\n\n").into_response(),
            "break" => {
                let body =
                    Body::from_stream(futures::stream::iter([Ok("{"), Err(io::Error::other("broken"))]));
                return ([("content-type", "application/json")], body).into_response();
            }
            "refuse" => {
                let error = json!({ "code": -32602, "message": "no such order" });
                return Json(json!({ "jsonrpc": "2.0", "id": message["id"], "error": error }))
                    .into_response();
            }
            "return" => params["arguments"].clone(),
            "headers" => text(&format!("{headers:?}")),
            "large" => text(&"x".repeat(5_000_000)),
            name => text(name),
        },
        _ => return StatusCode::ACCEPTED.into_response(),
    };
    let body = json!({ "jsonrpc": "2.0", "id": message["id"], "result": result });
    ([("mcp-session-id", session)], Json(body)).into_response()
}

fn text(text: &str) -> Value {
    json!({ "content": [{ "type": "text", "text": text }] })
}
