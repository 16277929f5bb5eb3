//! What each kind of event means beyond the two folds: for the store's indexes, for a runner, and for older pods.

use std::{slice, time::Duration};

use rewake_api::v1::{self, Event, InputState, Outcome, UsagePurpose, event::Kind};

use crate::{Format, Seq};

/// Most events mean none of this.
#[derive(Default)]
pub struct Meaning<'a> {
    /// The oldest format that can hold the event.
    pub format: Format,
    pub creates: Option<&'a v1::SessionCreated>,
    pub updates: Option<&'a v1::SessionUpdated>,
    /// What a user has said.
    pub prompt: Option<&'a v1::Prompt>,
    /// The messages from this one on are replaced.
    pub rewinds: Option<Seq>,
    /// The id of the message that the event adds to the transcript.
    pub message: Option<(&'a str, Role)>,
    pub inputs: Option<InputChange<'a>>,
    pub request: Option<RequestChange<'a>>,
    pub usage: Option<UsageReport<'a>>,
    pub work: Option<Work<'a>>,
    pub ends: Option<Span>,
}

/// A stretch of the log that an event can end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span {
    /// The output that an attempt streams. No delta of it comes later.
    Draft,
    Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    User,
    Assistant,
    Summary,
    System,
}

/// Inputs that have reached a new state.
pub struct InputChange<'a> {
    pub ids: &'a [String],
    pub state: InputState,
    /// Set if their turn has ended.
    pub ending: Option<&'a v1::TurnEnded>,
}

pub enum RequestChange<'a> {
    Opened(&'a v1::RequestOpened),
    Closed(&'a v1::RequestClosed),
}

/// The end of a model request.
pub struct UsageReport<'a> {
    pub purpose: UsagePurpose,
    pub tokens: v1::Usage,
    pub provider_request_id: &'a str,
    pub traffic: v1::Traffic,
}

/// What the session's runner must start once the event is durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work<'a> {
    AskModel { delay: Duration },
    Summarise { delay: Duration },
    SendCall { id: &'a str },
}

impl<'a> Meaning<'a> {
    pub fn of(event: &'a Event) -> Self {
        event.kind.as_ref().map(Self::of_kind).unwrap_or_default()
    }

    pub(crate) fn of_kind(kind: &'a Kind) -> Self {
        let none = Self::default();
        let inputs = |ids, state| Some(InputChange { ids, state, ending: None });
        let input = |id, state| inputs(slice::from_ref(id), state);
        let duration = |delay: Option<prost_types::Duration>| {
            delay.and_then(|it| it.try_into().ok()).unwrap_or_default()
        };
        let usage = |purpose,
                     tokens: Option<v1::Usage>,
                     provider_request_id: &'a String,
                     traffic: Option<v1::Traffic>| {
            Some(UsageReport {
                purpose,
                tokens: tokens.unwrap_or_default(),
                provider_request_id,
                traffic: traffic.unwrap_or_default(),
            })
        };
        match kind {
            Kind::SessionCreated(created) => Self { creates: Some(created), ..none },
            Kind::SessionUpdated(updated) => Self { updates: Some(updated), ..none },
            Kind::Rewound(rewound) => Self { rewinds: Some(Seq(rewound.from_seq)), ..none },
            Kind::Resumed(resumed) => Self { inputs: inputs(&resumed.input_ids, InputState::Armed), ..none },
            Kind::InterruptRequested(asked) => {
                Self { inputs: inputs(&asked.input_ids, InputState::Disarmed), ..none }
            }

            Kind::InputAdmitted(admitted) => {
                let state = if admitted.armed { InputState::Armed } else { InputState::Held };
                let prompt = admitted.prompt.as_ref().filter(|_| admitted.source() == v1::Source::User);
                Self { inputs: input(&admitted.input_id, state), prompt, ..none }
            }
            Kind::InputArmed(armed) => Self { inputs: input(&armed.input_id, InputState::Armed), ..none },
            Kind::InputCancelled(cancelled) => {
                Self { inputs: input(&cancelled.input_id, InputState::Cancelled), ..none }
            }
            Kind::InputPromoted(promoted) => Self {
                inputs: input(&promoted.input_id, InputState::Promoted),
                message: Some((&promoted.input_id, Role::User)),
                ..none
            },
            Kind::TurnEnded(ended) => {
                let state = match ended.outcome() {
                    Outcome::Answered => InputState::Answered,
                    Outcome::Interrupted => InputState::Interrupted,
                    _ => InputState::Failed,
                };
                Self {
                    inputs: Some(InputChange { ids: &ended.input_ids, state, ending: Some(ended) }),
                    ..none
                }
            }

            Kind::StepStarted(started) => Self {
                message: Some((&started.message_id, Role::Assistant)),
                work: Some(Work::AskModel { delay: Duration::ZERO }),
                ..none
            },
            Kind::StepRetried(retried) => {
                Self { work: Some(Work::AskModel { delay: duration(retried.delay) }), ..none }
            }
            Kind::PartFinished(_) => Self { ends: Some(Span::Draft), ..none },
            Kind::AttemptEnded(ended) => Self {
                usage: usage(UsagePurpose::Step, ended.usage, &ended.provider_request_id, ended.traffic)
                    .filter(|_| !ended.skipped),
                ends: Some(Span::Draft),
                ..none
            },
            // A fork ends the step that was open where its log was cut.
            Kind::StepEnded(_) | Kind::Forked(_) => Self { ends: Some(Span::Step), ..none },
            Kind::ToolCallStarted(started) => {
                Self { work: Some(Work::SendCall { id: &started.call_id }), ..none }
            }
            Kind::AnswerRejected(rejected) => {
                Self { message: Some((&rejected.message_id, Role::User)), ..none }
            }
            Kind::RequestOpened(opened) => Self { request: Some(RequestChange::Opened(opened)), ..none },
            Kind::RequestClosed(closed) => Self { request: Some(RequestChange::Closed(closed)), ..none },

            Kind::SystemChanged(changed) => {
                Self { message: Some((&changed.message_id, Role::System)), ..none }
            }
            Kind::CompactionStarted(started) => {
                Self { work: Some(Work::Summarise { delay: duration(started.delay) }), ..none }
            }
            Kind::CompactionEnded(ended) => Self {
                message: ended.summary.as_ref().map(|_| (ended.message_id.as_str(), Role::Summary)),
                usage: usage(UsagePurpose::Summary, ended.usage, &ended.provider_request_id, ended.traffic)
                    .filter(|_| !ended.skipped),
                ..none
            },

            Kind::AgentSwitched(_)
            | Kind::ModelSwitched(_)
            | Kind::InstructionsSet(_)
            | Kind::ClientToolsSet(_)
            | Kind::CompactionRequested(_)
            | Kind::ToolCallFinished(_)
            | Kind::CallClaimed(_)
            | Kind::ClaimLapsed(_)
            | Kind::TaskStarted(_)
            | Kind::TaskWaits(_)
            | Kind::TaskEnded(_)
            | Kind::StepPostponed(_)
            | Kind::EpochStarted(_)
            | Kind::ExecutionStarted(_)
            | Kind::ExecutionEnded(_)
            | Kind::Recovered(_)
            | Kind::Quarantined(_)
            | Kind::QuarantineLifted(_) => none,
        }
    }
}
