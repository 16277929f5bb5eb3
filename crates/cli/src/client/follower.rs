//! A subscription that outlives its connections.

use anyhow::Result;
use rewake_api::v1::{Delta, Event, SubscribeRequest, SubscribeResponse, subscribe_response::Kind};
use tonic::{Status, Streaming};

use super::Connection;

/// Yields each event once and in order. After a reconnect, deltas start again from their part's start.
pub struct Follower<'a> {
    connection: &'a Connection,
    /// Its `after_seq` is the cursor.
    request: SubscribeRequest,
    stream: Option<Streaming<SubscribeResponse>>,
    is_caught_up: bool,
}

#[allow(clippy::large_enum_variant, reason = "one is held at a time")]
pub enum Update {
    Event(Event),
    Delta(Delta),
    /// Comes once per connection.
    CaughtUp,
}

impl<'a> Follower<'a> {
    pub fn new(connection: &'a Connection, session_id: &str, after_seq: i64) -> Self {
        let request = SubscribeRequest { session_id: session_id.into(), after_seq, deltas: false };
        Self { connection, request, stream: None, is_caught_up: false }
    }

    pub fn with_deltas(mut self) -> Self {
        self.request.deltas = true;
        self
    }

    /// False while events are replayed, since later ones may overturn what they say.
    pub fn is_caught_up(&self) -> bool {
        self.is_caught_up
    }

    /// Loses nothing if it is cancelled.
    pub async fn next(&mut self) -> Result<Update> {
        loop {
            let response = match self.read().await {
                Ok(response) => response,
                Err(status) => {
                    (self.stream, self.is_caught_up) = (None, false);
                    self.connection.pause_after(status).await?;
                    continue;
                }
            };
            self.connection.answered();
            match response.kind {
                Some(Kind::Event(event)) => {
                    self.request.after_seq = event.seq;
                    return Ok(Update::Event(event));
                }
                Some(Kind::Delta(delta)) => return Ok(Update::Delta(delta)),
                Some(Kind::CaughtUp(_)) => {
                    self.is_caught_up = true;
                    return Ok(Update::CaughtUp);
                }
                Some(Kind::Heartbeat(_) | Kind::Receipt(_)) | None => {}
            }
        }
    }

    async fn read(&mut self) -> Result<SubscribeResponse, Status> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            none => {
                none.insert(self.connection.admission().subscribe(self.request.clone()).await?.into_inner())
            }
        };
        stream.message().await?.ok_or_else(|| Status::unavailable("the subscription ended"))
    }
}
