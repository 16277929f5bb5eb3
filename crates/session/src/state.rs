//! What decisions need to know of a session. It holds no content, so it stays small.

use std::time::SystemTime;

use rewake_api::{
    Omission,
    v1::{
        Caller, CompactionCause, Delivery, Error, Gap, InputState, ModelRef, Outcome, RequestKind,
        SessionStatus, Source,
    },
};
use serde::{Deserialize, Serialize};

use crate::{
    CallId, Claim, ContextWeight, Crashes, ExecutionId, Format, Handover, InputId, MessageId, Outage,
    OutageStage, PoolName, RequestId, RunnerId, Seq, Task, Weight,
};

/// The fold of a session's log.
///
/// The store keeps a serialised copy as a cache. It passes over a copy of another shape and folds the log
/// again, so these types may change freely.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub seq: Seq,
    pub format: Format,
    pub subject: String,
    /// The digests of its labels.
    pub labels: Vec<i64>,
    /// Set if the session is a subagent's.
    pub caller: Option<Caller>,
    pub tasks: Vec<Task>,
    /// The tasks that were started in the background since a user's input was last promoted.
    pub unattended_tasks: u32,
    pub agent: String,
    /// The session's own choice, which overrides the agent's.
    pub model: Option<ModelRef>,
    /// The event that holds the session's instructions.
    pub instructions: Option<Seq>,
    /// The event that holds the session's client-side tools.
    pub client_tools: Option<Seq>,
    /// Where the input with the last turn's output schema was admitted.
    pub last_schema: Option<Seq>,
    /// Tools that an approval covers for the rest of the session.
    pub always_allowed: Vec<String>,
    pub context: ContextState,
    /// Inputs that the model has not seen, in admission order.
    pub pending: Vec<PendingInput>,
    /// A user asked for a turn with no new input.
    pub resume_owed: bool,
    pub has_history: bool,
    pub turn: Option<Turn>,
    pub last_turn: Option<TurnEnd>,
    pub execution: Option<Execution>,
    /// The runner most likely to have the history in memory.
    pub last_runner: Option<RunnerId>,
    /// How new that runner's configuration was.
    pub generation: i64,
    /// The trace that the work under way belongs to.
    pub trace_parent: String,
    /// Set from a recovery until its input is promoted.
    pub continuation: Option<Continuation>,
    /// Set from a recovery until the session goes idle. Held inputs stay out meanwhile.
    pub recovered: bool,
    pub crashes: Crashes,
    pub quarantine: Option<String>,
    /// The keys of the latest calls that had one and changed the session.
    pub idempotency_keys: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingInput {
    pub id: InputId,
    pub admitted: Seq,
    pub delivery: Delivery,
    pub source: Source,
    pub arming: Arming,
    pub has_schema: bool,
    pub weight: Weight,
    pub trace_parent: String,
}

/// What the model sees of the transcript, and its compaction.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ContextState {
    /// The context is the fold of the events after this one.
    pub after: Seq,
    /// Less these stretches, whose messages were replaced. Oldest first, and none touches the next.
    pub gaps: Vec<Gap>,
    pub weight: ContextWeight,
    /// Whether a model has been given a system prompt, even an empty one.
    pub has_epoch: bool,
    /// Whether a step has ended since the last summary.
    pub has_grown: bool,
    /// Whether a summary was tried since a step last ended. The window does not cause a second.
    pub was_tried: bool,
    /// A user asked for a compaction.
    pub owed: bool,
    pub compaction: Option<Compaction>,
    /// How many attempts of the last compaction were cut by the output cap.
    pub summary_cuts: u32,
}

/// A request for a summary that may be under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compaction {
    pub cause: CompactionCause,
    pub agent: String,
    pub model: ModelRef,
    pub attempt: Attempt,
    /// How many of its attempts were cut by the output cap.
    pub cuts: u32,
    /// The failure of the open step, unless the summary succeeds.
    pub overflow: Option<Error>,
}

/// Whether a pending input makes the session owe work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arming {
    Held,
    Armed,
    Disarmed,
}

impl From<Arming> for InputState {
    fn from(arming: Arming) -> Self {
        match arming {
            Arming::Held => Self::Held,
            Arming::Armed => Self::Armed,
            Arming::Disarmed => Self::Disarmed,
        }
    }
}

/// A turn under way. With no open step, it owes one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    /// Each promoted input, and where it was admitted.
    pub inputs: Vec<(InputId, Seq)>,
    /// Steps since a user's input was last promoted.
    pub steps: u32,
    pub step: Option<Step>,
    pub last_message: Option<MessageId>,
    /// Where the input with the turn's output schema was admitted.
    pub schema: Option<Seq>,
    /// Answers that did not match that schema.
    pub rejected_answers: u32,
    /// Steps in a row whose calls did not run because their completion did not reach its end.
    pub unfinished_steps: u32,
    /// It is being stopped because a request was declined.
    pub declined: bool,
}

