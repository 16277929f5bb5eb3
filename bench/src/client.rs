//! What a benchmark's users do.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use rewake_api::v1::{self, Outcome, admission_client::AdmissionClient, event, subscribe_response::Kind};
use tonic::{Streaming, transport::Channel};

use crate::stack::Service;

/// How many users act at the same time.
pub const USERS: usize = 64;

#[derive(Clone)]
pub struct Client(AdmissionClient<Channel>);

impl Client {
    pub async fn connect(admission: &Service) -> Result<Self> {
        Ok(Self(AdmissionClient::new(admission.channel().await?)))
    }

    /// Returns the new session's id.
    pub async fn create(&mut self, agent: &str) -> Result<String> {
        let request = v1::CreateSessionRequest { agent: agent.into(), ..Default::default() };
        Ok(self.0.create_session(request).await?.into_inner().id)
    }

    pub async fn prompt(&mut self, session: &str) -> Result<()> {
        let prompt = Some(v1::Prompt { text: "Please do the two things.".into(), ..Default::default() });
        self.0.prompt(v1::PromptRequest { session_id: session.into(), prompt, ..Default::default() }).await?;
        Ok(())
    }

    pub async fn subscribe(&mut self, session: &str) -> Result<Subscriber> {
        let request = v1::SubscribeRequest { session_id: session.into(), after_seq: 0, deltas: true };
        Ok(Subscriber { stream: self.0.subscribe(request).await?.into_inner(), seq: 0 })
    }

    pub async fn await_answer(&mut self, session: &str) -> Result<()> {
        let end = self.0.wait(v1::WaitRequest { session_id: session.into(), ..Default::default() }).await?;
        ensure!(end.get_ref().outcome() == Outcome::Answered, "the turn was not answered: {end:?}");
        Ok(())
    }

    /// Creates and prompts this many sessions.
    pub async fn start_many(&self, agent: &str, sessions: usize) -> Result<()> {
        let starts = stream::repeat(self.clone()).take(sessions).map(Ok);
        let starting = starts.try_for_each_concurrent(USERS, async |mut client| {
            let session = client.create(agent).await?;
            client.prompt(&session).await
        });
        starting.await
    }
}

pub struct Subscriber {
    stream: Streaming<v1::SubscribeResponse>,
    /// The last event received.
    pub seq: i64,
}

/// What a subscriber received of one turn.
#[derive(Default)]
pub struct Received {
    pub delta_bytes: usize,
    pub first_delta: Option<Instant>,
}

impl Subscriber {
    /// Reads to the end of a turn, and checks that it was answered and that no event is missing.
    pub async fn read_turn(&mut self) -> Result<Received> {
        let mut received = Received::default();
        loop {
            match self.stream.message().await?.context("the stream ended")?.kind {
                Some(Kind::Delta(delta)) if delta.kind() == v1::DeltaKind::Text => {
                    received.delta_bytes += delta.text.len();
                    received.first_delta.get_or_insert_with(Instant::now);
                }
                Some(Kind::Event(event)) => {
                    self.seq += 1;
                    ensure!(event.seq == self.seq, "event {} came in place of {}", event.seq, self.seq);
                    if let Some(event::Kind::TurnEnded(ended)) = event.kind {
                        ensure!(ended.outcome() == Outcome::Answered, "the turn was not answered: {ended:?}");
                        return Ok(received);
                    }
                }
                _ => {}
            }
        }
    }
}
