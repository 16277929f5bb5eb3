//! Admission's service, called in process as the sender of one HTTP request.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use rewake_api::v1::{self, admission_server::Admission};
use tonic::{Code, Extensions, Request, Status, metadata::MetadataMap};

pub type Subscription = BoxStream<'static, Result<v1::SubscribeResponse, Status>>;

pub struct Api<A> {
    admission: Arc<A>,
    /// They carry the caller, so every call has that caller's rights and limits.
    extensions: Extensions,
}

macro_rules! calls {
    ($($name:ident($request:ident) $(.$adapt:ident())? => $response:ty;)*) => {$(
        pub async fn $name(&self, message: v1::$request) -> Result<$response, Status> {
            let request = Request::from_parts(MetadataMap::new(), self.extensions.clone(), message);
            Ok(self.admission.$name(request).await?.into_inner()$(.$adapt())?)
        }
    )*};
}

impl<A: Admission> Api<A> {
    pub fn new(admission: Arc<A>, extensions: Extensions) -> Self {
        Self { admission, extensions }
    }

    calls! {
        create_session(CreateSessionRequest) => v1::Session;
        get_session(GetSessionRequest) => v1::Session;
        list_sessions(ListSessionsRequest) => v1::ListSessionsResponse;
        switch_agent(SwitchAgentRequest) => v1::Session;
        set_client_tools(SetClientToolsRequest) => v1::Session;
        prompt(PromptRequest) => v1::PromptResponse;
        get_input(GetInputRequest) => v1::Input;
        list_inputs(ListInputsRequest) => v1::ListInputsResponse;
        interrupt(InterruptRequest) => v1::Session;
        wait(WaitRequest) => v1::WaitResponse;
        list_requests(ListRequestsRequest) => v1::ListRequestsResponse;
        reply(ReplyRequest) => v1::Request;
        get_message(GetMessageRequest) => v1::Message;
        list_messages(ListMessagesRequest) => v1::ListMessagesResponse;
        read_attachment(ReadAttachmentRequest) => v1::ReadAttachmentResponse;
        subscribe(SubscribeRequest).boxed() => Subscription;
        prompt_and_subscribe(PromptAndSubscribeRequest).boxed() => Subscription;
    }

    pub async fn find_session(&self, id: &str) -> Result<Option<v1::Session>, Status> {
        found(self.get_session(v1::GetSessionRequest { session_id: id.into() }).await)
    }

    pub async fn find_input(&self, session: &str, id: &str) -> Result<Option<v1::Input>, Status> {
        found(self.get_input(v1::GetInputRequest { session_id: session.into(), input_id: id.into() }).await)
    }

    /// Whether a message with this id was ever taken. A fork has messages whose inputs are its parent's.
    pub async fn has_taken(&self, session: &v1::Session, id: &str) -> Result<bool, Status> {
        let is_input = self.find_input(&session.id, id).await?.is_some();
        if is_input || session.parent_session_id.is_empty() {
            return Ok(is_input);
        }
        let request = v1::GetMessageRequest { session_id: session.id.clone(), message_id: id.into() };
        Ok(found(self.get_message(request).await)?.is_some())
    }
}

fn found<T>(result: Result<T, Status>) -> Result<Option<T>, Status> {
    match result {
        Err(status) if status.code() == Code::NotFound => Ok(None),
        other => other.map(Some),
    }
}
