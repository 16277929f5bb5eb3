//! What an end user is not shown: system prompts, context, who else acted, and what providers, tools and operators wrote
//! in errors. A response that is missing here cannot be sent.

use rewake_api::v1::{self, ErrorReason, event::Kind, message, part, subscribe_response};

use crate::EndUser;

pub trait Shown {
    fn hide_from(&mut self, user: &EndUser);
}

impl<T: Shown> Shown for Option<T> {
    fn hide_from(&mut self, user: &EndUser) {
        self.iter_mut().for_each(|it| it.hide_from(user));
    }
}

impl<T: Shown> Shown for Vec<T> {
    fn hide_from(&mut self, user: &EndUser) {
        self.iter_mut().for_each(|it| it.hide_from(user));
    }
}

/// Each type with the fields that are emptied, and those that have something to hide inside.
macro_rules! shown {
    ($($type:ident $(, without $($cleared:ident)+)? $(=> $($inner:ident)+)?;)*) => {
        $(impl Shown for v1::$type {
            fn hide_from(&mut self, _user: &EndUser) {
                $($(self.$cleared = Default::default();)+)?
                $($(self.$inner.hide_from(_user);)+)?
            }
        })*
    };
}

shown! {
    Session, without context quarantine_reason pool_calls => outage last_error;
    SessionCreated, without context;
    Outage => error;
    LoadedSkill, without text;
    SummaryMessage, without text skills;
    AssistantMessage => parts error;
    Request;
    WaitResponse => error message outage;
    ClaimCallResponse, without context trace_parent;
    ListInputsResponse => inputs;
    ListMessagesResponse => messages;
    ListEventsResponse => events;
    ListRequestsResponse;
    PromptResponse;
    Identity, without key_name;
    RetryTurnResponse;
    RenewClaimsResponse;
    ReadAttachmentResponse;
    DeleteSessionResponse;
}

/// The responses of calls that an end user cannot make.
macro_rules! never_shown {
    ($($type:ident),*) => {
        $(impl Shown for v1::$type {
            fn hide_from(&mut self, _: &EndUser) {
                *self = Self::default();
            }
        })*
    };
}

never_shown! {
    AgentRevision, Budget, DeleteBudgetResponse, DeleteScheduleResponse, Erasure, Firing, GetContextResponse,
    ListAgentRevisionsResponse, ListBudgetsResponse, ListSchedulesResponse, ListUsageResponse, Schedule, SumUsageResponse, Token,
    ListTenantsResponse, Overview
}

/// An error that is recorded in a session.
impl Shown for v1::Error {
    fn hide_from(&mut self, _: &EndUser) {
        self.message = in_plain_words(self.reason()).into();
    }
}

/// The error of a call. Those that speak only of the caller's own request keep their words.
pub(crate) fn refusal(error: v1::Error) -> v1::Error {
    use ErrorReason::*;
    match error.reason() {
        InvalidArgument | TooLarge | LimitReached | RateLimited | SessionNotFound | InputNotFound
        | MessageNotFound | AttachmentNotFound | RequestNotFound | PromptConflict | ReplyConflict
        | InputNotPending | RequestClosed | CallClaimed | ClaimLost | CursorOutOfRange | CursorExpired
        | SessionBusy | Unauthenticated | TokenExpired | PermissionDenied | DatabaseUnavailable
        | ShuttingDown | UpgradeUnderWay => error,
        // Whether it is another's, or once was, is none of their business.
        SessionConflict | SessionDeleted => SessionConflict.because("the session id is taken"),
        reason => reason.because(in_plain_words(reason)),
    }
}

fn in_plain_words(reason: ErrorReason) -> &'static str {
    use ErrorReason::*;
    match reason {
        BudgetSpent => "The usage limit has been reached.",
        Interrupted | ToolInterrupted => "This was stopped before it finished.",
        Declined | ToolDeclined => "This was declined.",
        ToolDenied => "This is not allowed.",
        ToolTimeout => "This did not finish in time.",
        ToolFailed | ToolUnknown | ToolInvalidArguments => "The tool failed.",
        ModelUnavailable | ModelRateLimited | ModelStreamBroken | ModelTimeout => {
            "The model is not available at the moment."
        }
        ModelContextOverflow => "The conversation has become too long.",
        ModelFiltered => "The model declined to answer.",
        ModelReplyCut | ModelReplyPaused | ModelReplyTooLarge | StepLimit => {
            "The answer could not be finished."
        }
        SessionQuarantined => "This conversation is on hold.",
        UnknownAgent => "This assistant is not available.",
        _ => "Something went wrong.",
    }
}

/// What Rewake itself tells the model quotes errors and skills.
fn hide_in_prompt(source: v1::Source, prompt: &mut Option<v1::Prompt>) {
    if source != v1::Source::User {
        *prompt = Some(v1::Prompt::default());
    }
}

impl Shown for v1::Input {
    fn hide_from(&mut self, user: &EndUser) {
        hide_in_prompt(self.source(), &mut self.prompt);
        self.error.hide_from(user);
    }
}

