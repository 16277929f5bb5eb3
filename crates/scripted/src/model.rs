//! The model server.

use std::{io, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode, header::CONTENT_TYPE},
    response::{AppendHeaders, IntoResponse, Response},
    routing::post,
};
use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, stream};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::mpsc, time::sleep};
use tokio_stream::wrappers::ReceiverStream;

use crate::{
    Finish, Hangup, Ledger, ModelRequest, Reply, Usage,
    chat::Chat,
    history,
    reply::{Content, Step},
    server::Server,
};

/// Long enough for what came before to leave in a packet of its own.
const FLUSH_PAUSE: Duration = Duration::from_millis(5);

/// A provider's wire format. A value encodes one reply.
pub(crate) trait Format: Default + Send + 'static {
    const PATH: &str;

    fn parse(json: Value) -> Result<ModelRequest, String>;
    fn error(message: &str) -> Value;
    fn content(&mut self, content: Content) -> String;
    fn end(self, finish: Finish, usage: Option<Usage>) -> String;
}

/// A model server that replies as its script says, and answers 400 to what a real provider would refuse.
pub struct ScriptedModel {
    server: Server,
    shared: Arc<Shared>,
}

struct Shared {
    script: Box<dyn Fn(&ModelRequest) -> Reply + Send + Sync>,
    requests: Ledger<ModelRequest>,
    violations: Mutex<Vec<String>>,
}

impl ScriptedModel {
    pub async fn start(script: impl Fn(&ModelRequest) -> Reply + Send + Sync + 'static) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            script: Box::new(script),
            requests: Ledger::default(),
            violations: Mutex::default(),
        });
        let router = Router::new().route(Chat::PATH, post(answer::<Chat>)).with_state(shared.clone());
        Ok(Self { server: Server::start(router).await?, shared })
    }

    /// The provider's `base_url` for the configuration.
    pub fn base_url(&self) -> String {
        format!("http://{}/v1", self.server.address)
    }

    /// The valid requests.
    pub fn requests(&self) -> &Ledger<ModelRequest> {
        &self.shared.requests
    }

    /// Why each invalid request was refused.
    pub fn violations(&self) -> Vec<String> {
        self.shared.violations.lock().clone()
    }
}

async fn answer<F: Format>(State(shared): State<Arc<Shared>>, headers: HeaderMap, body: Bytes) -> Response {
    let request = match validate::<F>(&body) {
        Ok(request) => shared.requests.record(|index| ModelRequest { index, headers, ..request }),
        Err(violation) => {
            let body = Json(F::error(&violation));
            shared.violations.lock().push(violation);
            return (StatusCode::BAD_REQUEST, body).into_response();
        }
    };
    let mut reply = (shared.script)(&request);
    let headers = AppendHeaders(std::mem::take(&mut reply.headers));
    if let Some((status, message)) = reply.error {
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        return (status, headers, Json(F::error(&message))).into_response();
    }
    let body = Body::from_stream(writes::<F>(reply, request.hangup.clone()));
    ([(CONTENT_TYPE, "text/event-stream")], headers, body).into_response()
}

fn validate<F: Format>(body: &[u8]) -> Result<ModelRequest, String> {
    let json = serde_json::from_slice(body).map_err(|error| format!("the body is not JSON: {error}"))?;
    let request = F::parse(json)?;
    history::check(&request.turns)?;
    Ok(request)
}

/// The stream itself drives the reply, so the reply ends with its connection.
fn writes<F: Format>(reply: Reply, hangup: Hangup) -> impl Stream<Item = io::Result<Bytes>> {
    let (wire, written) = mpsc::channel(1);
    let player = async move { hangup.observe(play::<F>(reply, wire)).await };
    stream::select(ReceiverStream::new(written), player.into_stream().filter_map(|_| async { None }))
}

type Wire = mpsc::Sender<io::Result<Bytes>>;

async fn play<F: Format>(reply: Reply, wire: Wire) -> Result<(), mpsc::error::SendError<io::Result<Bytes>>> {
    let mut format = F::default();
    let finish = reply.finish_reason();
    for step in reply.steps {
        match step {
            Step::Content(content) => wire.send(Ok(format.content(content).into())).await?,
            Step::SplitText(text) => {
                let frame = format.content(Content::Text(text));
                // A byte from 0xC0 up is the first of a multi-byte character.
                for piece in frame.as_bytes().split_inclusive(|byte| *byte >= 0xC0) {
                    wire.send(Ok(Bytes::copy_from_slice(piece))).await?;
                    sleep(FLUSH_PAUSE).await;
                }
            }
            Step::Raw(bytes) => {
                wire.send(Ok(bytes)).await?;
                sleep(FLUSH_PAUSE).await;
            }
            Step::Wait(gate) => gate.pass().await,
            Step::Pause(duration) => sleep(duration).await,
            Step::BreakOff => {
                sleep(FLUSH_PAUSE).await;
                return wire.send(Err(io::Error::other("the script breaks off"))).await;
            }
        }
    }
    wire.send(Ok(format.end(finish, reply.usage).into())).await
}
