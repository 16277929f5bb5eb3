//! A subscription that outlives its connections.

use anyhow::Result;
use rewake_api::v1::{
    Delta, Event, Outcome, PromptAndSubscribeRequest, Session, SessionStatus, SubscribeRequest,
    SubscribeResponse, WaitResponse, subscribe_response::Kind,
};
use tonic::{Response, Status, Streaming};

use super::Connection;

/// Yields each event once and in order. After a reconnect, deltas start again from their part's start.
pub struct Follower<'a> {
    connection: &'a Connection,
    /// Its `after_seq` is the cursor.
    request: SubscribeRequest,
    stream: Option<Streaming<SubscribeResponse>>,
    phase: Phase,
    is_caught_up: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// No outcome is owed.
    Watching,
    /// The stream ends with an outcome.
    Awaiting,
    /// A reply is needed. Asking for the outcome would only say so again, until the next event.
    Standing,
}

#[allow(clippy::large_enum_variant, reason = "one is held at a time")]
pub enum Update {
    Event(Event),
    Delta(Delta),
    /// Comes at most once per connection.
    CaughtUp,
    /// What was awaited has ended, or is held up. In that case [`Follower::awaits_outcome`] stays true.
    Outcome(WaitResponse),
}

impl<'a> Follower<'a> {
    pub fn new(connection: &'a Connection, session_id: &str, after_seq: i64) -> Self {
        let request = SubscribeRequest { session_id: session_id.into(), after_seq, ..Default::default() };
        Self { connection, request, stream: None, phase: Phase::Watching, is_caught_up: false }
    }

    /// Sends a prompt, and awaits its outcome on the same call.
    pub async fn prompt(connection: &'a Connection, request: PromptAndSubscribeRequest) -> Result<Self> {
        let request = PromptAndSubscribeRequest { until_outcome: true, ..request };
        let send = async || {
            let mut stream = connection.admission().prompt_and_subscribe(request.clone()).await?.into_inner();
            match stream.message().await?.and_then(|first| first.kind) {
                Some(Kind::Receipt(receipt)) => Ok(Response::new((receipt, stream))),
                _ => Err(Status::unavailable("the call ended with no receipt")),
            }
        };
        let (receipt, stream) = connection.call(send).await?;
        let request = SubscribeRequest {
            session_id: request.prompt.map(|prompt| prompt.session_id).unwrap_or_default(),
            after_seq: request.after_seq.unwrap_or(receipt.admitted_seq - 1),
            deltas: request.deltas,
            until_outcome: true,
            input_id: receipt.input_id,
            through_outages: request.through_outages,
        };
        Ok(Self { connection, request, stream: Some(stream), phase: Phase::Awaiting, is_caught_up: false })
    }

    pub fn with_deltas(mut self) -> Self {
        self.request.deltas = true;
        self
    }

    /// Asks for an outcome once the session owes no more work, whatever outages come first.
    pub fn await_rest(&mut self) {
        (self.request.input_id, self.request.through_outages) = (String::new(), true);
        self.turn_to(Phase::Awaiting);
    }

    pub fn awaits_outcome(&self) -> bool {
        self.phase != Phase::Watching
    }

    /// Whether outcomes are those of an input, and not of the session.
    pub fn follows_input(&self) -> bool {
        !self.request.input_id.is_empty()
    }

    /// The last event that was yielded.
    pub fn cursor(&self) -> i64 {
        self.request.after_seq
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
                    self.turn_to(self.phase);
                    self.connection.pause_after(status).await?;
                    continue;
                }
            };
            self.connection.answered();
            match response.kind {
                Some(Kind::Event(event)) => {
                    self.request.after_seq = event.seq;
                    if self.phase == Phase::Standing {
                        self.turn_to(Phase::Awaiting);
                    }
                    return Ok(Update::Event(event));
                }
                Some(Kind::Delta(delta)) => return Ok(Update::Delta(delta)),
                Some(Kind::CaughtUp(_)) => {
                    self.is_caught_up = true;
                    return Ok(Update::CaughtUp);
                }
                Some(Kind::Outcome(end)) => {
                    // Events tell of any later outage.
                    self.request.through_outages = true;
                    self.turn_to(match end.outcome() {
                        Outcome::NeedsReply => Phase::Standing,
                        Outcome::Outage | Outcome::OverBudget => Phase::Awaiting,
                        _ => Phase::Watching,
                    });
                    return Ok(Update::Outcome(end));
                }
                Some(Kind::Heartbeat(_) | Kind::Receipt(_)) | None => {}
            }
        }
    }

    /// The next read subscribes afresh.
    fn turn_to(&mut self, phase: Phase) {
        (self.phase, self.stream, self.is_caught_up) = (phase, None, false);
        self.request.until_outcome = phase == Phase::Awaiting;
    }

    async fn read(&mut self) -> Result<SubscribeResponse, Status> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            none => {
                let mut request = self.request.clone();
                if !request.until_outcome {
                    (request.input_id, request.through_outages) = (String::new(), false);
                }
                none.insert(self.connection.admission().subscribe(request).await?.into_inner())
            }
        };
        stream.message().await?.ok_or_else(|| Status::unavailable("the subscription ended"))
    }
}

/// A parked session is in the middle of its turn.
pub fn owes_work(session: &Session) -> bool {
    matches!(session.status(), SessionStatus::Due | SessionStatus::Running | SessionStatus::Parked)
}
