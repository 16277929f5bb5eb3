//! The gRPC surface: a table from each RPC to the scope that it needs and the method of the same name.

use std::sync::Arc;

use rewake_api::{
    Scope,
    v1::{self, admission_server},
};
use rewake_common::Caller;
use tonic::{Request, Response, Status};

use crate::{Admission, subscriber::Subscription};

pub struct Service(pub(crate) Arc<Admission>);

macro_rules! rpcs {
    ($($scope:ident $name:ident($request:ident) $(or $other:path)? => $response:ty;)*) => {
        #[tonic::async_trait]
        impl admission_server::Admission for Service {
            type SubscribeStream = Subscription;
            type PromptAndSubscribeStream = Subscription;

            $(async fn $name(&self, mut request: Request<v1::$request>) -> Result<Response<$response>, Status> {
                let other_scope = None$(.or($other(request.get_ref())))?;
                let caller = Caller::of_either(&mut request, Scope::$scope, other_scope)?;
                self.0.quotas.count_request(&caller.tenant)?;
                self.0.$name(&caller, request.into_inner()).await.map(Response::new)
            })*
        }
    };
}

rpcs! {
    Prompt  create_session(CreateSessionRequest) => v1::Session;
    Read    get_session(GetSessionRequest) => v1::Session;
    Read    list_sessions(ListSessionsRequest) => v1::ListSessionsResponse;
    Prompt  fork_session(ForkSessionRequest) => v1::Session;
    Manage  delete_session(DeleteSessionRequest) => v1::DeleteSessionResponse;

    Prompt  prompt(PromptRequest) => v1::PromptResponse;
    Read    get_input(GetInputRequest) => v1::Input;
    Read    list_inputs(ListInputsRequest) => v1::ListInputsResponse;
    Prompt  cancel_input(CancelInputRequest) => v1::Input;

    Prompt  resume(ResumeRequest) => v1::Session;
    Prompt  interrupt(InterruptRequest) => v1::Session;
    Read    wait(WaitRequest) => v1::WaitResponse;
    Prompt  compact(CompactRequest) => v1::Session;
    Prompt  switch_agent(SwitchAgentRequest) => v1::Session;
    Prompt  switch_model(SwitchModelRequest) => v1::Session;
    Prompt  set_instructions(SetInstructionsRequest) => v1::Session;
    Prompt  set_client_tools(SetClientToolsRequest) => v1::Session;

    Read    get_request(GetRequestRequest) => v1::Request;
    Read    list_requests(ListRequestsRequest) => v1::ListRequestsResponse;
    Approve reply(ReplyRequest) or crate::requests::lesser_scope => v1::Request;

    Read    list_agents(ListAgentsRequest) => v1::ListAgentsResponse;
    Read    get_message(GetMessageRequest) => v1::Message;
    Read    list_messages(ListMessagesRequest) => v1::ListMessagesResponse;
    Read    get_context(GetContextRequest) => v1::GetContextResponse;
    Read    read_attachment(ReadAttachmentRequest) => v1::ReadAttachmentResponse;
    Manage  list_usage(ListUsageRequest) => v1::ListUsageResponse;
    Read    list_events(ListEventsRequest) => v1::ListEventsResponse;
    Read    subscribe(SubscribeRequest) => Subscription;
    Prompt  prompt_and_subscribe(PromptAndSubscribeRequest) => Subscription;
}
