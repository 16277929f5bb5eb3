//! What can happen to a session. An action that does not apply at its moment does nothing.

use proptest::{collection::vec, prelude::*};

use rewake_api::{
    Omission,
    v1::{ErrorReason, FinishReason},
};

use crate::{Remedy, SetbackKind};

#[derive(Clone, Debug)]
pub enum Action {
    /// A call that was first decided on the state of `lag` commits ago.
    Ask {
        request: Request,
        lag: usize,
    },
    Claim {
        lag: usize,
    },
    /// A run goes round its loop. Runs count from the newest, and the older ones have lost their leases.
    Run {
        run: usize,
        news: News,
    },
    /// The newest run's process gets SIGTERM.
    Drain,
    /// The newest run's process dies.
    Crash,
    /// Recovery takes the claim over, though its runner may only be paused.
    TakeOver,
    /// A recoverer settles the claim that it took. These count from the newest too.
    Settle {
        recoverer: usize,
        finding: Finding,
    },
    /// Recovery finds fault with the record of a pending continuation.
    QuarantineRecord,
    /// A second passes.
    Tick,
}

/// From a user or an operator. Inputs count from the newest.
#[derive(Clone, Debug)]
pub enum Request {
    Prompt {
        queued: bool,
        armed: bool,
        schema: bool,
    },
    Arm(usize),
    Cancel(usize),
    Resume,
    Interrupt,
    SwitchAgent(&'static str),
    SwitchModel(Option<&'static str>),
    SetInstructions(&'static str),
    Compact,
    /// To one of the requests that are open, or else to the last that was made.
    Reply(usize, Response),
    /// These two choose their request in the same way. A claim says whether its function is idempotent.
    ClaimCall(usize, bool),
    Lapse(usize),
    RetryQuarantined,
    DiscardQuarantined,
    /// News of one of the tasks that were ever started, the open ones first. So it may come late, or twice.
    Hear(usize, ChildNews),
    /// In a child: its caller no longer waits for this input.
    Withdraw(usize),
    RaiseBudget,
}

#[derive(Clone, Copy, Debug)]
pub enum ChildNews {
    Works,
    Asks,
    Answered,
    Failed,
}

#[derive(Clone, Copy, Debug)]
pub enum Response {
    /// Whatever lets the request's call succeed.
    Grant,
    /// These two suit only some requests.
    Always,
    Error,
    Correct,
    Decline,
    /// A result from someone who does not hold the request's claim.
    Intrude,
}

/// What a run wakes up to.
#[derive(Clone, Debug)]
pub enum News {
    /// It reads the log again.
    Nudge,
    /// The model answers, or else up to `calls` running calls finish, beginning with the one at `first`.
    Progress { answer: Answer, first: usize, calls: usize },
}

/// To a step's request or a summary's.
#[derive(Clone, Debug)]
pub enum Answer {
    /// `valid` is the verdict if the turn has a schema. A summary keeps as many old messages as there are calls.
    Completion {
        calls: Vec<Tool>,
        valid: bool,
        finish: FinishReason,
    },
    Failure(ErrorReason, Vec<Remedy>),
    /// The provider fails, and the agent may have a fallback.
    Setback(SetbackKind, bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Effect,
    Idempotent,
    Refused,
    Gated,
    /// Gated and idempotent, and an approval may cover the session.
    Trusted,
    Question,
    Client,
    Pooled,
    GatedPooled,
    Task,
    BackgroundTask,
}

/// What a recoverer makes of a claim's row.
#[derive(Clone, Copy, Debug)]
pub enum Finding {
    Sound,
    Superseded,
    Broken,
}

pub const PLAIN_AGENT: &str = "plain";
pub const HALTING_AGENT: &str = "halting";
/// Its window is always full.
pub const CRAMPED_AGENT: &str = "cramped";
/// Missing from the runners' configuration.
pub const UNKNOWN_AGENT: &str = "unknown";

pub fn any_action() -> impl Strategy<Value = Action> {
    let finding =
        prop_oneof![8 => Just(Finding::Sound), 1 => Just(Finding::Superseded), 1 => Just(Finding::Broken)];
    prop_oneof![
        10 => (any_request(), mostly_zero()).prop_map(|(request, lag)| Action::Ask { request, lag }),
        8 => mostly_zero().prop_map(|lag| Action::Claim { lag }),
        22 => (mostly_zero(), any_news()).prop_map(|(run, news)| Action::Run { run, news }),
        1 => Just(Action::Drain),
        1 => Just(Action::Crash),
        3 => Just(Action::TakeOver),
        8 => (mostly_zero(), finding).prop_map(|(recoverer, finding)| Action::Settle { recoverer, finding }),
        1 => Just(Action::QuarantineRecord),
        2 => Just(Action::Tick),
        6 => (0..3usize, any_response(), mostly_zero())
            .prop_map(|(index, response, lag)| Action::Ask { request: Request::Reply(index, response), lag }),
        6 => (0..3usize, any::<bool>(), mostly_zero())
            .prop_map(|(index, again, lag)| Action::Ask { request: Request::ClaimCall(index, again), lag }),
        5 => (0..3usize, any_child_news(), mostly_zero())
            .prop_map(|(index, news, lag)| Action::Ask { request: Request::Hear(index, news), lag }),
        3 => (0..3usize, mostly_zero()).prop_map(|(index, lag)| Action::Ask { request: Request::Lapse(index), lag }),
    ]
}

fn any_child_news() -> impl Strategy<Value = ChildNews> {
    prop::sample::select(vec![ChildNews::Works, ChildNews::Asks, ChildNews::Answered, ChildNews::Failed])
}

fn any_response() -> impl Strategy<Value = Response> {
    use Response::*;
    prop::sample::select(vec![Grant, Grant, Grant, Always, Always, Error, Correct, Decline, Intrude])
}

fn mostly_zero() -> impl Strategy<Value = usize> {
    prop_oneof![4 => Just(0), 1 => 1..4usize]
}

fn any_request() -> impl Strategy<Value = Request> {
    let agent = prop_oneof![4 => Just(PLAIN_AGENT), 2 => Just(HALTING_AGENT), 3 => Just(CRAMPED_AGENT), 1 => Just(UNKNOWN_AGENT)];
    let model = prop_oneof![Just(None), Just(Some("p/usual")), Just(Some("p/other"))];
    prop_oneof![
        8 => (any::<bool>(), prop::bool::weighted(0.75), prop::bool::weighted(0.3))
            .prop_map(|(queued, armed, schema)| Request::Prompt { queued, armed, schema }),
        2 => Just(Request::Compact),
        1 => prop_oneof![Just(""), Just("brief"), Just("kind")].prop_map(Request::SetInstructions),
        2 => (0..4usize).prop_map(Request::Arm),
        2 => (0..4usize).prop_map(Request::Cancel),
        2 => Just(Request::Resume),
        1 => (0..4usize).prop_map(Request::Withdraw),
        1 => Just(Request::RaiseBudget),
        2 => Just(Request::Interrupt),
        2 => agent.prop_map(Request::SwitchAgent),
        1 => model.prop_map(Request::SwitchModel),
        3 => Just(Request::RetryQuarantined),
        1 => Just(Request::DiscardQuarantined),
    ]
}

fn any_news() -> impl Strategy<Value = News> {
    let asking =
        prop::sample::select(vec![Tool::Gated, Tool::Trusted, Tool::Trusted, Tool::Question, Tool::Client]);
    let pooled = prop::sample::select(vec![Tool::Pooled, Tool::Pooled, Tool::GatedPooled]);
    let task = prop::sample::select(vec![Tool::Task, Tool::BackgroundTask]);
    let tool = prop_oneof![3 => task, 3 => Just(Tool::Effect), 2 => Just(Tool::Idempotent), 1 => Just(Tool::Refused), 5 => asking, 3 => pooled];
    let remedy = prop::sample::select(vec![
        Remedy::Omit(Omission::Files),
        Remedy::Omit(Omission::Reasoning),
        Remedy::Compact,
    ]);
    let reason = prop::sample::select(vec![
        ErrorReason::ModelContextOverflow,
        ErrorReason::ModelRejected,
        ErrorReason::ModelMalformedCall,
        ErrorReason::BudgetSpent,
    ]);
    let unfinished =
        prop::sample::select(vec![FinishReason::Length, FinishReason::Paused, FinishReason::ContentFilter]);
    let finish = prop_oneof![4 => Just(FinishReason::Stop), 1 => unfinished];
    let answer = prop_oneof![
        5 => (vec(tool, 0..4), any::<bool>(), finish)
            .prop_map(|(calls, valid, finish)| Answer::Completion { calls, valid, finish }),
        3 => (reason, vec(remedy, 0..3)).prop_map(|(reason, remedies)| Answer::Failure(reason, remedies)),
        2 => (prop::sample::select(vec![SetbackKind::Down, SetbackKind::Down, SetbackKind::Broken, SetbackKind::Rejected, SetbackKind::Denied]), any::<bool>())
            .prop_map(|(kind, has_fallback)| Answer::Setback(kind, has_fallback)),
    ];
    prop_oneof![
        1 => Just(News::Nudge),
        5 => (answer, 0..2usize, 1..3usize).prop_map(|(answer, first, calls)| News::Progress { answer, first, calls }),
    ]
}
