//! A scripted model and a tool that cost next to nothing. Each way of answering has its own base URL.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc, LazyLock, Mutex, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant, UNIX_EPOCH},
};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    Request, StatusCode,
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpSocket},
    time::sleep,
};

/// The text of each of a completion's deltas.
pub const WORD: &str = "word ";
const DELTAS_PER_COMPLETION: usize = 20;
pub const CALLS_PER_TURN: usize = 2;
pub const TOOL_RESULT: &str = "ok";
const SLOW_DELTA_INTERVAL: Duration = Duration::from_secs(1);
/// How many completions of the flooding model break off. Each has 2 MB, so together they have 1 GB.
pub const FLOODS: usize = 500;
/// The shape of the branching model's tree.
pub const BRANCHES: i64 = 10;
pub const LEVELS: u32 = 3;
const BRANCHING_TIME: Duration = Duration::from_millis(100);

/// The text of each standard completion.
pub static ANSWER: LazyLock<String> = LazyLock::new(|| WORD.repeat(DELTAS_PER_COMPLETION));
static TEXT: LazyLock<Bytes> = LazyLock::new(|| frame(json!({ "content": WORD }), None));
static STOP: LazyLock<Bytes> = LazyLock::new(|| frame(json!({}), Some("stop")));
static CALLS: LazyLock<Vec<Bytes>> = LazyLock::new(|| {
    let function = json!({ "name": "effect", "arguments": "{}" });
    let call = |n| json!({ "index": 0, "id": format!("call_{n}"), "type": "function", "function": function });
    (0..CALLS_PER_TURN).map(|n| frame(json!({ "tool_calls": [call(n)] }), Some("tool_calls"))).collect()
});
const DONE: Bytes = Bytes::from_static(b"data: [DONE]\n\n");

type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

#[derive(Default)]
pub struct Counts {
    requests: AtomicUsize,
    calls: AtomicUsize,
    summaries: AtomicUsize,
    slow_deltas: AtomicUsize,
    slow_completions_end: AtomicBool,
    outage_is_over: AtomicBool,
    refusals: AtomicUsize,
    /// When each request came that the unsteady model answered.
    served: Mutex<Vec<Instant>>,
}

pub struct Model {
    pub address: SocketAddr,
    counts: Arc<Counts>,
}

impl Model {
    pub fn start() -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = socket.listen(4096)?;
        let (address, counts) = (listener.local_addr()?, Arc::<Counts>::default());
        tokio::spawn(serve(listener, counts.clone()));
        Ok(Self { address, counts })
    }

    /// Without those for summaries.
    pub fn requests(&self) -> usize {
        self.counts.requests.load(Relaxed)
    }

    pub fn calls(&self) -> usize {
        self.counts.calls.load(Relaxed)
    }

    pub fn summaries(&self) -> usize {
        self.counts.summaries.load(Relaxed)
    }

    pub fn slow_deltas(&self) -> usize {
        self.counts.slow_deltas.load(Relaxed)
    }

    pub fn end_slow_completions(&self) {
        self.counts.slow_completions_end.store(true, Relaxed);
    }

    pub fn end_outage(&self) {
        self.counts.outage_is_over.store(true, Relaxed);
    }

    pub fn refusals(&self) -> usize {
        self.counts.refusals.load(Relaxed)
    }

    /// When each request since the outage came, in order.
    pub fn served(&self) -> Vec<Instant> {
        self.counts.served.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Its requests and its tool calls.
    pub fn standard_counts(&self) -> (usize, usize) {
        (self.requests(), self.calls())
    }

    /// Checks that the model and the tool saw exactly what this many standard turns send.
    pub fn check_turns(&self, turns: usize) -> Result<()> {
        self.check_turns_since((0, 0), turns)
    }

    pub fn check_turns_since(&self, (requests, calls): (usize, usize), turns: usize) -> Result<()> {
        let seen = (self.requests() - requests, self.calls() - calls);
        let expected = (turns * (CALLS_PER_TURN + 1), turns * CALLS_PER_TURN);
        ensure!(seen == expected, "expected {expected:?} model requests and tool calls, and saw {seen:?}");
        Ok(())
    }
}

async fn serve(listener: TcpListener, counts: Arc<Counts>) -> Result<()> {
    loop {
        let ((stream, _), counts) = (listener.accept().await?, counts.clone());
        stream.set_nodelay(true)?;
        let service = service_fn(move |request| answer(counts.clone(), request));
        // Chunks that are ready together then leave in one write.
        tokio::spawn(http1::Builder::new().writev(false).serve_connection(TokioIo::new(stream), service));
    }
}

async fn answer(counts: Arc<Counts>, request: Request<Incoming>) -> Result<Response> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    Ok(match head.uri.path() {
        "/standard/chat/completions" => standard(&counts, str::from_utf8(&body)?),
        "/slow/chat/completions" => slow(counts),
        "/stalled/chat/completions" => stalled(&counts),
        "/flooding/chat/completions" => flooding(&counts),
        "/unsteady/chat/completions" => unsteady(&counts),
        "/pooled/chat/completions" => pooled(str::from_utf8(&body)?),
        "/branching/chat/completions" => branching(str::from_utf8(&body)?).await,
        "/effect" => effect(&counts),
        other => bail!("nothing is served at {other}"),
    })
}

