//! The tool server.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    routing::post,
};
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::Value;

use crate::{Gate, Hangup, Ledger, server::Server};

type Tool = Arc<dyn Fn(&ToolRequest) -> ToolResponse + Send + Sync>;

/// Serves each tool at `/NAME`, and records every call as it arrives.
pub struct ToolServer {
    server: Server,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    tools: Mutex<HashMap<String, Tool>>,
    calls: Ledger<ToolRequest>,
}

/// One call to a tool.
#[derive(Clone, Debug)]
pub struct ToolRequest {
    /// How many calls, to any tool, came before this one.
    pub index: usize,
    pub tool: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub hangup: Hangup,
}

/// What a tool answers, and when.
#[derive(Clone, Debug)]
pub struct ToolResponse {
    status: StatusCode,
    body: Bytes,
    gate: Option<Gate>,
    pause: Option<Duration>,
}

impl ToolServer {
    /// Starts with no tools.
    pub async fn start() -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let router = Router::new().route("/{tool}", post(answer)).with_state(shared.clone());
        Ok(Self { server: Server::start(router).await?, shared })
    }

    /// Adds a tool, or replaces the one with that name.
    pub fn serve(&self, name: &str, tool: impl Fn(&ToolRequest) -> ToolResponse + Send + Sync + 'static) {
        self.shared.tools.lock().insert(name.to_owned(), Arc::new(tool));
    }

    /// The tool's `url` for the configuration.
    pub fn url(&self, name: &str) -> String {
        format!("http://{}/{name}", self.server.address)
    }

    /// The calls to all tools.
    pub fn calls(&self) -> &Ledger<ToolRequest> {
        &self.shared.calls
    }

    pub fn calls_to(&self, name: &str) -> Vec<Arc<ToolRequest>> {
        self.calls().all().into_iter().filter(|call| call.tool == name).collect()
    }
}

impl ToolRequest {
    /// The body as JSON, or null if it is not JSON.
    pub fn arguments(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

impl ToolResponse {
    pub fn ok(body: impl Into<Bytes>) -> Self {
        Self::status(200, body)
    }

    pub fn status(status: u16, body: impl Into<Bytes>) -> Self {
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self { status, body: body.into(), gate: None, pause: None }
    }

    /// Answers only once the gate is open.
    pub fn wait(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }

    /// Answers only after this long.
    pub fn pause(self, duration: Duration) -> Self {
        Self { pause: Some(duration), ..self }
    }

    async fn play(self) -> (StatusCode, Bytes) {
        if let Some(gate) = self.gate {
            gate.pass().await;
        }
        if let Some(duration) = self.pause {
            tokio::time::sleep(duration).await;
        }
        (self.status, self.body)
    }
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    Path(tool): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, Bytes) {
    let script = shared.tools.lock().get(&tool).cloned();
    let call =
        shared.calls.record(|index| ToolRequest { index, tool, headers, body, hangup: Hangup::default() });
    let completion = script.map_or_else(|| ToolResponse::status(404, "no such tool"), |script| script(&call));
    call.hangup.observe(completion.play()).await
}
