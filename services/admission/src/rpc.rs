//! The gRPC surface: each RPC is authorized, counted and given to the method of the same name. Errors become
//! statuses here.

use std::sync::Arc;

use futures::{TryStreamExt, stream::ErrInto};
use rewake_api::v1::{self, admission_server};
use rewake_common::authorize;
use tonic::{Request, Response, Status, Streaming};

use crate::{Admission, notices::Following, subscriber::Subscription, work::Offers};

pub struct Service(pub(crate) Arc<Admission>);

type Stream = ErrInto<Subscription, Status>;

macro_rules! rpcs {
    ($($name:ident($request:ident) $(.$adapt:ident())? => $response:ty;)*) => {
        #[tonic::async_trait]
        impl admission_server::Admission for Service {
            type SubscribeStream = Stream;
            type PromptAndSubscribeStream = Stream;
            type FollowFeedStream = ErrInto<Following, Status>;
            type WorkStream = Offers;

            async fn work(&self, request: Request<Streaming<v1::WorkRequest>>) -> Result<Response<Offers>, Status> {
                let (metadata, extensions, requests) = request.into_parts();
                let (caller, _) = authorize(Request::from_parts(metadata, extensions, v1::WorkRequest::default()))?;
                self.0.quotas.count_request(&caller.tenant)?;
                Ok(Response::new(self.0.work(&caller, requests).await?))
            }

            async fn renew_claims(
                &self,
                request: Request<v1::RenewClaimsRequest>,
            ) -> Result<Response<v1::RenewClaimsResponse>, Status> {
                let (caller, request) = authorize(request)?;
                self.0.quotas.count_renewal(&caller.tenant)?;
                Ok(Response::new(self.0.renew_claims(&caller, request).await?))
            }

            $(async fn $name(&self, request: Request<v1::$request>) -> Result<Response<$response>, Status> {
                let (caller, request) = authorize(request)?;
                self.0.quotas.count_request(&caller.tenant)?;
                Ok(Response::new(self.0.$name(&caller, request).await?$(.$adapt())?))
            })*
        }
    };
}

rpcs! {
    create_session(CreateSessionRequest) => v1::Session;
    get_session(GetSessionRequest) => v1::Session;
    list_sessions(ListSessionsRequest) => v1::ListSessionsResponse;
    fork_session(ForkSessionRequest) => v1::Session;
    delete_session(DeleteSessionRequest) => v1::DeleteSessionResponse;

    prompt(PromptRequest) => v1::PromptResponse;
    get_input(GetInputRequest) => v1::Input;
    list_inputs(ListInputsRequest) => v1::ListInputsResponse;
    cancel_input(CancelInputRequest) => v1::Input;

    resume(ResumeRequest) => v1::Session;
    retry_turn(RetryTurnRequest) => v1::RetryTurnResponse;
    interrupt(InterruptRequest) => v1::Session;
    wait(WaitRequest) => v1::WaitResponse;
    compact(CompactRequest) => v1::Session;
    switch_agent(SwitchAgentRequest) => v1::Session;
    switch_model(SwitchModelRequest) => v1::Session;
    set_instructions(SetInstructionsRequest) => v1::Session;
    set_client_tools(SetClientToolsRequest) => v1::Session;

    get_request(GetRequestRequest) => v1::Request;
    list_requests(ListRequestsRequest) => v1::ListRequestsResponse;
    reply(ReplyRequest) => v1::Request;
    claim_call(ClaimCallRequest) => v1::ClaimCallResponse;

    list_agents(ListAgentsRequest) => v1::ListAgentsResponse;
    put_agent(PutAgentRequest) => v1::AgentRevision;
    get_agent(GetAgentRequest) => v1::AgentRevision;
    list_agent_revisions(ListAgentRevisionsRequest) => v1::ListAgentRevisionsResponse;
    delete_agent(DeleteAgentRequest) => v1::AgentRevision;

    set_budget(SetBudgetRequest) => v1::Budget;
    delete_budget(DeleteBudgetRequest) => v1::DeleteBudgetResponse;
    list_budgets(ListBudgetsRequest) => v1::ListBudgetsResponse;

    put_schedule(PutScheduleRequest) => v1::Schedule;
    get_schedule(GetScheduleRequest) => v1::Schedule;
    list_schedules(ListSchedulesRequest) => v1::ListSchedulesResponse;
    pause_schedule(PauseScheduleRequest) => v1::Schedule;
    resume_schedule(ResumeScheduleRequest) => v1::Schedule;
    run_schedule(RunScheduleRequest) => v1::Firing;
    delete_schedule(DeleteScheduleRequest) => v1::DeleteScheduleResponse;
    list_notices(ListNoticesRequest) => v1::ListNoticesResponse;
    follow_feed(FollowFeedRequest).err_into() => ErrInto<Following, Status>;
    erase_subject(EraseSubjectRequest) => v1::Erasure;
    get_erasure(GetErasureRequest) => v1::Erasure;
    get_message(GetMessageRequest) => v1::Message;
    list_messages(ListMessagesRequest) => v1::ListMessagesResponse;
    get_context(GetContextRequest) => v1::GetContextResponse;
    read_attachment(ReadAttachmentRequest) => v1::ReadAttachmentResponse;
    list_usage(ListUsageRequest) => v1::ListUsageResponse;
    sum_usage(SumUsageRequest) => v1::SumUsageResponse;
    list_events(ListEventsRequest) => v1::ListEventsResponse;
    subscribe(SubscribeRequest).err_into() => Stream;
    prompt_and_subscribe(PromptAndSubscribeRequest).err_into() => Stream;
}
