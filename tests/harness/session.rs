//! One session, through one Admission. Calls that fail, fail the test: use `client` to expect an error.

use rewake_api::v1::{self, admission_client::AdmissionClient};
use tonic::{Response, Status, transport::Channel};

use super::{MessageExt, Service, Subscription, waiting::within};

#[derive(Clone)]
pub struct Session {
    pub id: String,
    client: AdmissionClient<Channel>,
}

/// Calls an RPC with a request that has this session's id and the given fields.
macro_rules! call {
    ($session:expr, $method:ident, $request:ident { $($field:ident: $value:expr),* }) => {{
        #[allow(clippy::needless_update)]
        let request = v1::$request { session_id: $session.id.clone(), $($field: $value,)* ..Default::default() };
        succeed(stringify!($method), $session.client().$method(request)).await
    }};
}

/// Calls a list RPC until its last page.
macro_rules! list {
    ($session:expr, $method:ident, $request:ident, $items:ident) => {{
        let mut page = call!($session, $method, $request {});
        let mut items = page.$items;
        while !page.next_page_token.is_empty() {
            page = call!($session, $method, $request { page_token: page.next_page_token });
            items.extend(page.$items);
        }
        items
    }};
}

async fn succeed<T>(method: &str, call: impl Future<Output = Result<Response<T>, Status>>) -> T {
    let response = within(format!("the call to {method}"), call).await;
    response.unwrap_or_else(|status| panic!("{method} failed: {status}")).into_inner()
}

impl Session {
    pub async fn create(admission: &Service, id: &str) -> Self {
        let session = Self::at(admission, id);
        call!(session, create_session, CreateSessionRequest {});
        session
    }

    /// A session that may or may not exist.
    pub fn at(admission: &Service, id: &str) -> Self {
        Self { id: id.into(), client: admission.admission_client() }
    }

    /// The same session through another Admission.
    pub fn through(&self, admission: &Service) -> Self {
        Self::at(admission, &self.id)
    }

    pub fn client(&self) -> AdmissionClient<Channel> {
        self.client.clone()
    }

    /// The session as Runner and Recovery name it.
    pub fn reference(&self) -> v1::SessionRef {
        v1::SessionRef { tenant: "default".into(), session_id: self.id.clone() }
    }

    /// A plain prompt, to change and then `send`.
    pub fn request(&self, text: &str) -> v1::PromptRequest {
        let prompt = v1::Prompt { text: text.into(), ..Default::default() };
        v1::PromptRequest { session_id: self.id.clone(), prompt: Some(prompt), ..Default::default() }
    }

    pub async fn send(&self, request: v1::PromptRequest) -> v1::PromptResponse {
        succeed("prompt", self.client().prompt(request)).await
    }

    /// Admits a steer and returns its id.
    pub async fn prompt(&self, text: &str) -> String {
        self.send(self.request(text)).await.input_id
    }

    /// Admits a queued input and returns its id.
    pub async fn queue(&self, text: &str) -> String {
        let delivery = v1::Delivery::Queue.into();
        self.send(v1::PromptRequest { delivery, ..self.request(text) }).await.input_id
    }

    /// Admits a steer with `resume = false` and returns its id.
    pub async fn hold(&self, text: &str) -> String {
        self.send(v1::PromptRequest { resume: Some(false), ..self.request(text) }).await.input_id
    }

    /// Prompts, and returns the text of the answer.
    pub async fn ask(&self, text: &str) -> String {
        self.answer(&self.prompt(text).await).await
    }

    /// Waits for the input to be answered, and returns the text.
    pub async fn answer(&self, input_id: &str) -> String {
        let end = self.wait_for(input_id).await;
        assert_eq!(end.outcome(), v1::Outcome::Answered, "{:?}", end.error);
        end.message.expect("an answer has a message").text()
    }

    /// Waits until the session owes no work.
    pub async fn wait(&self) -> v1::WaitResponse {
        call!(self, wait, WaitRequest { through_outages: true })
    }

