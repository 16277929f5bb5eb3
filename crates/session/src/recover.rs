//! Decisions on a session whose runner was lost.

use rewake_api::{
    RECOVERY_PREFIX,
    v1::{
        self, CrashExcuse, Delivery, Error, ErrorReason, ExecutionEnd, Outcome, Source, StepState,
        event::Kind,
    },
};

use crate::{AttemptReport, Change, Execution, ExecutionId, InputId, Loss, NewInput, Phase, State};

/// What recovery tells the model.
const CONTINUATION_TEXT: &str = "continue";

/// The id of the one input that may continue a lost execution.
pub fn continuation_id(execution: &ExecutionId) -> InputId {
    InputId::new(format!("{RECOVERY_PREFIX}continue_{execution}"))
}

/// What became of an expired claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The turn goes on from a continuation.
    Continued,
    /// The claim is gone, with no continuation.
    Cleared,
    /// Nothing was recorded: the session must be quarantined for this reason.
    Quarantine(String),
}

/// What the store has of a recovery record whose continuation is still pending.
#[derive(Clone, Debug)]
pub struct RecordFindings {
    pub execution: ExecutionId,
    pub input: InputId,
    /// Whether the message that the record names, if any, is in this session's transcript.
    pub message_found: bool,
    /// Whether an assistant message was written after the record.
    pub superseded: bool,
}

impl RecordFindings {
    /// Why the session must be quarantined and not woken. `has_input` says whether the record's input is the session's.
    pub fn fault(&self, has_input: bool) -> Option<&'static str> {
        let faults = [
            (self.input != continuation_id(&self.execution), "Invalid recovery continuation identity"),
            (!has_input, "Invalid recovery continuation input"),
            (!self.message_found, "Invalid recovery projection identity"),
            (self.superseded, "Recovery continuation superseded by a newer assistant message"),
        ];
        faults.into_iter().find_map(|(is_present, reason)| is_present.then_some(reason))
    }
}

pub(crate) fn quarantined(reason: &str) -> Error {
    ErrorReason::SessionQuarantined.because(format!("the session is quarantined: {reason}"))
}

fn runner_lost(message: &str) -> Error {
    ErrorReason::RunnerLost.because(message)
}

impl State {
    /// What callers are told while the session is quarantined.
    pub fn quarantine_error(&self) -> Option<Error> {
        self.quarantine.as_deref().map(quarantined)
    }
}

impl Change {
    /// Settles an execution whose lease has expired.
    pub fn recover(&mut self, loss: Loss, max_crashes: u32) -> Verdict {
        let excuse = self.state.crashes.excuse(loss);
        let crashes = self.state.crashes.after(excuse).counted;
        let counts = excuse == CrashExcuse::Unspecified
            && self.state.execution.is_some()
            && !self.state.is_cancelled();
        if counts && crashes >= max_crashes {
            return Verdict::Quarantine(format!("Crashed {crashes} times in a row with no step settling"));
        }
        self.settle_lost_execution(excuse)
    }

    /// Clears a claim that the transcript has moved past. Going on would answer a question twice.
    pub fn supersede(&mut self) -> Verdict {
        if self.state.execution.is_some() {
            self.fail_lost_turn(
                "The execution was superseded by a newer assistant message",
                CrashExcuse::Unspecified,
            );
        }
        Verdict::Cleared
    }

    pub fn quarantine(&mut self, reason: &str) {
        self.record(Kind::Quarantined(v1::Quarantined { reason: reason.into() }));
    }

    pub fn retry_quarantined(&mut self) -> Result<(), Error> {
        self.require_quarantine()?;
        self.settle_lost_execution(CrashExcuse::Unspecified);
        self.record(Kind::QuarantineLifted(v1::QuarantineLifted { discarded: false }));
        Ok(())
    }

    pub fn discard_quarantined(&mut self) -> Result<(), Error> {
        self.require_quarantine()?;
        self.interrupt();
        Ok(())
    }

    fn require_quarantine(&self) -> Result<(), Error> {
        match self.state.quarantine {
            Some(_) => Ok(()),
            None => Err(ErrorReason::SessionNotQuarantined.because("the session is not quarantined")),
        }
    }

    fn settle_lost_execution(&mut self, excuse: CrashExcuse) -> Verdict {
        let Some(Execution { id, phase, .. }) = self.state.execution.clone() else { return Verdict::Cleared };
        match phase {
            Phase::Ready => self.end_execution_with(ExecutionEnd::Lost, excuse),
            Phase::Cancelled => self.stop(Vec::new()),
            Phase::Unknown if self.state.step().is_some_and(|step| step.halt_after_crash) => {
                self.fail_lost_turn(
                    "The runner was lost in mid-step, and the agent halts after a crash",
                    excuse,
                );
            }
            Phase::Unknown | Phase::Continue => {
                self.close_lost_step();
                self.end_execution_with(ExecutionEnd::Lost, excuse);
                // A compaction outside any turn is still owed, and a step with requests goes on at their replies.
                let mut calls = self.state.step().into_iter().flat_map(|step| &step.calls);
                let goes_on_by_reply = calls.any(|call| call.is_held_back());
                if self.state.turn.is_some() && !goes_on_by_reply {
                    self.continue_turn(&id);
                    return Verdict::Continued;
                }
            }
        }
        Verdict::Cleared
    }

    /// Calls that are held back or may be sent again stay open, and their step with them.
    fn close_lost_step(&mut self) {
        self.abandon_compaction(runner_lost("The runner was lost in mid-summary"));
        self.end_attempt(&AttemptReport::default());
        self.interrupt_calls(|call| !call.idempotent && !call.is_held_back(), |_| true);
        if self.state.step().is_some_and(|step| step.open_calls().next().is_none()) {
            self.end_step(StepState::Interrupted, Some(runner_lost("The runner was lost in mid-step")));
        }
    }

    fn continue_turn(&mut self, lost: &ExecutionId) {
        if self.state.continuation.is_some() {
            return;
        }
        let id = continuation_id(lost);
        let last_message = self.state.turn.as_ref().and_then(|turn| turn.last_message.as_ref());
        self.record(Kind::Recovered(v1::Recovered {
            execution_id: lost.to_string(),
            input_id: id.to_string(),
            message_id: last_message.map(ToString::to_string).unwrap_or_default(),
        }));
        self.record_input(NewInput::of_text(id, CONTINUATION_TEXT.into(), Delivery::Steer), Source::Recovery);
    }

    fn fail_lost_turn(&mut self, why: &str, excuse: CrashExcuse) {
        if let Some(continuation) = self.state.continuation.clone() {
            self.cancel_input(&continuation.input);
        }
        self.abandon_turn(Outcome::Failed, runner_lost(why), |_| true);
        self.end_execution_with(ExecutionEnd::Lost, excuse);
    }
}
