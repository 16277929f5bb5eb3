//! Server-sent events.

use std::{convert::Infallible, fmt::Write};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use futures::{Stream, StreamExt};
use serde_json::Value;

/// Events that are sent together.
#[derive(Default)]
pub struct Frames(String);

impl Frames {
    /// JSON has no line break, so no text can start an event of its own.
    pub fn push(&mut self, event: Value) {
        let _ = write!(self.0, "data: {event}\n\n");
    }

    /// Keeps proxies from closing a silent stream.
    pub fn keep_alive(&mut self) {
        self.0.push_str(": keep-alive\n\n");
    }

    pub fn done(&mut self) {
        self.0.push_str("data: [DONE]\n\n");
    }
}

pub fn response(frames: impl Stream<Item = Frames> + Send + 'static) -> Response {
    let headers =
        [("content-type", "text/event-stream"), ("cache-control", "no-store"), ("x-accel-buffering", "no")];
    let chunks = frames.filter(|frames| std::future::ready(!frames.0.is_empty()));
    (headers, Body::from_stream(chunks.map(|frames| Ok::<_, Infallible>(frames.0)))).into_response()
}