    pub async fn wait_for(&self, input_id: &str) -> v1::WaitResponse {
        call!(self, wait, WaitRequest { input_id: input_id.into(), through_outages: true })
    }

    pub async fn get(&self) -> v1::Session {
        call!(self, get_session, GetSessionRequest {})
    }

    pub async fn status(&self) -> v1::SessionStatus {
        self.get().await.status()
    }

    pub async fn interrupt(&self) -> v1::Session {
        call!(self, interrupt, InterruptRequest {})
    }

    pub async fn resume(&self) -> v1::Session {
        call!(self, resume, ResumeRequest {})
    }

    pub async fn input(&self, input_id: &str) -> v1::Input {
        call!(self, get_input, GetInputRequest { input_id: input_id.into() })
    }

    pub async fn inputs(&self) -> Vec<v1::Input> {
        list!(self, list_inputs, ListInputsRequest, inputs)
    }

    pub async fn messages(&self) -> Vec<v1::Message> {
        list!(self, list_messages, ListMessagesRequest, messages)
    }

    pub async fn requests(&self) -> Vec<v1::Request> {
        list!(self, list_requests, ListRequestsRequest, requests)
    }

    /// Waits until the session parks, and returns its open requests.
    pub async fn parked(&self) -> Vec<v1::Request> {
        let end = self.wait().await;
        assert_eq!(end.outcome(), v1::Outcome::NeedsReply, "{end:?}");
        end.requests
    }

    pub async fn reply(&self, request: &v1::Request, reply: v1::Reply) -> v1::Request {
        call!(self, reply, ReplyRequest { request_id: request.id.clone(), reply: Some(reply) })
    }

    pub async fn claim(
        &self,
        request_id: &str,
        claim_id: &str,
        idempotent: bool,
    ) -> Result<v1::ClaimCallResponse, Status> {
        let (session_id, request_id, claim_id) = (self.id.clone(), request_id.into(), claim_id.into());
        let request =
            v1::ClaimCallRequest { session_id, request_id, claim_id, idempotent, worker: "test".into() };
        within("a claim", self.client().claim_call(request)).await.map(Response::into_inner)
    }

    /// Replies as the holder of a claim, or with none if its id is empty.
    pub async fn finish(
        &self,
        request_id: &str,
        claim_id: &str,
        reply: v1::Reply,
    ) -> Result<v1::Request, Status> {
        let (session_id, request_id, claim_id) = (self.id.clone(), request_id.into(), claim_id.into());
        let request = v1::ReplyRequest { session_id, request_id, claim_id, reply: Some(reply) };
        within("a reply", self.client().reply(request)).await.map(Response::into_inner)
    }

    /// The text of each message.
    pub async fn texts(&self) -> Vec<String> {
        self.messages().await.iter().map(MessageExt::text).collect()
    }

    /// Every tool call in the transcript, with its result.
    pub async fn calls(&self) -> Vec<v1::ToolCall> {
        self.messages().await.iter().flat_map(MessageExt::calls).collect()
    }

    /// The whole log, which is checked for gaps.
    pub async fn events(&self) -> Vec<v1::Event> {
        let events = list!(self, list_events, ListEventsRequest, events);
        assert!(events.iter().zip(1..).all(|(event, seq)| event.seq == seq), "the log has a gap");
        events
    }

    /// Subscribes from the start, with deltas, and reads up to the caught-up marker.
    pub async fn subscribe(&self) -> Subscription {
        let mut subscription = self.subscribe_after(0, true).await;
        subscription.catch_up().await;
        subscription
    }

    /// Subscribes and reads nothing yet.
    pub async fn subscribe_after(&self, after_seq: i64, deltas: bool) -> Subscription {
        let stream = call!(self, subscribe, SubscribeRequest { after_seq: after_seq, deltas: deltas });
        Subscription::new(stream, after_seq)
    }
}
