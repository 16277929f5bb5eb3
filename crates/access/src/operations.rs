//! The scope that each operation needs, and what an end user may do with it. One that is missing here cannot be
//! authorized, so its route does not compile.

use rewake_api::{
    Scope,
    v1::{self, RequestKind, reply},
};

use crate::end_user::{self, Confined, EndUser, Reach};

/// An operation, named by its request.
pub trait Operation {
    /// A key needs all of these.
    const SCOPES: &[Scope];

    /// Scopes of which any is enough by itself for this very request.
    fn lesser_scopes(&self) -> &'static [Scope] {
        &[]
    }

    fn confine(&mut self, user: &EndUser) -> Confined;
}

/// The three usual rules are about the session that the request names. Any other is a function of `end_user`.
macro_rules! confine {
    (sees, $request:ident, $user:ident) => {
        Ok(Reach::Sees($request.session_id.clone()))
    };
    (changes, $request:ident, $user:ident) => {
        Ok(Reach::Changes($request.session_id.clone()))
    };
    (starts, $request:ident, $user:ident) => {
        Ok(Reach::Starts { id: $request.session_id.clone(), creates: false })
    };
    ($rule:ident, $request:ident, $user:ident) => {
        end_user::$rule($request, $user)
    };
}

macro_rules! operations {
    ($($request:ident: $scope:ident $(+ $also:ident)* $(, or $lesser:ident)? => $rule:tt;)*) => {
        $(impl Operation for v1::$request {
            const SCOPES: &[Scope] = &[Scope::$scope $(, Scope::$also)*];

            $(fn lesser_scopes(&self) -> &'static [Scope] {
                $lesser(self)
            })?

            fn confine(&mut self, _user: &EndUser) -> Confined {
                confine!($rule, self, _user)
            }
        })*
    };
}

operations! {
    CreateSessionRequest: Prompt => creating;
    GetSessionRequest: Read => sees;
    ListSessionsRequest: Read => listing_sessions;
    UpdateSessionRequest: Prompt => changes;
    ForkSessionRequest: Prompt => forking;
    DeleteSessionRequest: Manage => changes;

    PromptRequest: Prompt => starts;
    GetInputRequest: Read => sees;
    ListInputsRequest: Read => sees;
    CancelInputRequest: Prompt => changes;

    ResumeRequest: Prompt => starts;
    RetryTurnRequest: Prompt => starts;
    InterruptRequest: Prompt => changes;
    WaitRequest: Read => sees;
    CompactRequest: Prompt => never;
    SwitchAgentRequest: Prompt => switching;
    SwitchModelRequest: Prompt => never;
    SetInstructionsRequest: Prompt => never;
    SetClientToolsRequest: Prompt => declaring;

    GetRequestRequest: Read => sees;
    ListRequestsRequest: Read => listing_requests;
    ReplyRequest: Approve, or to_answer => replying;
    ClaimCallRequest: Work, or to_run_own_tools => changes;
    RenewClaimsRequest: Work, or to_run_own_tools => always;
    WorkRequest: Work => never;

    ListAgentsRequest: Read => always;
    PutAgentRequest: Manage => never;
    GetAgentRequest: Read => never;
    ListAgentRevisionsRequest: Read => never;
    DeleteAgentRequest: Manage => never;

    SetBudgetRequest: Manage, or to_set_tenants => never;
    DeleteBudgetRequest: Manage, or to_delete_tenants => never;
    ListBudgetsRequest: Manage => never;

    PutScheduleRequest: Manage + Prompt => never;
    GetScheduleRequest: Read => never;
    ListSchedulesRequest: Read => never;
    PauseScheduleRequest: Manage => never;
    ResumeScheduleRequest: Manage => never;
    RunScheduleRequest: Manage + Prompt => never;
    DeleteScheduleRequest: Manage => never;
    ListNoticesRequest: Read => listing_notices;
    FollowFeedRequest: Read => following;
    EraseSubjectRequest: Manage => never;
    GetErasureRequest: Manage => never;
    CreateTokenRequest: Manage => never;
    ListTenantsRequest: AnyTenant => never;
    GetOverviewRequest: Read => never;
    GetMessageRequest: Read => sees;
    ListMessagesRequest: Read => sees;
    GetContextRequest: Read => never;
    ReadAttachmentRequest: Read => sees;
    ListUsageRequest: Manage => never;
    SumUsageRequest: Manage => never;
    ListEventsRequest: Read => sees;
    SubscribeRequest: Read => sees;
    PromptAndSubscribeRequest: Prompt + Read => prompting;

    RecoverRequest: Operator => never;
    GetStatusRequest: Operator => never;
    ListQuarantinedRequest: Operator => never;
    RetryQuarantinedRequest: Operator => never;
    DiscardQuarantinedRequest: Operator => never;
    ListDeliveriesRequest: Operator => never;
    RetryDeliveriesRequest: Operator => never;
}

impl Operation for v1::GetIdentityRequest {
    const SCOPES: &[Scope] = &[];

    fn confine(&mut self, user: &EndUser) -> Confined {
        end_user::always(self, user)
    }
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
