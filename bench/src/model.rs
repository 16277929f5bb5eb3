//! A scripted model and a tool that cost next to nothing. Each way of replying has its own base URL.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use axum::{
    Router,
    body::Body,
    extract::{DefaultBodyLimit, State},
    response::{IntoResponse, Response},
    routing::post,
    serve::ListenerExt,
};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use tokio::{net::TcpSocket, time::sleep};

/// The text of each of a reply's deltas.
pub const WORD: &str = "word ";
const DELTAS_PER_REPLY: usize = 20;
pub const CALLS_PER_TURN: usize = 2;
pub const TOOL_RESULT: &str = "ok";
const SLOW_DELTA_INTERVAL: Duration = Duration::from_secs(1);
/// How many replies of the flooding model break off. Each has 2 MB, so together they have 1 GB.
pub const FLOODS: usize = 500;

/// The text of each standard reply.
pub static ANSWER: LazyLock<String> = LazyLock::new(|| WORD.repeat(DELTAS_PER_REPLY));
static TEXT: LazyLock<Bytes> = LazyLock::new(|| frame(json!({ "content": WORD }), None));
static STOP: LazyLock<Bytes> = LazyLock::new(|| frame(json!({}), Some("stop")));
static CALLS: LazyLock<Vec<Bytes>> = LazyLock::new(|| {
    let function = json!({ "name": "effect", "arguments": "{}" });
    let call = |n| json!({ "index": 0, "id": format!("call_{n}"), "type": "function", "function": function });
    (0..CALLS_PER_TURN).map(|n| frame(json!({ "tool_calls": [call(n)] }), Some("tool_calls"))).collect()
});
const DONE: Bytes = Bytes::from_static(b"data: [DONE]\n\n");

#[derive(Default)]
pub struct Counts {
    requests: AtomicUsize,
    calls: AtomicUsize,
    summaries: AtomicUsize,
    slow_deltas: AtomicUsize,
    slow_replies_end: AtomicBool,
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
        let router = Router::new()
            .route("/standard/chat/completions", post(standard))
            .route("/slow/chat/completions", post(slow))
            .route("/stalled/chat/completions", post(stalled))
            .route("/flooding/chat/completions", post(flooding))
            .route("/effect", post(effect))
            .layer(DefaultBodyLimit::disable())
            .with_state(counts.clone());
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        tokio::spawn(axum::serve(listener, router).into_future());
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

    pub fn end_slow_replies(&self) {
        self.counts.slow_replies_end.store(true, Relaxed);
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

fn frame(delta: Value, finish_reason: Option<&str>) -> Bytes {
    let choice = json!({ "index": 0, "delta": delta, "finish_reason": finish_reason });
    let chunk = json!({ "id": "c", "object": "chat.completion.chunk", "created": 0, "model": "m", "choices": [choice] });
    format!("data: {chunk}\n\n").into()
}

fn events(frames: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    ([("content-type", "text/event-stream")], Body::from_stream(frames.map(Ok::<_, Infallible>)))
        .into_response()
}

/// The standard turn: three replies, the first two of which end in a call. A request that offers no tool is
/// one for a summary.
async fn standard(State(counts): State<Arc<Counts>>, request: String) -> Response {
    let reply = |ending| {
        events(stream::iter(std::iter::repeat_n(TEXT.clone(), DELTAS_PER_REPLY).chain([ending, DONE])))
    };
    if !request.contains(r#""tools""#) {
        counts.summaries.fetch_add(1, Relaxed);
        return reply(STOP.clone());
    }
    counts.requests.fetch_add(1, Relaxed);
    let this_turn = &request[request.rfind(r#""user""#).unwrap_or_default()..];
    reply(CALLS.get(this_turn.matches("tool_call_id").count()).unwrap_or(&STOP).clone())
}

/// A delta each second, until it is told to finish.
async fn slow(State(counts): State<Arc<Counts>>, _: Bytes) -> Response {
    counts.requests.fetch_add(1, Relaxed);
    let deltas = stream::unfold((counts, Duration::ZERO), async |(counts, pause)| {
        sleep(pause).await;
        if counts.slow_replies_end.load(Relaxed) {
            return None;
        }
        counts.slow_deltas.fetch_add(1, Relaxed);
        Some((TEXT.clone(), (counts, SLOW_DELTA_INTERVAL)))
    });
    events(deltas.chain(stream::iter([STOP.clone(), DONE])))
}

/// One delta, then silence.
async fn stalled(State(counts): State<Arc<Counts>>, _: Bytes) -> Response {
    counts.requests.fetch_add(1, Relaxed);
    events(stream::iter([TEXT.clone()]).chain(stream::pending()))
}

/// Large replies that break off, so that their text is streamed and never stored, and then a short whole one.
async fn flooding(State(counts): State<Arc<Counts>>, _: Bytes) -> Response {
    if counts.requests.fetch_add(1, Relaxed) < FLOODS {
        return events(stream::repeat(frame(json!({ "content": "x".repeat(4000) }), None)).take(500));
    }
    events(stream::iter([TEXT.clone(), STOP.clone(), DONE]))
}

async fn effect(State(counts): State<Arc<Counts>>, _: Bytes) -> &'static str {
    counts.calls.fetch_add(1, Relaxed);
    TOOL_RESULT
}
