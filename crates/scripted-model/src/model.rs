//! The model server.

use std::{
    hash::{BuildHasher, RandomState},
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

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
    Completion, Ledger, ModelRequest,
    anthropic::Anthropic,
    chat::Chat,
    completion::{Content, Step},
    fields::string,
    format::Format,
    history,
    responses::Responses,
    server::Server,
};

/// Long enough for what came before to leave in a packet of its own.
const FLUSH_PAUSE: Duration = Duration::from_millis(5);
const KEEP_ALIVE_PAUSE: Duration = Duration::from_millis(20);

/// A model server that completions as its script says, and answers 400 to what a real provider would refuse.
///
/// It speaks OpenAI-compatible chat, Anthropic Messages and OpenAI Responses, all under one base URL.
pub struct ScriptedModel {
    server: Server,
    shared: Arc<Shared>,
}

struct Shared {
    script: Box<dyn Fn(&ModelRequest) -> Completion + Send + Sync>,
    requests: Ledger<ModelRequest>,
    violations: Mutex<Vec<String>>,
    signer: Signer,
    is_frugal: AtomicBool,
}

/// Makes signatures that hold for one server, format, model and text.
#[derive(Default)]
pub(crate) struct Signer(RandomState);

impl Signer {
    pub fn sign(&self, path: &str, model: &str, text: &str) -> String {
        format!("sig+{:016x}/==", self.0.hash_one((path, model, text)))
    }
}

impl ScriptedModel {
    pub async fn start(
        script: impl Fn(&ModelRequest) -> Completion + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            script: Box::new(script),
            requests: Ledger::default(),
            violations: Mutex::default(),
            signer: Signer::default(),
            is_frugal: AtomicBool::new(false),
        });
        let router = Router::new()
            .route(Chat::PATH, post(answer::<Chat>))
            .route(Anthropic::PATH, post(answer::<Anthropic>))
            .route(Responses::PATH, post(answer::<Responses>))
            .with_state(shared.clone());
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

    /// From now on, requests are kept without their headers, their JSON and their tools' definitions.
    pub fn save_memory(&self) {
        self.shared.is_frugal.store(true, Relaxed);
    }

    /// Why each invalid request was refused.
    pub fn violations(&self) -> Vec<String> {
        self.shared.violations.lock().clone()
    }
}

async fn answer<F: Format>(State(shared): State<Arc<Shared>>, headers: HeaderMap, body: Bytes) -> Response {
    let request = match validate::<F>(&body, &headers, &shared.signer) {
        Ok(mut request) if shared.is_frugal.load(Relaxed) => {
            for tool in &mut request.tools {
                (tool.description, tool.input_schema) = Default::default();
            }
            shared.requests.record(|index| ModelRequest { index, json: Value::Null, ..request })
        }
        Ok(request) => shared.requests.record(|index| ModelRequest { index, headers, ..request }),
        Err(violation) => {
            let body = Json(F::error(400, &violation));
            shared.violations.lock().push(violation);
            return (StatusCode::BAD_REQUEST, body).into_response();
        }
    };
    let mut completion = (shared.script)(&request);
    let headers = AppendHeaders(std::mem::take(&mut completion.headers));
    if let Some((status, message)) = completion.error {
        let body = Json(F::error(status, &message));
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        return (status, headers, body).into_response();
    }
    let body = Body::from_stream(writes::<F>(completion, request, shared));
    ([(CONTENT_TYPE, "text/event-stream")], headers, body).into_response()
}

pub(crate) fn validate<F: Format>(
    body: &[u8],
    headers: &HeaderMap,
    signer: &Signer,
) -> Result<ModelRequest, String> {
    let json: Value =
        serde_json::from_slice(body).map_err(|error| format!("the body is not JSON: {error}"))?;
    if json["stream"] != true {
        return Err("the scripted model only streams".into());
    }
    let (model, mut request) = (string(&json, "model")?, F::parse(&json, headers)?);
    if request.tools.is_empty() && !json["tool_choice"].is_null() {
        return Err("`tool_choice` needs `tools`".into());
    }
    history::check(&request.turns)?;
    if !F::JOINS_MESSAGES {
        request.turns = history::alternating(request.turns)?;
    }
    if request
        .signed
        .iter()
        .any(|it| it.signature != signer.sign(F::PATH, &model, &covered::<F>(&request, &it.text)))
    {
        return Err(format!("a signature was not issued by {model:?} for its reasoning"));
    }
    let tools_off = request.tools_off || request.tools.is_empty();
    Ok(ModelRequest { path: F::PATH, model, tools_off, json, ..request })
}

/// The text that a signature of this reasoning is made over.
fn covered<F: Format>(request: &ModelRequest, reasoning: &str) -> String {
    [if F::BINDS_REASONING { &request.system } else { "" }, reasoning].concat()
}

/// The stream itself drives the completion, so the completion ends with its connection.
fn writes<F: Format>(
    completion: Completion,
    request: Arc<ModelRequest>,
    shared: Arc<Shared>,
) -> impl Stream<Item = io::Result<Bytes>> {
    let (wire, written) = mpsc::channel(1);
    let player = async move {
        request
            .hangup
            .observe(play::<F>(completion, wire, |text| {
                shared.signer.sign(F::PATH, &request.model, &covered::<F>(&request, text))
            }))
            .await
    };
    stream::select(ReceiverStream::new(written), player.into_stream().filter_map(|_| async { None }))
}

type Wire = mpsc::Sender<io::Result<Bytes>>;

async fn play<F: Format>(
    completion: Completion,
    wire: Wire,
    sign: impl Fn(&str) -> String,
) -> Result<(), mpsc::error::SendError<io::Result<Bytes>>> {
    let mut format = F::default();
    let finish = completion.finish_reason();
    let start = format.start(completion.usage);
    if !start.is_empty() {
        wire.send(Ok(start.into())).await?;
    }
    for step in completion.steps {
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
            Step::Sign(text) => wire.send(Ok(format.content(Content::Signature(sign(&text))).into())).await?,
            Step::Fail(message) => return wire.send(Ok(F::failure(&message).into())).await,
            Step::KeepAlive => loop {
                wire.send(Ok(": keep-alive\n\n".into())).await?;
                sleep(KEEP_ALIVE_PAUSE).await;
            },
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
    wire.send(Ok(format.end(finish, completion.usage).into())).await
}
