//! The scope that each operation needs. One that is missing here cannot be authorized, so its route does not compile.

use rewake_api::{
    Scope,
    v1::{self, reply},
};

/// An operation, named by its request.
pub trait Operation {
    /// A key needs all of these.
    const SCOPES: &[Scope];

    /// A scope that is enough by itself for this very request.
    fn lesser_scope(&self) -> Option<Scope>;
}

macro_rules! operations {
    ($($request:ident: $scope:ident $(+ $also:ident)* $(, or $lesser:ident)?;)*) => {
        $(impl Operation for v1::$request {
            const SCOPES: &[Scope] = &[Scope::$scope $(, Scope::$also)*];

            fn lesser_scope(&self) -> Option<Scope> {
                None$(.or($lesser(self)))?
            }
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

    ListAgentsRequest: Read;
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
}

/// Whoever may prompt may also answer a question or give a client-side tool's result. An application that
/// does so then needs no key that could approve.
fn to_answer(request: &v1::ReplyRequest) -> Option<Scope> {
    let kind = request.reply.as_ref()?.kind.as_ref()?;
    matches!(kind, reply::Kind::Answer(_) | reply::Kind::Output(_) | reply::Kind::Error(_))
        .then_some(Scope::Prompt)
}
