//! What a benchmark's users do.

use std::time::{Instant, UNIX_EPOCH};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use rewake_api::v1::{self, admission_client::AdmissionClient};
use tonic::transport::Channel;

use crate::{
    stack::Service,
    subscriber::{Received, Subscriber},
    system::Turn,
    workload::{PROMPT, STANDARD, Workload},
};

/// How many users act at the same time.
pub const USERS: usize = 64;

/// Ids are made before sending, so that a retry would be safe.
fn new_id(prefix: &str) -> String {
    let millis = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    format!("{prefix}_{millis:012x}{:020x}", rand::random::<u128>() >> 48)
}

fn prompt_request(session: &str) -> v1::PromptRequest {
    let prompt = Some(v1::Prompt { text: PROMPT.into(), ..Default::default() });
    v1::PromptRequest { session_id: session.into(), input_id: new_id("msg"), prompt, ..Default::default() }
}

pub struct Session {
    pub id: String,
    /// The number of events that its streams have implied.
    pub seq: i64,
}

impl Session {
    pub fn new() -> Self {
        Self { id: new_id("ses"), seq: 0 }
    }
}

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
        self.0.prompt(prompt_request(session)).await?;
        Ok(())
    }

    pub async fn show(&mut self, session: &str, image: Vec<u8>) -> Result<()> {
        let mut request = prompt_request(session);
        let file = v1::File { name: "image.png".into(), data: image.into(), ..Default::default() };
        request.prompt.get_or_insert_default().files.push(file);
        self.0.prompt(request).await?;
        Ok(())
    }

    pub async fn subscribe(&mut self, session: &str, after_seq: i64) -> Result<Subscriber> {
        let request = v1::SubscribeRequest {
            session_id: session.into(),
            after_seq,
            deltas: true,
            ..Default::default()
        };
        Ok(Subscriber { stream: self.0.subscribe(request).await?.into_inner(), seq: after_seq })
    }

    /// Prompts, and follows the session from that prompt up to its outcome, with one call.
    async fn ask(&mut self, session: &str, new_agent: Option<&str>) -> Result<Subscriber> {
        let request = v1::PromptAndSubscribeRequest {
            prompt: Some(prompt_request(session)),
            create: new_agent.map(|it| v1::CreateSessionRequest { agent: it.into(), ..Default::default() }),
            after_seq: None,
            deltas: true,
            until_outcome: true,
            through_outages: true,
        };
        Ok(Subscriber { stream: self.0.prompt_and_subscribe(request).await?.into_inner(), seq: 0 })
    }

    /// Creates a session, prompts it and subscribes.
    pub async fn begin(&mut self, agent: &str) -> Result<Subscriber> {
        self.ask(&new_id("ses"), Some(agent)).await
    }

    /// Runs a standard turn in a new session.
    pub async fn first_turn(&mut self) -> Result<Turn> {
        self.turn(&STANDARD, &mut Session::new()).await
    }

    /// Runs all the turns of a new session.
    pub async fn session(&mut self, workload: &Workload) -> Result<(Vec<Turn>, Session)> {
        let (mut session, mut turns) = (Session::new(), Vec::new());
        for _ in 0..workload.turns_per_session {
            turns.push(self.turn(workload, &mut session).await?);
        }
        Ok((turns, session))
    }

    /// Its first turn creates the session.
    pub async fn turn(&mut self, workload: &Workload, session: &mut Session) -> Result<Turn> {
        let started = Instant::now();
        let mut subscriber = self.ask(&session.id, (session.seq == 0).then_some(workload.name)).await?;
        let received = subscriber.read_turn().await?;
        let time = started.elapsed();
        received.check(workload, 1)?;
        // The outcome comes in place of ExecutionEnded.
        session.seq = subscriber.seq + 1;
        let first_token = received.first_delta.map(|at| at - started);
        Ok(Turn { time, first_token, missed_deltas: received.missed_deltas })
    }

    /// The stored events of a session.
    pub async fn read_back(&mut self, session: &str) -> Result<Received> {
        let mut request = v1::ListEventsRequest { session_id: session.into(), ..Default::default() };
        let mut stored = Received::default();
        loop {
            let page = self.0.list_events(request.clone()).await?.into_inner();
            page.events.into_iter().try_for_each(|event| stored.event(event))?;
            if page.next_page_token.is_empty() {
                break;
            }
            request.page_token = page.next_page_token;
        }
        Ok(stored)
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