impl Shown for v1::Message {
    fn hide_from(&mut self, user: &EndUser) {
        match &mut self.kind {
            Some(message::Kind::User(said)) => {
                hide_in_prompt(said.source(), &mut said.prompt);
                said.skills.hide_from(user);
            }
            Some(message::Kind::Assistant(assistant)) => assistant.hide_from(user),
            Some(message::Kind::Summary(summary)) => summary.hide_from(user),
            Some(message::Kind::System(system)) => system.text.clear(),
            None => {}
        }
    }
}

impl Shown for v1::Part {
    fn hide_from(&mut self, user: &EndUser) {
        self.provider_data.clear();
        if let Some(part::Kind::ToolCall(call)) = &mut self.kind {
            call.result.hide_from(user);
        }
    }
}

impl Shown for v1::ToolResult {
    fn hide_from(&mut self, user: &EndUser) {
        if self.error.is_some() || self.skill_file || !self.loaded_skill.is_empty() {
            self.output.clear();
        }
        self.error.hide_from(user);
    }
}

impl Shown for v1::Event {
    fn hide_from(&mut self, user: &EndUser) {
        (self.author, self.trace_parent, self.idempotency_key) = Default::default();
        let Some(kind) = &mut self.kind else { return };
        match kind {
            Kind::SessionCreated(created) => created.hide_from(user),
            Kind::Forked(forked) => forked.session.hide_from(user),
            Kind::InstructionsSet(set) => set.instructions.clear(),
            Kind::EpochStarted(started) => started.system.clear(),
            Kind::SystemChanged(changed) => changed.system.clear(),
            Kind::InputAdmitted(admitted) => {
                hide_in_prompt(admitted.source(), &mut admitted.prompt);
                admitted.skills.hide_from(user);
            }
            Kind::TurnEnded(ended) => ended.error.hide_from(user),
            Kind::PartFinished(finished) => finished.part.hide_from(user),
            Kind::AttemptEnded(ended) => ended.provider_request_id.clear(),
            Kind::StepRetried(retried) => retried.error.hide_from(user),
            Kind::StepPostponed(postponed) => postponed.outage.hide_from(user),
            Kind::ToolCallFinished(finished) => finished.result.hide_from(user),
            Kind::StepEnded(ended) => ended.error.hide_from(user),
            Kind::AnswerRejected(rejected) => rejected.text.clear(),
            Kind::CallClaimed(claimed) => (claimed.claim_id, claimed.worker) = Default::default(),
            Kind::ClaimLapsed(lapsed) => lapsed.claim_id.clear(),
            Kind::TaskWaits(waits) => waits.over_budget.hide_from(user),
            Kind::CompactionStarted(started) => started.overflow.hide_from(user),
            Kind::CompactionEnded(ended) => {
                (ended.system, ended.provider_request_id) = Default::default();
                ended.summary.hide_from(user);
                ended.error.hide_from(user);
            }
            Kind::Quarantined(quarantined) => quarantined.reason.clear(),
            Kind::AgentSwitched(_)
            | Kind::ModelSwitched(_)
            | Kind::Resumed(_)
            | Kind::InterruptRequested(_)
            | Kind::CompactionRequested(_)
            | Kind::ClientToolsSet(_)
            | Kind::SessionUpdated(_)
            | Kind::Rewound(_)
            | Kind::InputArmed(_)
            | Kind::InputCancelled(_)
            | Kind::InputPromoted(_)
            | Kind::StepStarted(_)
            | Kind::ToolCallStarted(_)
            | Kind::RequestOpened(_)
            | Kind::RequestClosed(_)
            | Kind::TaskStarted(_)
            | Kind::TaskEnded(_)
            | Kind::ExecutionStarted(_)
            | Kind::ExecutionEnded(_)
            | Kind::Recovered(_)
            | Kind::QuarantineLifted(_) => {}
        }
    }
}

impl Shown for v1::SubscribeResponse {
    fn hide_from(&mut self, user: &EndUser) {
        use subscribe_response::Kind::*;
        match &mut self.kind {
            Some(Event(event)) => event.hide_from(user),
            Some(Outcome(outcome)) => outcome.hide_from(user),
            Some(Delta(_) | CaughtUp(_) | Heartbeat(_) | Receipt(_)) | None => {}
        }
    }
}

impl Shown for v1::ListSessionsResponse {
    fn hide_from(&mut self, user: &EndUser) {
        self.sessions.retain(|it| {
            user.reaches(&it.id, it.caller.as_ref().map_or("", |caller| &caller.root_session_id))
        });
        self.sessions.hide_from(user);
    }
}

impl Shown for v1::ListNoticesResponse {
    fn hide_from(&mut self, user: &EndUser) {
        self.notices.retain(|notice| user.reaches(&notice.session_id, &notice.root_session_id));
    }
}

impl Shown for v1::FollowFeedResponse {
    fn hide_from(&mut self, user: &EndUser) {
        self.notices.retain(|notice| user.reaches(&notice.session_id, &notice.root_session_id));
    }
}

impl Shown for v1::ListAgentsResponse {
    fn hide_from(&mut self, user: &EndUser) {
        let allowed = self.agents.drain(..).filter(|agent| user.may_choose(&agent.name).is_ok());
        self.agents = allowed
            .map(|it| v1::Agent { name: it.name, description: it.description, ..Default::default() })
            .collect();
    }
}