fn frame(delta: Value, finish_reason: Option<&str>) -> Bytes {
    let choice = json!({ "index": 0, "delta": delta, "finish_reason": finish_reason });
    let chunk = json!({ "id": "c", "object": "chat.completion.chunk", "created": 0, "model": "m", "choices": [choice] });
    format!("data: {chunk}\n\n").into()
}

fn events(frames: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let mut response =
        Response::new(StreamBody::new(frames.map(|frame| Ok(Frame::data(frame)))).boxed_unsync());
    response
        .headers_mut()
        .insert("content-type", hyper::header::HeaderValue::from_static("text/event-stream"));
    response
}

/// The standard turn: three completions, the first two of which end in a call. A request that offers no tool is
/// one for a summary.
fn standard(counts: &Counts, request: &str) -> Response {
    let completion = |ending| {
        events(stream::iter(std::iter::repeat_n(TEXT.clone(), DELTAS_PER_COMPLETION).chain([ending, DONE])))
    };
    if !request.contains(r#""tools""#) {
        counts.summaries.fetch_add(1, Relaxed);
        return completion(STOP.clone());
    }
    counts.requests.fetch_add(1, Relaxed);
    let this_turn = &request[request.rfind(r#""user""#).unwrap_or_default()..];
    completion(CALLS.get(this_turn.matches("tool_call_id").count()).unwrap_or(&STOP).clone())
}

/// A delta each second, until it is told to finish.
fn slow(counts: Arc<Counts>) -> Response {
    counts.requests.fetch_add(1, Relaxed);
    let deltas = stream::unfold((counts, Duration::ZERO), async |(counts, pause)| {
        sleep(pause).await;
        // The first always comes, since an empty completion is no answer.
        if !pause.is_zero() && counts.slow_completions_end.load(Relaxed) {
            return None;
        }
        counts.slow_deltas.fetch_add(1, Relaxed);
        Some((TEXT.clone(), (counts, SLOW_DELTA_INTERVAL)))
    });
    events(deltas.chain(stream::iter([STOP.clone(), DONE])))
}

/// One delta, then silence.
fn stalled(counts: &Counts) -> Response {
    counts.requests.fetch_add(1, Relaxed);
    events(stream::iter([TEXT.clone()]).chain(stream::pending()))
}

/// Large completions that break off, so that their text is streamed and never stored, and then a short whole one.
fn flooding(counts: &Counts) -> Response {
    if counts.requests.fetch_add(1, Relaxed) < FLOODS {
        return events(stream::repeat(frame(json!({ "content": "x".repeat(4000) }), None)).take(500));
    }
    events(stream::iter([TEXT.clone(), STOP.clone(), DONE]))
}

/// 503 with no `Retry-After` until the outage is ended, and then a short completion.
fn unsteady(counts: &Counts) -> Response {
    if counts.outage_is_over.load(Relaxed) {
        counts.served.lock().unwrap_or_else(PoisonError::into_inner).push(Instant::now());
        return events(stream::iter([TEXT.clone(), STOP.clone(), DONE]));
    }
    counts.refusals.fetch_add(1, Relaxed);
    let mut response =
        Response::new(Full::from(r#"{"error":{"message":"Service Unavailable"}}"#).boxed_unsync());
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    response
}

/// A call to a pool's tool with the time at which it was made, and then a short completion.
fn pooled(request: &str) -> Response {
    if request.contains("tool_call_id") {
        return events(stream::iter([TEXT.clone(), STOP.clone(), DONE]));
    }
    let arguments =
        json!({ "made": UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64 }).to_string();
    let function = json!({ "name": "work", "arguments": arguments });
    let call = json!({ "index": 0, "id": "call_0", "type": "function", "function": function });
    events(stream::iter([frame(json!({ "tool_calls": [call] }), Some("tool_calls")), DONE]))
}

/// Gives tasks to children unless it is at the last level or has their results. Each completion takes a while.
async fn branching(request: &str) -> Response {
    sleep(BRANCHING_TIME).await;
    let level = (1..=LEVELS).find(|level| request.contains(&format!("at level {level}"))).unwrap_or(0);
    if level == LEVELS || request.contains("tool_call_id") {
        return events(stream::iter([TEXT.clone(), STOP.clone(), DONE]));
    }
    let arguments = json!({ "agent": "branching", "prompt": format!("You are at level {}.", level + 1) });
    let function = json!({ "name": "task", "arguments": arguments.to_string() });
    let call = |n| json!({ "index": n, "id": format!("call_{n}"), "type": "function", "function": function });
    let calls: Vec<_> = (0..BRANCHES).map(call).collect();
    events(stream::iter([frame(json!({ "tool_calls": calls }), Some("tool_calls")), DONE]))
}

fn effect(counts: &Counts) -> Response {
    counts.calls.fetch_add(1, Relaxed);
    Response::new(Full::from(TOOL_RESULT).boxed_unsync())
}
