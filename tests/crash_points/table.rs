//! Every crash point, in each service that reaches it, and how the session must end.

use super::scenes::Scene::{self, *};
use crate::harness::InputState;

/// One write. A process dies once before and once after each of its points.
pub struct Row {
    pub scene: Scene,
    pub points: &'static [&'static str],
    pub before: Ending,
    pub after: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ending {
    /// `None` if the prompt was never admitted.
    pub input: Option<InputState>,
    /// "continue" messages in the transcript.
    pub continues: usize,
    /// Requests that the tool received.
    pub calls_sent: usize,
    pub quarantined: bool,
}

const NOT_ADMITTED: Ending = Ending { input: None, continues: 0, calls_sent: 0, quarantined: false };
const HELD: Ending = ended(InputState::Held);
const INTERRUPTED: Ending = ended(InputState::Interrupted);
const QUARANTINED: Ending = Ending { quarantined: true, ..ended(InputState::Promoted) };
const ANSWERED: Ending = Ending { calls_sent: 1, ..ended(InputState::Answered) };
const ANSWERED_UNSENT: Ending = ended(InputState::Answered);
const CONTINUED: Ending = Ending { continues: 1, ..ANSWERED };
const CONTINUED_TWICE: Ending = Ending { continues: 2, ..ANSWERED };
const CONTINUED_AND_FAILED: Ending = Ending { input: Some(InputState::Failed), ..CONTINUED };
/// The call was recorded as started, so nobody may send it.
const CONTINUED_UNSENT: Ending = Ending { calls_sent: 0, ..CONTINUED };

const fn ended(input: InputState) -> Ending {
    Ending { input: Some(input), ..NOT_ADMITTED }
}

const fn row(scene: Scene, points: &'static [&'static str], before: Ending, after: Ending) -> Row {
    Row { scene, points, before, after }
}

pub const ROWS: &[Row] = &[
    // Admission
    row(Create, &["SessionCreated"], NOT_ADMITTED, NOT_ADMITTED),
    row(CreateAndPrompt, &["SessionCreated", "InputAdmitted"], NOT_ADMITTED, ANSWERED),
    row(Prompt, &["InputAdmitted"], NOT_ADMITTED, ANSWERED),
    row(ArmHeld, &["InputArmed"], HELD, ANSWERED),
    row(ResumeHeld, &["Resumed"], HELD, ANSWERED),
    row(CancelDue, &["InputCancelled"], ANSWERED, ended(InputState::Cancelled)),
    row(SwitchAgent, &["AgentSwitched"], ANSWERED, ANSWERED),
    row(SwitchModel, &["ModelSwitched"], ANSWERED, ANSWERED),
    row(SetInstructions, &["InstructionsSet"], ANSWERED, ANSWERED),
    row(SetClientTools, &["ClientToolsSet"], ANSWERED, ANSWERED),
    row(SetTitle, &["SessionUpdated"], ANSWERED, ANSWERED),
    row(Edit, &["Rewound"], NOT_ADMITTED, ANSWERED),
    row(Approve, &["RequestClosed"], ANSWERED, ANSWERED),
    row(Decline, &["RequestClosed", "InterruptRequested", "TurnEnded"], ANSWERED, INTERRUPTED),
    row(ClaimCall, &["CallClaimed"], ANSWERED_UNSENT, ANSWERED_UNSENT),
    row(InterruptParked, &["RequestClosed"], ANSWERED, INTERRUPTED),
    row(InterruptTree, &["TaskEnded"], ANSWERED, INTERRUPTED),
    row(CompactLost, &["CompactionRequested"], CONTINUED, CONTINUED),
    row(Fork, &["Forked"], NOT_ADMITTED, NOT_ADMITTED),
    row(InterruptDue, &["InterruptRequested"], ANSWERED, ended(InputState::Disarmed)),
    row(InterruptLost, &["InterruptRequested"], CONTINUED, INTERRUPTED),
    row(InterruptQuarantined, &["TurnEnded", "QuarantineLifted"], QUARANTINED, INTERRUPTED),
    // Runner
    row(Turn, &["PullDue"], ANSWERED, ANSWERED),
    row(Turn, &["ExecutionStarted", "InputPromoted", "StepStarted"], ANSWERED, CONTINUED),
    row(Turn, &["PartFinished", "AttemptEnded", "ToolCallStarted"], CONTINUED, CONTINUED_UNSENT),
    row(Turn, &["ToolCallFinished", "StepEnded", "StepStarted@2"], CONTINUED, CONTINUED),
    row(Turn, &["TurnEnded", "ExecutionEnded"], CONTINUED, ANSWERED),
    row(RetriedTurn, &["StepRetried"], CONTINUED, CONTINUED),
    row(PostponedTurn, &["StepPostponed"], CONTINUED, ANSWERED),
    row(InterruptedTurn, &["TurnEnded"], INTERRUPTED, INTERRUPTED),
    row(Renewal, &["Renew"], CONTINUED, CONTINUED),
    row(ContinuedTurn, &["ExecutionStarted", "InputPromoted"], CONTINUED, CONTINUED_TWICE),
    row(InstructedTurn, &["EpochStarted"], ANSWERED, CONTINUED),
    row(ReinstructedTurn, &["SystemChanged"], CONTINUED, CONTINUED_TWICE),
    row(CompactedTurn, &["CompactionStarted"], CONTINUED, CONTINUED_TWICE),
    row(CompactedTurn, &["CompactionEnded"], CONTINUED_TWICE, CONTINUED_TWICE),
    row(RejectedTurn, &["AnswerRejected"], CONTINUED_AND_FAILED, CONTINUED_AND_FAILED),
    row(AskingTurn, &["RequestOpened", "ExecutionEnded"], CONTINUED, ANSWERED),
    row(ApprovedTurn, &["ExecutionStarted", "ToolCallStarted"], ANSWERED, CONTINUED_UNSENT),
    row(TimedOutTurn, &["RequestClosed"], ANSWERED_UNSENT, CONTINUED_UNSENT),
    row(DelegatingTurn, &["TaskStarted"], CONTINUED, ANSWERED),
    row(DelegatingTurn, &["SessionCreated", "RequestOpened", "TaskWaits"], ANSWERED, ANSWERED),
    row(DelegatedTurn, &["TurnEnded", "TaskEnded"], ANSWERED, ANSWERED),
    // Recovery
    row(PassOverLostWake, &["TakeWakes"], ANSWERED, ANSWERED),
    row(PassOverLostReply, &["TakeExpired"], CONTINUED, CONTINUED),
    row(PassOverLostReply, &["AttemptEnded", "Recovered", "InputAdmitted"], CONTINUED, CONTINUED),
    row(PassOverLostCall, &["ToolCallFinished", "StepEnded", "ExecutionEnded"], CONTINUED, CONTINUED),
    row(PassOverCancelled, &["TurnEnded"], INTERRUPTED, INTERRUPTED),
    row(PassOverLapsedCall, &["ClaimLapsed"], ANSWERED_UNSENT, ANSWERED_UNSENT),
    row(PassOverBrokenClaim, &["Quarantined"], QUARANTINED, QUARANTINED),
    row(RetryQuarantined, &["QuarantineLifted"], QUARANTINED, CONTINUED),
    row(DiscardQuarantined, &["InterruptRequested", "QuarantineLifted"], QUARANTINED, INTERRUPTED),
];
