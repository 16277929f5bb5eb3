//! A client of one session. It retries through either Admission, and writes down all that it is told.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use prost::Message;
use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use rewake_api::{
    reason_of,
    v1::{self, ErrorReason, admission_client::AdmissionClient, event, subscribe_response::Kind},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tonic::{Response, Status, transport::Channel};

use super::{
    fleet::Address,
    journal::{Account, Journal, SentInterrupt, SentPrompt, SentReply},
    script,
};

/// Shorter than a freeze, so that a thawed Admission goes on with calls that were retried elsewhere.
pub const CALL_TIMEOUT: Duration = Duration::from_millis(1500);
/// Two heartbeats, after which a stream is taken for dead.
pub const MAX_SILENCE: Duration = Duration::from_secs(30);
pub const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The chance that a subscriber hangs up of its own accord after a message.
const HANGUP_CHANCE: f64 = 0.02;

/// Calls an RPC until it succeeds. The run ends a client that never gets there.
macro_rules! call {
    ($client:expr, $method:ident, $request:expr) => {
        loop {
            if let Some(mut admission) = $client.any_admission()
                && let Some(response) = $client.attempt(admission.$method($request)).await
            {
                break response;
            }
            sleep(RETRY_PAUSE).await;
        }
    };
}
pub(super) use call;

pub struct Client {
    session: String,
    account: Arc<Mutex<Account>>,
    admissions: Vec<Address>,
    journal: Arc<Journal>,
}

impl Client {
    pub fn new(account: Arc<Mutex<Account>>, admissions: Vec<Address>, journal: Arc<Journal>) -> Self {
        let session = account.lock().unwrap().session.clone();
        Self { session, account, admissions, journal }
    }

    /// One whose account the checker does not get.
    pub fn named(session: &str, admissions: Vec<Address>, journal: Arc<Journal>) -> Self {
        let account = Account { session: session.into(), ..Account::default() };
        Self::new(Arc::new(Mutex::new(account)), admissions, journal)
    }

    pub async fn create(&self) {
        let client_tools = vec![v1::ClientTool { name: script::CLIENT_TOOL.into(), ..Default::default() }];
        let subject = self.account().subject.clone();
        let request =
            v1::CreateSessionRequest { session_id: self.id(), subject, client_tools, ..Default::default() };
        call!(self, create_session, request.clone());
    }

    /// Sends a new prompt, and returns its number.
    pub async fn prompt(&self, delivery: v1::Delivery, tool_steps: usize) -> usize {
        let number = self.account().prompts.len();
        let text = script::prompt_text(&self.session, number, tool_steps);
        let request = v1::PromptRequest {
            session_id: self.id(),
            input_id: format!("{}-{number}", self.session),
            prompt: Some(v1::Prompt { text, ..Default::default() }),
            delivery: delivery.into(),
            ..Default::default()
        };
        self.account().prompts.push(SentPrompt { request, receipts: Vec::new(), end: None });
        self.send(number).await;
        number
    }

    /// A prompt that a spent budget refuses is sent again until the budget has room.
    pub async fn send(&self, prompt: usize) {
        let request = self.account().prompts[prompt].request.clone();
        let has_budget = !self.account().subject.is_empty();
        let receipt = loop {
            if let Some(mut admission) = self.any_admission()
                && let Ok(result) = timeout(CALL_TIMEOUT, admission.prompt(request.clone())).await
            {
                if has_budget
                    && result.as_ref().is_err_and(|it| reason_of(it) == Some(ErrorReason::BudgetSpent))
                {
                    self.account().refusals += 1;
                } else if let Some(receipt) = self.excuse(result) {
                    break receipt.into_inner();
                }
            }
            sleep(RETRY_PAUSE).await;
        };
        self.account().prompts[prompt].receipts.push(receipt);
    }

    pub async fn interrupt(&self) {
        let after_prompts = self.account().prompts.len();
        let last_seq =
            call!(self, interrupt, v1::InterruptRequest { session_id: self.id(), ..Default::default() })
                .last_seq;
        self.account().interrupts.push(SentInterrupt { after_prompts, last_seq });
    }

    /// Without those that are for workers.
    pub async fn open_requests(&self) -> Vec<v1::Request> {
        let state = v1::RequestState::Open.into();
        call!(
            self,
            list_requests,
            v1::ListRequestsRequest { session_id: self.id(), state, ..Default::default() }
        )
        .requests
        .into_iter()
        .filter(|request| request.pool.is_empty())
        .collect()
    }

    /// The turn may have been stopped meanwhile, which is the one refusal that is no surprise.
    pub async fn reply(&self, request_id: &str, reply: v1::Reply) {
        let sent = SentReply { request_id: request_id.into(), reply: reply.clone(), accepted: false };
        self.account().replies.push(sent);
        let request = v1::ReplyRequest {
            session_id: self.id(),
            request_id: request_id.into(),
            reply: Some(reply),
            ..Default::default()
        };
        loop {
            if let Some(mut admission) = self.any_admission()
                && let Ok(result) = timeout(CALL_TIMEOUT, admission.reply(request.clone())).await
            {
                if result.as_ref().is_err_and(|status| reason_of(status) == Some(ErrorReason::RequestClosed))
                {
                    return;
                }
                if self.excuse(result).is_some() {
                    return self.account().replies.last_mut().unwrap().accepted = true;
                }
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Returns the open requests if the session parks before the prompt has an outcome.
    pub async fn wait_for(&self, prompt: usize) -> Option<Vec<v1::Request>> {
        let input_id = self.account().prompts[prompt].request.input_id.clone();
        let end = call!(
            self,
            wait,
            v1::WaitRequest { session_id: self.id(), input_id: input_id.clone(), through_outages: true }
        );
        if end.outcome() == v1::Outcome::NeedsReply {
            return Some(end.requests);
        }
        self.account().prompts[prompt].end = Some(end);
        None
    }

    /// Waits until the session is idle and has no task left. Fails with the requests that stand in the way.
    pub async fn last_seq_when_idle(&self) -> Result<i64, Vec<v1::Request>> {
        loop {
            let request =
                v1::WaitRequest { session_id: self.id(), input_id: String::new(), through_outages: true };
            let end = call!(self, wait, request.clone());
            if end.outcome() == v1::Outcome::NeedsReply {
                return Err(end.requests);
            }
            let session = call!(self, get_session, v1::GetSessionRequest { session_id: self.id() });
            if session.status() == v1::SessionStatus::Idle && session.tasks.is_empty() {
                return Ok(session.last_seq);
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Subscribes, again and again, until it has seen the event at `last_seq`.
    pub async fn follow(&self, mut last_seq: watch::Receiver<i64>, mut dice: StdRng) {
        let mut cursor = 0;
        while cursor < *last_seq.borrow() {
            let request = v1::SubscribeRequest {
                session_id: self.id(),
                after_seq: cursor,
                deltas: true,
                ..Default::default()
            };
            let mut stream = call!(self, subscribe, request.clone());
            self.account().connections.push(Vec::new());
            while !dice.random_bool(HANGUP_CHANCE) {
                let message = tokio::select! {
                    message = timeout(MAX_SILENCE, stream.message()) => message,
                    _ = last_seq.wait_for(|last_seq| cursor >= *last_seq) => return,
                };
                let Some(message) = message.ok().and_then(|message| self.excuse(message)?) else { break };
                if let Some(Kind::Event(event)) = &message.kind {
                    cursor = event.seq;
                    self.journal.note_progress();
                    match &event.kind {
                        Some(event::Kind::TurnEnded(_)) => self.journal.note_turn(),
                        // A child's turn, which no subscriber sees.
                        Some(event::Kind::TaskEnded(it)) if it.outcome() == v1::Outcome::Answered => {
                            self.journal.note_turn()
                        }
                        _ => {}
                    }
                }
                message.encode_length_delimited(self.account().connections.last_mut().unwrap()).unwrap();
            }
        }
    }

    fn id(&self) -> String {
        self.session.clone()
    }

    fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap()
    }

    pub fn any_admission(&self) -> Option<AdmissionClient<Channel>> {
        self.admissions.choose(&mut rand::rng())?.channel().map(AdmissionClient::new)
    }

    pub async fn attempt<T>(&self, call: impl Future<Output = Result<Response<T>, Status>>) -> Option<T> {
        self.excuse(timeout(CALL_TIMEOUT, call).await.ok()?).map(Response::into_inner)
    }

    /// A fault may break the connection, or make the service say that it is unavailable, and nothing else.
    pub fn excuse<T>(&self, result: Result<T, Status>) -> Option<T> {
        use ErrorReason::{DatabaseUnavailable, ShuttingDown};
        if let Err(status) = &result
            && !matches!(reason_of(status), None | Some(DatabaseUnavailable | ShuttingDown))
        {
            self.journal.note_surprise(format!("{}: a call failed: {}", self.session, status.message()));
        }
        result.ok()
    }
}
