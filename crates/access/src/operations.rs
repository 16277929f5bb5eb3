//! The scope that each operation needs. One that is missing here cannot be authorized, so its route does not compile.

use rewake_api::{
    Scope,
    v1::{self, RequestKind, reply},
};

/// An operation, named by its request.
pub trait Operation {
    /// A key needs all of these.
    const SCOPES: &[Scope];

    /// Scopes of which any is enough by itself for this very request.
    fn lesser_scopes(&self) -> &'static [Scope] {
        &[]
    }
}

macro_rules! operations {
    ($($request:ident: $scope:ident $(+ $also:ident)* $(, or $lesser:ident)?;)*) => {
        $(impl Operation for v1::$request {
            const SCOPES: &[Scope] = &[Scope::$scope $(, Scope::$also)*];

            $(fn lesser_scopes(&self) -> &'static [Scope] {
                $lesser(self)
            })?
        })*
    };
}

operations! {
    CreateSessionRequest: Prompt;
    GetSessionRequest: Read;
    ListSessionsRequest: Read;
    ForkSessionRequest: Prompt;
    DeleteSessionRequest: Manage;

    PromptRequest: Prompt;
    GetInputRequest: Read;
    ListInputsRequest: Read;
    CancelInputRequest: Prompt;

    ResumeRequest: Prompt;
    RetryTurnRequest: Prompt;
    InterruptRequest: Prompt;
    WaitRequest: Read;
    CompactRequest: Prompt;
    SwitchAgentRequest: Prompt;
    SwitchModelRequest: Prompt;
    SetInstructionsRequest: Prompt;
    SetClientToolsRequest: Prompt;

    GetRequestRequest: Read;
    ListRequestsRequest: Read;
    ReplyRequest: Approve, or to_answer;
    ClaimCallRequest: Work, or to_run_own_tools;
    RenewClaimsRequest: Work, or to_run_own_tools;
    WorkRequest: Work;

    ListAgentsRequest: Read;
    PutAgentRequest: Manage;
    GetAgentRequest: Read;
    ListAgentRevisionsRequest: Read;
    DeleteAgentRequest: Manage;

    SetBudgetRequest: Manage, or to_set_tenants;
    DeleteBudgetRequest: Manage, or to_delete_tenants;
    ListBudgetsRequest: Manage;

    PutScheduleRequest: Manage + Prompt;
    GetScheduleRequest: Read;
    ListSchedulesRequest: Read;
    PauseScheduleRequest: Manage;
    ResumeScheduleRequest: Manage;
    RunScheduleRequest: Manage + Prompt;
    DeleteScheduleRequest: Manage;
    ListNoticesRequest: Read;
    FollowFeedRequest: Read;
    EraseSubjectRequest: Manage;
    GetErasureRequest: Manage;
    GetMessageRequest: Read;
    ListMessagesRequest: Read;
    GetContextRequest: Read;
    ReadAttachmentRequest: Read;
    ListUsageRequest: Manage;
    SumUsageRequest: Manage;
    ListEventsRequest: Read;
    SubscribeRequest: Read;
    PromptAndSubscribeRequest: Prompt + Read;

    RecoverRequest: Operator;
    GetStatusRequest: Operator;
    ListQuarantinedRequest: Operator;
    RetryQuarantinedRequest: Operator;
    DiscardQuarantinedRequest: Operator;
    ListDeliveriesRequest: Operator;
    RetryDeliveriesRequest: Operator;
}

/// Whoever may prompt may also answer a question or give a client-side tool's result. An application that
/// does so then needs no key that could approve.
fn to_answer(request: &v1::ReplyRequest) -> &'static [Scope] {
    match request.reply.as_ref().and_then(|reply| reply.kind.as_ref()) {
        Some(reply::Kind::Output(_) | reply::Kind::Error(_)) if !request.claim_id.is_empty() => {
            &[Scope::Prompt, Scope::Work]
        }
        Some(reply::Kind::Answer(_) | reply::Kind::Output(_) | reply::Kind::Error(_)) => &[Scope::Prompt],
        Some(reply::Kind::Approve(_) | reply::Kind::Decline(_)) | None => &[],
    }
}

fn to_set_tenants(request: &v1::SetBudgetRequest) -> &'static [Scope] {
    for_tenants_budget(request.budget.as_ref())
}

fn to_delete_tenants(request: &v1::DeleteBudgetRequest) -> &'static [Scope] {
    for_tenants_budget(request.budget.as_ref())
}

/// That also needs this scope, which [`crate::Caller::tenant_of_budget`] sees to.
fn for_tenants_budget(budget: Option<&v1::Budget>) -> &'static [Scope] {
    if budget.is_some_and(|budget| budget.scope() == v1::BudgetScope::Tenant) {
        &[Scope::Operator]
    } else {
        &[]
    }
}

fn to_run_own_tools<R>(_: &R) -> &'static [Scope] {
    &[Scope::Prompt, Scope::Approve]
}

/// What it also takes to claim a request of this kind or to reply to it. Any one of these will do. So a worker reaches
/// only pools' calls, and whoever may merely prompt cannot make up their results.
pub(crate) fn to_handle(kind: RequestKind, is_claimant: bool) -> &'static [Scope] {
    match (kind, is_claimant) {
        (RequestKind::PoolTool, true) => &[Scope::Work],
        (RequestKind::PoolTool, false) => &[Scope::Approve],
        _ => &[Scope::Prompt, Scope::Approve],
    }
}