/// An open assistant message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub message: MessageId,
    /// The agent whose tools were offered, even if the session has switched since.
    pub agent: String,
    /// The model that is asked now, and the one that comes before any fallback.
    pub model: ModelRef,
    pub first_model: ModelRef,
    pub last_allowed: bool,
    pub halt_after_crash: bool,
    /// Set until the completion has ended.
    pub attempt: Option<Attempt>,
    pub attempts: i32,
    /// The attempts that have failed since the step came to this model.
    pub failures: u32,
    /// The first model that it left because that was down, with its error.
    pub passed_outage: Option<(ModelRef, Error)>,
    pub outage: Option<Outage>,
    /// Each remedy for a refused request is tried once.
    pub compacted: bool,
    pub omissions: Vec<Omission>,
    /// How often the model was asked again because its completion was no answer, and why it last was.
    pub corrections: u32,
    pub correction: Option<Error>,
    /// The parts that are recorded, and their size. A completion that goes on adds to them.
    pub parts: usize,
    pub part_bytes: usize,
    pub calls: Vec<Call>,
    /// How many calls may be under way at once. Set once one is handed on, since the session may then park with
    /// others still to start.
    pub max_parallel: Option<usize>,
}

/// A model request that may be under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub number: i32,
    /// The event that announced it.
    pub opened: Seq,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: CallId,
    pub idempotent: bool,
    /// A runner that was lost had started it, so it may have taken effect whatever becomes of it now.
    pub maybe_sent: bool,
    pub state: CallState,
    /// Set if it goes to a pool or a child.
    pub handover: Option<Handover>,
    /// Set exactly while it is `Asking`.
    pub request: Option<OpenRequest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenRequest {
    pub id: RequestId,
    pub kind: RequestKind,
    pub tool: String,
    pub allows_always: bool,
    pub expires: Option<SystemTime>,
    /// Set if the call is with a pool.
    pub pool: Option<PoolName>,
    pub claim: Option<Claim>,
    /// How often it has been claimed.
    pub claims: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CallState {
    /// It waits for the reply to its request.
    Asking,
    /// It waits to be sent.
    Waiting,
    /// It has its approval, and waits to be sent.
    Approved,
    Running,
    /// It waits for a child's answer.
    Delegated,
    /// Its runner was lost after it started. Only an idempotent call gets here.
    Orphaned,
    Finished,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnEnd {
    pub outcome: Outcome,
    pub error: Option<Error>,
    pub message: Option<MessageId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Execution {
    pub id: ExecutionId,
    pub phase: Phase,
    /// The newest that its runner reads.
    pub format: Format,
}

/// What it would mean if the execution's runner died now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Claimed, with nothing begun.
    Ready,
    /// A model request or a tool call may be under way.
    Unknown,
    /// All is settled and another step is owed.
    Continue,
    /// A user asked to stop.
    Cancelled,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Unknown => "unknown",
            Self::Continue => "continue",
            Self::Cancelled => "cancelled",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Ready, Self::Unknown, Self::Continue, Self::Cancelled]
            .into_iter()
            .find(|phase| phase.name() == name)
    }
}

/// The input that continues the turn of a lost execution.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Continuation {
    pub execution: ExecutionId,
    pub input: InputId,
    pub message: Option<MessageId>,
}

impl State {
    /// Whether a runner has something to do here.
    pub fn owes_work(&self) -> bool {
        (self.owes_step() || self.context.owed) && !self.is_parked()
    }

    /// Whether the step waits for its provider, or has open calls of which none is with a runner or can start.
    pub fn is_parked(&self) -> bool {
        let Some(step) = self.step().filter(|step| step.attempt.is_none()) else { return false };
        if let Some(OutageStage::ParkedUntil(_)) = step.outage_stage() {
            return true;
        }
        let is_full = step.max_parallel.is_some_and(|limit| step.calls_under_way() >= limit);
        let waits = |call: &Call| call.state.awaits_others() || (is_full && call.state.is_ready());
        step.open_calls().next().is_some() && step.open_calls().all(waits)
    }

    /// Whether a call waits for a reply or a child's answer, which someone other than the runner commits.
    pub fn awaits_others(&self) -> bool {
        self.step().is_some_and(|step| step.calls.iter().any(|call| call.state.awaits_others()))
    }

    pub fn open_requests(&self) -> impl Iterator<Item = &OpenRequest> {
        self.step().into_iter().flat_map(|step| &step.calls).filter_map(|call| call.request.as_ref())
    }

