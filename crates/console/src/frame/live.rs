//! Keeps a page current: renders its view again whenever something may have changed, and sends what differs.
//!
//! Nothing is kept between connections, so one that breaks starts again from a whole rendering. The script decides what
//! to do with it, and moves nothing that someone is looking at.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use futures::stream;
use rewake_api::v1::{self, DeltaKind, subscribe_response::Kind};
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout_at},
};

use super::{Page, Problem, Result, Visit, layout::window_title};

/// The events of one commit, and of those that follow at once, share a rendering.
const SETTLING_TIME: Duration = Duration::from_millis(120);
/// A session's page also shows what its own log does not, such as its children.
const SESSION_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// When a page is rendered again.
#[derive(Clone, Default)]
pub enum Live {
    #[default]
    Never,
    Every(Duration),
    /// After each event that follows this one. The model's text is sent as it streams.
    Session {
        id: String,
        seq: i64,
    },
}

struct Feeder {
    visit: Visit,
    frames: mpsc::Sender<String>,
    subscription: Option<tonic::Streaming<v1::SubscribeResponse>>,
}

pub fn updates<F>(visit: Visit, view: fn(Visit) -> F) -> Response
where
    F: Future<Output = Result<Page>> + Send + 'static,
{
    let (frames, receiver) = mpsc::channel(16);
    tokio::spawn(async move {
        let (gone, shutdown) = (frames.clone(), visit.console.shutdown.clone());
        tokio::select! {
            () = Feeder { visit, frames, subscription: None }.run(view) => {}
            () = gone.closed() => {}
            () = shutdown.cancelled() => {}
        }
    });
    let frames = stream::unfold(receiver, |mut receiver| async move {
        Some((Ok::<_, Infallible>(receiver.recv().await?), receiver))
    });
    event_stream(Body::from_stream(frames))
}

/// In place of updates. A script learns nothing from a stream's status.
pub fn refusal(problem: &Problem) -> Response {
    event_stream(problem_frame(problem).into())
}

fn event_stream(body: Body) -> Response {
    let unbuffered = (header::HeaderName::from_static("x-accel-buffering"), "no");
    ([(header::CONTENT_TYPE, "text/event-stream"), unbuffered], body).into_response()
}

fn frame(event: &str, data: &Value) -> String {
    format!("event: {event}\ndata: {data}\n\n")
}

fn problem_frame(problem: &Problem) -> String {
    frame("problem", &json!({ "message": problem.message, "final": !problem.may_pass() }))
}

impl Feeder {
    async fn send(&self, frame: String) {
        // If the browser has gone, this task is about to be dropped.
        let _ = self.frames.send(frame).await;
    }

    async fn run<F: Future<Output = Result<Page>>>(mut self, view: fn(Visit) -> F) {
        let mut shown = Value::Null;
        loop {
            match view(self.visit.clone()).await {
                Ok(page) => {
                    let rendering =
                        json!({ "title": window_title(&page.title), "html": page.body.into_string() });
                    self.send(frame("page", if rendering == shown { &Value::Null } else { &rendering }))
                        .await;
                    shown = rendering;
                    self.await_change(page.live).await;
                }
                Err(problem) => {
                    self.send(problem_frame(&problem)).await;
                    if !problem.may_pass() {
                        return;
                    }
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    async fn await_change(&mut self, live: Live) {
        match live {
            Live::Never => std::future::pending().await,
            Live::Every(interval) => sleep(interval).await,
            Live::Session { id, seq } => {
                if self.follow(id, seq).await.is_none() {
                    self.subscription = None;
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// `None` if the subscription has broken.
    async fn follow(&mut self, session_id: String, after_seq: i64) -> Option<()> {
        if self.subscription.is_none() {
            let request = v1::SubscribeRequest { session_id, after_seq, deltas: true, ..Default::default() };
            self.subscription = Some(self.visit.admission().subscribe(request).await.ok()?.into_inner());
        }
        let mut due = Instant::now() + SESSION_INTERVAL;
        while let Ok(response) = timeout_at(due, self.subscription.as_mut()?.message()).await {
            match response.ok()??.kind {
                Some(Kind::Event(event)) if event.seq > after_seq => {
                    due = due.min(Instant::now() + SETTLING_TIME)
                }
                Some(Kind::Delta(delta)) => {
                    let kind = match delta.kind() {
                        DeltaKind::Reasoning => "reasoning",
                        DeltaKind::ToolInput => "call",
                        DeltaKind::Text | DeltaKind::Unspecified => "text",
                    };
                    let draft = format!("{}/{}", delta.message_id, delta.attempt);
                    let data = json!({
                        "draft": draft,
                        "index": delta.index,
                        "kind": kind,
                        "starts": delta.offset == 0,
                        "text": delta.text,
                    });
                    self.send(frame("delta", &data)).await;
                }
                _ => {}
            }
        }
        Some(())
    }
}
