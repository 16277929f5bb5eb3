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

use anyhow::{Context, Result, ensure};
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
use memchr::memmem;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpSocket},
    time::sleep,
};

use crate::workload::{CALLS_PER_TURN, PROMPT, STANDARD, WORD, WORKING, Workload};

const SLOW_DELTA_INTERVAL: Duration = Duration::from_secs(1);
/// How many completions of the flooding model break off. Each has 2 MB, so together they have 1 GB.
pub const FLOODS: usize = 500;
/// The shape of the branching model's tree.
pub const BRANCHES: i64 = 10;
pub const LEVELS: u32 = 3;
const BRANCHING_TIME: Duration = Duration::from_millis(100);

static TEXT: LazyLock<Bytes> = LazyLock::new(|| frame(json!({ "content": WORD }), None));
static STOP: LazyLock<Bytes> = LazyLock::new(|| frame(json!({}), Some("stop")));
static STANDARD_SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(&STANDARD));
static WORKING_SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(&WORKING));
const DONE: Bytes = Bytes::from_static(b"data: [DONE]\n\n");

type Response = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

#[derive(Default)]
pub struct Counts {
    requests: AtomicUsize,
    request_bytes: AtomicUsize,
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

    /// Of those in turns of a workload.
    pub fn request_bytes(&self) -> usize {
        self.counts.request_bytes.load(Relaxed)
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
        "/standard/chat/completions" => STANDARD_SCRIPT.answer(&counts, &body)?,
        "/working/chat/completions" => WORKING_SCRIPT.answer(&counts, &body)?,
        "/slow/chat/completions" => slow(counts),
        "/stalled/chat/completions" => stalled(&counts),
        "/flooding/chat/completions" => flooding(&counts),
        "/unsteady/chat/completions" => unsteady(&counts),
        "/pooled/chat/completions" => pooled(str::from_utf8(&body)?),
        "/branching/chat/completions" => branching(str::from_utf8(&body)?).await,
        other => tool(&counts, other)?,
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

/// A workload's turn: three completions, the first two of which end in a call.
struct Script {
    workload: &'static Workload,
    /// The frames of each step's completion.
    steps: Vec<Vec<Bytes>>,
}

impl Script {
    fn new(workload: &'static Workload) -> Self {
        let call = |(number, (name, _)): (usize, &(&str, &str))| {
            let function = json!({ "name": name, "arguments": "{}" });
            let call = json!({ "index": 0, "id": format!("call_{number}"), "type": "function", "function": function });
            frame(json!({ "tool_calls": [call] }), Some("tool_calls"))
        };
        let deltas = workload.deltas.iter().map(|text| frame(json!({ "content": text }), None));
        let endings = workload.calls.iter().enumerate().map(call).chain([STOP.clone()]);
        Self {
            workload,
            steps: endings.map(|ending| deltas.clone().chain([ending, DONE]).collect()).collect(),
        }
    }

    /// A request that offers no tool is one for a summary.
    fn answer(&'static self, counts: &Counts, request: &[u8]) -> Result<Response> {
        let completion = |step: usize| {
            events(stream::iter(self.steps[step].iter().map(|frame| Bytes::from_static(frame))))
        };
        if memmem::find(request, br#""tools":"#).is_none() {
            counts.summaries.fetch_add(1, Relaxed);
            return Ok(completion(CALLS_PER_TURN));
        }
        counts.requests.fetch_add(1, Relaxed);
        let (earlier_turns, start) =
            memmem::find_iter(request, PROMPT).enumerate().last().context("no prompt")?;
        let step = memmem::find_iter(&request[start..], "tool_call_id").count().min(CALLS_PER_TURN);
        // A session with no end of turns is summarised, and a summary may quote the prompt.
        let calls =
            if self.workload.turns_per_session > 1 { earlier_turns * CALLS_PER_TURN + step } else { step };
        ensure!(
            request.len() >= self.workload.least_request_bytes(calls),
            "the request lacks some of its history"
        );
        counts.request_bytes.fetch_add(request.len(), Relaxed);
        Ok(completion(step))
    }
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

fn tool(counts: &Counts, path: &str) -> Result<Response> {
    let mut calls = [&STANDARD, &WORKING].into_iter().flat_map(|workload| workload.calls);
    let (_, result) =
        calls.find(|(name, _)| *name == &path[1..]).with_context(|| format!("nothing is at {path}"))?;
    counts.calls.fetch_add(1, Relaxed);
    Ok(Response::new(Full::from(result).boxed_unsync()))
}
