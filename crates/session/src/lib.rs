//! The session state machine. It does no I/O and reads no clock.
//!
//! A session is its log. [`State`] is the fold of that log without its content, and [`Transcript`] is the
//! fold of the content. A [`Change`] turns a state and something that happened into new events; the store
//! commits them if the log has not moved meanwhile. Effects follow from committed events alone: a runner
//! asks the model after `StepStarted` or `StepRetried`, and sends a call after `ToolCallStarted`.

mod admit;
mod answer;
mod apply;
mod attempt;
mod change;
mod claim;
mod close;
mod compact;
mod context;
mod crashes;
mod demand;
mod draft;
mod format;
mod history;
mod ids;
mod meaning;
mod notices;
mod plan;
mod recover;
mod request;
mod retry;
mod rewind;
mod run;
mod signals;
mod skills;
mod state;
mod summary;
mod tasks;
#[cfg(test)]
mod tests;
mod transcript;
mod waiting;
mod weight;

pub use admit::{Attachment, NewInput, Repeat};
pub use answer::{Completion, CompletionPart, MAX_CORRECTIONS, Output, drop_restart};
pub use apply::IllegalEvent;
pub use attempt::{AttemptFailure, AttemptReport, Remedy};
pub use change::{Change, Decision, Origin, Stamp};
pub use claim::{Claim, Claimed, MAX_CLAIMS};
pub use compact::Summary;
pub use context::{BYTES_PER_TOKEN, message_tokens};
pub use crashes::{Crashes, Loss, SUSPECT_ROOM};
pub use demand::{Demand, Lane};
pub use draft::{Draft, DraftCursor};
pub use format::Format;
pub use history::{History, Refusal};
pub use ids::{
    CallId, ClaimId, ExecutionId, InputId, MessageId, PoolName, RequestId, RunnerId, Seq, SessionId,
    SessionKey, TenantId,
};
pub use meaning::{InputChange, Meaning, RequestChange, Role, Span, UsageReport, Work};
pub use notices::label_digests;
pub use plan::{AgentFacts, StepPlan};
pub use recover::{RecordFindings, Verdict, continuation_id};
pub use request::{Ask, check_answer, judge_closed, reply_digest};
pub use retry::{Outage, OutageStage, RetryPolicy, Setback, SetbackKind, is_outage};
pub use rewind::{Cut, Outline};
pub use run::{Destination, Handover, Policy, Terms};
pub use signals::Signal;
pub use state::{
    Arming, Attempt, Call, CallState, Compaction, ContextState, Continuation, Execution, OpenRequest,
    PendingInput, Phase, State, Step, Turn, TurnEnd,
};
pub use summary::{ModelLimits, SUMMARY_SYSTEM, SummaryRequest};
pub use tasks::{Task, TaskNews, Waits, task_input_id};
pub use transcript::Transcript;
pub use waiting::{Hint, Wake, WakeKind};
pub use weight::{ContextWeight, Weight};
