//! The gRPC surface: each RPC is authorized, counted and given to the method of the same name, and its caller is shown
//! what they may see of the result. Errors become statuses here.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use rewake_access::{Caller, Shown};
use rewake_api::v1::{self, admission_server};
use rewake_common::authorize;
use tonic::{Request, Response, Status, Streaming};

use crate::{Admission, work::Offers};

pub struct Service(pub(crate) Arc<Admission>);

type Stream<T> = BoxStream<'static, Result<T, Status>>;

fn one<T: Shown>(caller: Caller, response: Result<T, v1::Error>) -> Result<T, Status> {
    Ok(caller.show(response)?)
}

fn stream<T: Shown + 'static>(
    caller: Caller,
    opened: Result<BoxStream<'static, Result<T, v1::Error>>, v1::Error>,
) -> Result<Stream<T>, Status> {
    let responses = opened.map_err(|error| caller.show_error(error))?;
    Ok(responses.map(move |response| Ok(caller.show(response)?)).boxed())
}

macro_rules! rpcs {
    ($($name:ident($request:ident) => $shape:ident $response:ty;)*) => {
        #[tonic::async_trait]
        impl admission_server::Admission for Service {
            type SubscribeStream = Stream<v1::SubscribeResponse>;
            type PromptAndSubscribeStream = Stream<v1::SubscribeResponse>;
            type FollowFeedStream = Stream<v1::FollowFeedResponse>;
            type WorkStream = Offers;

            async fn work(&self, request: Request<Streaming<v1::WorkRequest>>) -> Result<Response<Offers>, Status> {
                let (metadata, extensions, requests) = request.into_parts();
                let (caller, _) = authorize(Request::from_parts(metadata, extensions, v1::WorkRequest::default()))?;
                self.0.quotas.count_request(caller.account())?;
                Ok(Response::new(self.0.work(&caller, requests).await?))
            }

            async fn renew_claims(
                &self,
                request: Request<v1::RenewClaimsRequest>,
            ) -> Result<Response<v1::RenewClaimsResponse>, Status> {
                let (caller, request) = authorize(request)?;
                self.0.quotas.count_renewal(caller.account())?;
                Ok(Response::new(caller.show(self.0.renew_claims(&caller, request).await)?))
            }

            $(async fn $name(&self, request: Request<v1::$request>) -> Result<Response<$response>, Status> {
                let (caller, request) = authorize(request)?;
                self.0.quotas.count_request(caller.account())?;
                let _turn = self.0.check_reach(&caller).await.map_err(|error| caller.show_error(error))?;
                let result = self.0.$name(&caller, request).await;
                $shape(caller, result).map(Response::new)
            })*
        }
    };
}

rpcs! {
    create_session(CreateSessionRequest) => one v1::Session;
    get_session(GetSessionRequest) => one v1::Session;
    list_sessions(ListSessionsRequest) => one v1::ListSessionsResponse;
    update_session(UpdateSessionRequest) => one v1::Session;
    fork_session(ForkSessionRequest) => one v1::Session;
    delete_session(DeleteSessionRequest) => one v1::DeleteSessionResponse;

    prompt(PromptRequest) => one v1::PromptResponse;
    get_input(GetInputRequest) => one v1::Input;
    list_inputs(ListInputsRequest) => one v1::ListInputsResponse;
    cancel_input(CancelInputRequest) => one v1::Input;

    resume(ResumeRequest) => one v1::Session;
    retry_turn(RetryTurnRequest) => one v1::RetryTurnResponse;
    interrupt(InterruptRequest) => one v1::Session;
    wait(WaitRequest) => one v1::WaitResponse;
    compact(CompactRequest) => one v1::Session;
    switch_agent(SwitchAgentRequest) => one v1::Session;
    switch_model(SwitchModelRequest) => one v1::Session;
    set_instructions(SetInstructionsRequest) => one v1::Session;
    set_client_tools(SetClientToolsRequest) => one v1::Session;

    get_request(GetRequestRequest) => one v1::Request;
    list_requests(ListRequestsRequest) => one v1::ListRequestsResponse;
    reply(ReplyRequest) => one v1::Request;
    claim_call(ClaimCallRequest) => one v1::ClaimCallResponse;

    list_agents(ListAgentsRequest) => one v1::ListAgentsResponse;
    put_agent(PutAgentRequest) => one v1::AgentRevision;
    get_agent(GetAgentRequest) => one v1::AgentRevision;
    list_agent_revisions(ListAgentRevisionsRequest) => one v1::ListAgentRevisionsResponse;
    delete_agent(DeleteAgentRequest) => one v1::AgentRevision;

    set_budget(SetBudgetRequest) => one v1::Budget;
    delete_budget(DeleteBudgetRequest) => one v1::DeleteBudgetResponse;
    list_budgets(ListBudgetsRequest) => one v1::ListBudgetsResponse;

    put_schedule(PutScheduleRequest) => one v1::Schedule;
    get_schedule(GetScheduleRequest) => one v1::Schedule;
    list_schedules(ListSchedulesRequest) => one v1::ListSchedulesResponse;
    pause_schedule(PauseScheduleRequest) => one v1::Schedule;
    resume_schedule(ResumeScheduleRequest) => one v1::Schedule;
    run_schedule(RunScheduleRequest) => one v1::Firing;
    delete_schedule(DeleteScheduleRequest) => one v1::DeleteScheduleResponse;
    list_notices(ListNoticesRequest) => one v1::ListNoticesResponse;
    follow_feed(FollowFeedRequest) => stream Stream<v1::FollowFeedResponse>;
    erase_subject(EraseSubjectRequest) => one v1::Erasure;
    get_erasure(GetErasureRequest) => one v1::Erasure;
    create_token(CreateTokenRequest) => one v1::Token;
    get_identity(GetIdentityRequest) => one v1::Identity;
    list_tenants(ListTenantsRequest) => one v1::ListTenantsResponse;
    get_overview(GetOverviewRequest) => one v1::Overview;
    get_message(GetMessageRequest) => one v1::Message;
    list_messages(ListMessagesRequest) => one v1::ListMessagesResponse;
    get_context(GetContextRequest) => one v1::GetContextResponse;
    read_attachment(ReadAttachmentRequest) => one v1::ReadAttachmentResponse;
    list_usage(ListUsageRequest) => one v1::ListUsageResponse;
    sum_usage(SumUsageRequest) => one v1::SumUsageResponse;
    list_events(ListEventsRequest) => one v1::ListEventsResponse;
    subscribe(SubscribeRequest) => stream Stream<v1::SubscribeResponse>;
    prompt_and_subscribe(PromptAndSubscribeRequest) => stream Stream<v1::SubscribeResponse>;
}
