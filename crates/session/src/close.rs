//! How attempts, steps, turns and executions are closed, whoever closes them.

use rewake_api::v1::{self, CrashExcuse, Error, ErrorReason, ExecutionEnd, Outcome, StepState, event::Kind};

use crate::{Attachment, AttemptReport, Call, CallId, CallState, Change};

pub(crate) fn interrupted() -> Error {
    ErrorReason::Interrupted.because("Interrupted by a user")
}

pub(crate) fn interrupted_call(outcome_unknown: bool) -> v1::ToolResult {
    let error = Some(ErrorReason::ToolInterrupted.because("Tool execution interrupted"));
    v1::ToolResult { error, outcome_unknown, ..Default::default() }
}

impl Change {
    /// Carries out an interrupt, keeping `partial` as the reply so far.
    pub(crate) fn stop(&mut self, partial: Vec<v1::Part>) {
        for (index, part) in (self.state.step().map_or(0, |step| step.parts)..).zip(partial) {
            // An unfinished call is dropped: nothing may run from a reply that did not end.
            if !matches!(part.kind, Some(v1::part::Kind::ToolCall(_)) | None) {
                self.record_part(index, part);
            }
        }
        let declined = self.state.turn.as_ref().is_some_and(|turn| turn.declined);
        let error =
            if declined { ErrorReason::Declined.because("Tool execution declined") } else { interrupted() };
        self.abandon_turn(Outcome::Interrupted, error, |call| {
            matches!(call.state, CallState::Running | CallState::Orphaned)
        });
        self.end_execution(ExecutionEnd::Interrupted);
    }

    /// Closes whatever is open in the turn, and the turn.
    pub(crate) fn abandon_turn(&mut self, outcome: Outcome, error: Error, unknown: impl Fn(&Call) -> bool) {
        self.abandon_compaction(error.clone());
        self.end_attempt(&AttemptReport::default());
        self.cancel_requests();
        self.cancel_tasks(|task| !task.background);
        self.interrupt_calls(|_| true, unknown);
        self.end_step(StepState::Interrupted, Some(error.clone()));
        if self.state.turn.is_some() {
            self.end_turn(outcome, Some(error));
        }
    }

    /// Fails the open calls that `chosen` picks. `unknown` says which of them may have taken effect.
    pub(crate) fn interrupt_calls(
        &mut self,
        chosen: impl Fn(&Call) -> bool,
        unknown: impl Fn(&Call) -> bool,
    ) {
        let open = self.state.step().into_iter().flat_map(|step| step.open_calls());
        for call in open.filter(|call| chosen(call)).cloned().collect::<Vec<_>>() {
            self.finish_call(&call.id, interrupted_call(unknown(&call)));
        }
    }

    /// Records the outcome of a call if it is open. The content of its files becomes attachments.
    pub fn finish_call(&mut self, id: &CallId, mut result: v1::ToolResult) {
        let Some(step) = self.state.step().filter(|step| step.open_calls().any(|call| call.id == *id)) else {
            return;
        };
        let message_id = step.message.to_string();
        for file in result.files.iter_mut().filter(|file| !file.data.is_empty()) {
            let content = std::mem::take(&mut file.data);
            self.attachments.push(Attachment::of(file, content));
        }
        self.record(Kind::ToolCallFinished(v1::ToolCallFinished {
            message_id,
            call_id: id.to_string(),
            result: Some(result),
        }));
    }

    pub(crate) fn record_part(&mut self, index: usize, part: v1::Part) {
        let (Some(step), Some(attempt)) = (self.state.step(), self.state.attempt()) else { return };
        self.record(Kind::PartFinished(v1::PartFinished {
            message_id: step.message.to_string(),
            attempt: attempt.number,
            index: index as i32,
            part: Some(part),
        }));
    }

    pub(crate) fn end_attempt(&mut self, report: &AttemptReport) {
        let (Some(step), Some(attempt)) = (self.state.step(), self.state.attempt()) else { return };
        self.record(Kind::AttemptEnded(v1::AttemptEnded {
            message_id: step.message.to_string(),
            attempt: attempt.number,
            model: Some(step.model.clone()),
            finish_reason: report.finish_reason.into(),
            usage: report.usage,
            provider_request_id: report.request_id.clone(),
            skipped: report.skipped,
            traffic: report.traffic_to_record(),
        }));
    }

    pub(crate) fn end_step(&mut self, state: StepState, error: Option<Error>) {
        let Some(step) = self.state.step() else { return };
        let message_id = step.message.to_string();
        self.record(Kind::StepEnded(v1::StepEnded {
            message_id,
            state: state.into(),
            error,
            structured_output: String::new(),
        }));
    }

    pub(crate) fn end_turn(&mut self, outcome: Outcome, error: Option<Error>) {
        let turn = self.state.turn.clone().unwrap_or_default();
        self.record(Kind::TurnEnded(v1::TurnEnded {
            input_ids: turn.inputs.iter().map(|(id, _)| id.to_string()).collect(),
            outcome: outcome.into(),
            error,
            message_id: turn.last_message.map(|id| id.to_string()).unwrap_or_default(),
        }));
    }

    pub(crate) fn end_execution(&mut self, reason: ExecutionEnd) {
        self.end_execution_with(reason, CrashExcuse::Unspecified);
    }

    pub(crate) fn end_execution_with(&mut self, reason: ExecutionEnd, excuse: CrashExcuse) {
        let Some(execution) = &self.state.execution else { return };
        let execution_id = execution.id.to_string();
        self.record(Kind::ExecutionEnded(v1::ExecutionEnded {
            execution_id,
            reason: reason.into(),
            excuse: excuse.into(),
        }));
    }
}
