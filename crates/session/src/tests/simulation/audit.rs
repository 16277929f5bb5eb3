//! The invariants. What they know of inputs, calls and executions they read from the events themselves.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use rewake_api::{
    RECOVERY_PREFIX,
    v1::{self, Event, ExecutionEnd, Outcome, Source, StepState, event::Kind, message, part},
};

use super::{context_audit::ContextAudit, request_audit::RequestAudit, task_audit::TaskAudit};
use crate::{Decision, Phase, State, Transcript, continuation_id};

#[derive(Default)]
pub struct Audit {
    log: Vec<Event>,
    transcript: Transcript,
    context: ContextAudit,
    requests: RequestAudit,
    tasks: TaskAudit,
    inputs: BTreeMap<String, Input>,
    calls: BTreeMap<String, Call>,
    execution: Option<String>,
    /// From an interrupt to the end of the execution that it found.
    stopping: bool,
    quarantined: bool,
    lost: BTreeSet<String>,
    continued: BTreeSet<String>,
    reached: BTreeSet<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Input {
    Held,
    Armed,
    Disarmed,
    Promoted,
    Ended,
}

const PENDING: &[Input] = &[Input::Held, Input::Armed, Input::Disarmed];

struct Call {
    idempotent: bool,
    started_by: Vec<String>,
    has_result: bool,
}

impl Audit {
    pub fn reach(&mut self, case: &'static str) {
        self.reached.insert(case);
    }

    /// What the model would be sent now.
    pub fn context(&self) -> &Transcript {
        &self.context.warm
    }

    pub fn commit(&mut self, before: &State, decision: &Decision) {
        for event in &decision.events {
            assert_eq!(event.seq, self.log.len() as i64 + 1, "the log has a gap");
            self.transcript.apply(event).expect("the transcript folds");
            let kind = event.kind.as_ref().expect("an event has a kind");
            self.check_inputs(kind);
            self.check_calls(kind);
            self.check_executions(kind);
            self.requests.check(event);
            self.log.push(event.clone());
        }
        self.check_recovery(before, decision);
        self.tasks.commit(before, decision);
        self.requests.check_state(&decision.state);
        self.context.commit(&decision.events, &decision.state);
    }

    /// Judges a session that has gone idle, and returns the cases that its history reached.
    pub fn finish(self, state: &State) -> BTreeSet<&'static str> {
        let mut folded = State::default();
        for event in &self.log {
            let stored = Event::decode(&*event.encode_to_vec()).unwrap();
            folded.apply(&stored).expect("the log folds");
        }
        assert_eq!(folded, *state, "the log folds to another state");
        assert_eq!((&self.execution, &state.continuation), (&None, &None));
        for (id, input) in &self.inputs {
            assert!(!matches!(input, Input::Armed | Input::Promoted), "{id} is stranded: {input:?}");
        }
        for message in self.transcript.messages() {
            let Some(message::Kind::Assistant(reply)) = &message.kind else { continue };
            assert_ne!(reply.state(), StepState::Open, "{} is still open", message.id);
            let is_open = |part: &v1::Part| matches!(&part.kind, Some(part::Kind::ToolCall(call)) if call.result.is_none());
            assert!(!reply.parts.iter().any(is_open), "{} has a call with no result", message.id);
        }
        self.context.finish(&self.log, state);
        [self.reached, self.context.reached, self.requests.finish(), self.tasks.finish()]
            .into_iter()
            .flatten()
            .collect()
    }

    /// An input only moves forward, so it has one outcome at most.
    fn check_inputs(&mut self, kind: &Kind) {
        use Input::*;
        match kind {
            Kind::InputAdmitted(admitted) => {
                assert!(!self.quarantined || admitted.source() != Source::User, "admitted in quarantine");
                let earlier =
                    self.inputs.insert(admitted.input_id.clone(), if admitted.armed { Armed } else { Held });
                assert_eq!(earlier, None, "{} was admitted twice", admitted.input_id);
            }
            Kind::InputArmed(armed) => self.move_inputs([&armed.input_id], &[Held], Armed),
            Kind::Resumed(resumed) => self.move_inputs(&resumed.input_ids, &[Held, Disarmed], Armed),
            Kind::InterruptRequested(asked) => {
                self.move_inputs(&asked.input_ids, &[Armed], Disarmed);
                assert!(
                    !self.inputs.values().any(|input| *input == Armed),
                    "an interrupt left an input armed"
                );
            }
            Kind::InputCancelled(cancelled) => self.move_inputs([&cancelled.input_id], PENDING, Ended),
            Kind::InputPromoted(promoted) if promoted.input_id.starts_with("msg_task_result_") => {
                self.move_inputs([&promoted.input_id], PENDING, Promoted);
            }
            Kind::InputPromoted(promoted) => self.move_inputs([&promoted.input_id], &[Held, Armed], Promoted),
            Kind::TurnEnded(ended) => {
                self.move_inputs(&ended.input_ids, &[Promoted], Ended);
                assert!(!self.inputs.values().any(|input| *input == Promoted), "a turn left an input behind");
                self.reach(match ended.outcome() {
                    Outcome::Answered => "an answered turn",
                    Outcome::Interrupted => "an interrupted turn",
                    _ => "a failed turn",
                });
            }
            _ => {}
        }
    }