    /// Set while the session is parked because its provider is down, or a budget is spent.
    pub fn outage(&self) -> Option<rewake_api::v1::Outage> {
        self.step()?.describe_outage()
    }

    pub(crate) fn retry_time(&self) -> Option<SystemTime> {
        if let OutageStage::ParkedUntil(time) = self.step()?.outage_stage()? { time } else { None }
    }

    /// Names the budget that the session is parked on, if it is.
    pub fn over_budget(&self) -> Option<&Error> {
        let outage = self.step()?.outage.as_ref().filter(|outage| outage.is_for_budget())?;
        matches!(outage.stage, OutageStage::ParkedUntil(_)).then_some(&outage.error)
    }

    /// For a request whose provider gives no count.
    pub fn estimated_request_tokens(&self) -> i64 {
        /// About that of a photo. A document has more.
        const FILE_BYTES_PER_TOKEN: u64 = 500;
        let weight = self.context.weight.total();
        (weight.text.div_ceil(crate::BYTES_PER_TOKEN as u64) + weight.files / FILE_BYTES_PER_TOKEN) as i64
    }

    /// When a parked session becomes due by itself, because a request times out or its provider is tried again.
    pub fn parked_until(&self) -> Option<SystemTime> {
        let expiries = self.open_requests().filter_map(|request| request.expires);
        expiries.chain(self.retry_time()).min().filter(|_| self.status() == SessionStatus::Parked)
    }

    pub(crate) fn owes_step(&self) -> bool {
        self.turn.is_some() || self.resume_owed || self.armed().next().is_some()
    }

    pub fn status(&self) -> SessionStatus {
        if self.quarantine.is_some() {
            SessionStatus::Quarantined
        } else if self.execution.is_some() {
            SessionStatus::Running
        } else if self.owes_work() {
            SessionStatus::Due
        } else if self.is_parked() {
            SessionStatus::Parked
        } else {
            SessionStatus::Idle
        }
    }

    /// Whether nothing will happen in the session, or come back to it, unless someone asks.
    pub fn is_at_rest(&self) -> bool {
        self.status() == SessionStatus::Idle && self.tasks.is_empty()
    }

    /// Whether the session is busy, or a task that it was given after event `seq` still runs.
    pub fn has_work_since(&self, seq: Seq) -> bool {
        self.status() != SessionStatus::Idle || self.tasks.iter().any(|task| task.call_seq > seq)
    }

    /// Whether the session waits for a runner to claim it.
    pub fn is_due(&self) -> bool {
        self.status() == SessionStatus::Due
    }

    pub fn phase(&self) -> Option<Phase> {
        self.execution.as_ref().map(|execution| execution.phase)
    }

    pub fn is_cancelled(&self) -> bool {
        self.phase() == Some(Phase::Cancelled)
    }

    pub fn step(&self) -> Option<&Step> {
        self.turn.as_ref()?.step.as_ref()
    }

    pub fn attempt(&self) -> Option<Attempt> {
        self.step()?.attempt
    }

    pub fn pending_input(&self, id: &str) -> Option<&PendingInput> {
        self.pending.iter().find(|input| input.id.as_str() == id)
    }

    /// Where an input that has no outcome yet was admitted.
    pub fn admitted_seq(&self, id: &str) -> Option<Seq> {
        let promoted = || self.turn.as_ref()?.inputs.iter().find(|(input, _)| input.as_str() == id);
        self.pending_input(id).map(|input| input.admitted).or_else(|| promoted().map(|(_, seq)| *seq))
    }

    pub(crate) fn armed(&self) -> impl Iterator<Item = &PendingInput> {
        self.pending.iter().filter(|input| input.arming == Arming::Armed)
    }
}

impl Step {
    pub(crate) fn open_calls(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(|call| call.state != CallState::Finished)
    }

    /// Those that a runner has sent, or has handed on.
    pub(crate) fn calls_under_way(&self) -> usize {
        let is_with_pool = |call: &Call| call.request.as_ref().is_some_and(|request| request.pool.is_some());
        self.calls
            .iter()
            .filter(|call| {
                matches!(call.state, CallState::Running | CallState::Delegated) || is_with_pool(call)
            })
            .count()
    }
}

impl CallState {
    /// Whether a runner may send the call.
    pub(crate) fn is_ready(self) -> bool {
        matches!(self, Self::Waiting | Self::Approved | Self::Orphaned)
    }

    fn awaits_others(self) -> bool {
        matches!(self, Self::Asking | Self::Delegated)
    }
}

impl Call {
    /// Whether it is open, and is with a person, a pool or a child, or on its way from or to one. No runner has sent it.
    pub(crate) fn is_held_back(&self) -> bool {
        matches!(self.state, CallState::Asking | CallState::Approved | CallState::Delegated)
            || (self.state == CallState::Waiting && self.handover.is_some())
    }
}