    fn move_inputs<'a>(&mut self, ids: impl IntoIterator<Item = &'a String>, from: &[Input], to: Input) {
        for id in ids {
            let was = self.inputs.insert(id.clone(), to);
            assert!(was.is_some_and(|was| from.contains(&was)), "{id} went from {was:?} to {to:?}");
        }
    }

    fn check_calls(&mut self, kind: &Kind) {
        match kind {
            Kind::PartFinished(finished) => {
                if let Some(v1::Part { kind: Some(part::Kind::ToolCall(call)), .. }) = &finished.part {
                    let new = Call { idempotent: call.idempotent, started_by: Vec::new(), has_result: false };
                    assert!(self.calls.insert(call.id.clone(), new).is_none(), "two calls are {}", call.id);
                }
            }
            Kind::ToolCallStarted(started) => {
                let execution = self.execution.clone().expect("only an execution starts a call");
                let call = self.calls.get_mut(&started.call_id).expect("a call is durable before it starts");
                assert!(!call.has_result, "{} started after its result", started.call_id);
                let may_start =
                    call.started_by.is_empty() || (call.idempotent && !call.started_by.contains(&execution));
                assert!(may_start, "{} started twice", started.call_id);
                call.started_by.push(execution);
                if call.started_by.len() > 1 {
                    self.reach("a call sent again");
                }
            }
            Kind::ToolCallFinished(finished) => {
                let call = self.calls.get_mut(&finished.call_id).expect("a result has a call");
                assert!(!call.has_result, "{} has two results", finished.call_id);
                call.has_result = true;
            }
            Kind::StepEnded(_) => assert!(self.calls.values().all(|call| call.has_result), "a call is open"),
            _ => {}
        }
    }

    fn check_executions(&mut self, kind: &Kind) {
        match kind {
            Kind::ExecutionStarted(started) => {
                assert!(!self.quarantined, "claimed in quarantine");
                assert_eq!(self.execution.replace(started.execution_id.clone()), None, "two executions");
            }
            Kind::InterruptRequested(_) => self.stopping = self.execution.is_some(),
            Kind::InputPromoted(_)
            | Kind::StepStarted(_)
            | Kind::StepRetried(_)
            | Kind::CompactionStarted(_)
            | Kind::ToolCallStarted(_) => {
                assert!(
                    self.execution.is_some() && !self.stopping && !self.quarantined,
                    "{kind:?} must not begin"
                );
            }
            Kind::ExecutionEnded(ended) => {
                assert_eq!(self.execution.take().as_ref(), Some(&ended.execution_id));
                match ended.reason() {
                    ExecutionEnd::Lost if !self.stopping => _ = self.lost.insert(ended.execution_id.clone()),
                    ExecutionEnd::HandedOver => self.reach("a handover"),
                    _ => {}
                }
                self.stopping = false;
            }
            Kind::Recovered(recovered) => {
                let id = &recovered.execution_id;
                assert!(
                    self.lost.contains(id),
                    "{id} was continued, though it was not lost or was cancelled"
                );
                assert!(self.continued.insert(id.clone()), "{id} was continued twice");
                assert_eq!(continuation_id(&crate::ExecutionId::new(id)), recovered.input_id);
                self.reach("a continuation");
            }
            Kind::Quarantined(_) => self.quarantined = true,
            Kind::QuarantineLifted(lifted) => {
                self.quarantined = false;
                self.reach(if lifted.discarded { "a quarantine discarded" } else { "a quarantine retried" });
            }
            _ => {}
        }
    }

    /// A turn that goes on after losing an execution that had begun work gets one continuation, unless it has one.
    fn check_recovery(&mut self, before: &State, decision: &Decision) {
        let Some(lost) = before.execution.as_ref().filter(|it| self.lost.contains(it.id.as_str())) else {
            return;
        };
        let is_waiting =
            |(id, input): &(&String, &Input)| id.starts_with(RECOVERY_PREFIX) && **input == Input::Armed;
        let waiting = self.inputs.iter().filter(is_waiting).count();
        let continued = self.continued.contains(lost.id.as_str());
        if before.continuation.is_some() {
            self.reach("a claim lost while a continuation is pending");
        }
        if lost.phase == Phase::Ready {
            self.reach("a claim lost while ready");
        }
        if lost.phase == Phase::Ready || decision.state.turn.is_none() || self.requests.holds_calls_back() {
            assert!(!continued, "{} had nothing to continue", lost.id);
        } else {
            assert_eq!(continued, before.continuation.is_none(), "the continuation of {}", lost.id);
            assert!(waiting > 0, "no continuation is armed after {}", lost.id);
        }
    }
}
