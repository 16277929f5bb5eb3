//! Decisions of the runner that holds the session.

use std::time::Duration;

use rewake_api::v1::{
    self, Delivery, Error, ErrorReason, ExecutionEnd, FinishReason, ModelRef, Outcome, StepState,
    event::Kind, part,
};

use crate::{Arming, CallId, CallState, Change, ExecutionId, PendingInput, RunnerId, State};

/// What the runner knows beyond the log.
pub struct Policy<'a> {
    /// How the next step would run, or why it cannot.
    pub plan: &'a dyn Fn(&State) -> Result<StepPlan, Error>,
    /// The reply that has streamed so far.
    pub partial_reply: &'a dyn Fn() -> Vec<v1::Part>,
    pub max_parallel_tools: usize,
    /// The runner is shutting down and starts no further step.
    pub draining: bool,
}

#[derive(Clone, Debug)]
pub struct StepPlan {
    pub model: ModelRef,
    pub max_steps: u32,
    pub halt_after_crash: bool,
}

/// What the provider said about a model request.
#[derive(Clone, Debug, Default)]
pub struct AttemptReport {
    pub finish_reason: FinishReason,
    pub usage: Option<v1::Usage>,
    pub request_id: String,
}

/// A whole reply.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub parts: Vec<ReplyPart>,
    pub report: AttemptReport,
}

#[derive(Clone, Debug)]
pub struct ReplyPart {
    pub part: v1::Part,
    /// Why this call must not run.
    pub refusal: Option<Error>,
}

#[derive(Clone, Debug)]
pub struct AttemptFailure {
    pub error: Error,
    /// `None` gives up.
    pub retry_after: Option<Duration>,
    pub report: AttemptReport,
}

fn step_limit() -> Error {
    ErrorReason::StepLimit
        .because("The model called tools in the last step that the agent's max_steps allows")
}

impl Change {
    /// Claims the session if it is due.
    pub fn claim(&mut self, execution: &ExecutionId, runner: &RunnerId) {
        if self.state.is_due() {
            self.record(Kind::ExecutionStarted(v1::ExecutionStarted {
                execution_id: execution.to_string(),
                runner_id: runner.to_string(),
            }));
        }
    }

    /// Records a reply, gives its calls their ids and fails those that must not run.
    pub fn replied(&mut self, reply: &Reply) {
        let (Some(execution), Some(step)) = (self.state.execution.clone(), self.state.step()) else { return };
        let over_limit = step.last_allowed.then(step_limit);
        let mut refused = Vec::new();
        for (index, ReplyPart { mut part, refusal }) in reply.parts.iter().cloned().enumerate() {
            if let Some(part::Kind::ToolCall(call)) = &mut part.kind {
                call.id = execution.id.derive("call_", self.state.seq.next());
                refused.extend(over_limit.clone().or(refusal).map(|error| (CallId::new(&call.id), error)));
            }
            self.record_part(index, part);
        }
        self.end_attempt(&reply.report);
        for (call, error) in refused {
            self.finish_call(&call, v1::ToolResult { error: Some(error), ..Default::default() });
        }
    }

    /// Retries the model request or fails the turn. After an interrupt, [`Self::advance`] closes it instead.
    pub fn attempt_failed(&mut self, failure: &AttemptFailure) {
        let (Some(step), Some(attempt)) = (self.state.step(), self.state.attempt()) else { return };
        if self.state.is_cancelled() {
            return;
        }
        let message_id = step.message.to_string();
        let error = Some(failure.error.clone());
        self.end_attempt(&failure.report);
        if let Some(delay) = failure.retry_after {
            let (attempt, delay) = (attempt.number + 1, delay.try_into().ok());
            self.record(Kind::StepRetried(v1::StepRetried { message_id, attempt, error, delay }));
        } else {
            self.end_step(StepState::Failed, error.clone());
            self.end_turn(Outcome::Failed, error);
        }
    }

    /// Takes the session as far as it can go without waiting for a model or a tool.
    ///
    /// It stops at the end of a step, so that a step's results are durable before the next one is planned.
    pub fn advance(&mut self, policy: &Policy<'_>) {
        if self.state.execution.is_none() {
            return;
        }
        if self.state.is_cancelled() {
            return self.stop((policy.partial_reply)());
        }
        match self.state.step() {
            Some(step) if step.attempt.is_some() => return,
            Some(step) if step.open_calls().next().is_some() => {
                return self.start_calls(policy.max_parallel_tools);
            }
            Some(_) => self.complete_step(),
            None if self.state.owes_work() && !policy.draining => self.start_step(policy),
            None => {}
        }
        if !self.state.owes_work() {
            self.end_execution(ExecutionEnd::Done);
        } else if policy.draining {
            self.end_execution(ExecutionEnd::HandedOver);
        }
    }

    fn start_step(&mut self, policy: &Policy<'_>) {
        for input in self.state.next_inputs() {
            let (input_id, admitted_seq) = (input.id.to_string(), input.admitted.0);
            self.record(Kind::InputPromoted(v1::InputPromoted { input_id, admitted_seq }));
        }
        let Some(execution) = &self.state.execution else { return };
        let steps = self.state.turn.as_ref().map_or(0, |turn| turn.steps);
        match (policy.plan)(&self.state) {
            Ok(plan) => self.record(Kind::StepStarted(v1::StepStarted {
                message_id: execution.id.derive("msg_", self.state.seq.next()),
                agent: self.state.agent.clone(),
                model: Some(plan.model),
                last_allowed: steps + 1 >= plan.max_steps,
                halt_after_crash: plan.halt_after_crash,
            })),
            Err(error) => self.end_turn(Outcome::Failed, Some(error)),
        }
    }

    fn start_calls(&mut self, max_parallel: usize) {
        let Some(step) = self.state.step() else { return };
        let message_id = step.message.to_string();
        let (running, waiting): (Vec<_>, Vec<_>) =
            step.open_calls().partition(|call| call.state == CallState::Running);
        let room = max_parallel.saturating_sub(running.len());
        for call_id in waiting.iter().take(room).map(|call| call.id.to_string()).collect::<Vec<_>>() {
            self.record(Kind::ToolCallStarted(v1::ToolCallStarted {
                message_id: message_id.clone(),
                call_id,
            }));
        }
    }

    fn complete_step(&mut self) {
        let Some(step) = self.state.step() else { return };
        let (answered, last_allowed) = (step.calls.is_empty(), step.last_allowed);
        self.end_step(StepState::Completed, None);
        if answered {
            self.end_turn(Outcome::Answered, None);
        } else if last_allowed {
            self.end_turn(Outcome::Failed, Some(step_limit()));
        }
    }
}

impl State {
    /// The inputs that the next step promotes, in admission order.
    fn next_inputs(&self) -> Vec<PendingInput> {
        if let Some(continuation) = &self.continuation {
            return self.pending_input(continuation.input.as_str()).into_iter().cloned().collect();
        }
        let steered = self.armed().any(|input| input.delivery == Delivery::Steer);
        let would_go_idle = self.turn.is_none() && !self.resume_owed && !steered;
        let queued = self.armed().next().filter(|_| would_go_idle).map(|input| input.admitted);
        let is_next = |input: &&PendingInput| match (input.delivery, input.arming) {
            (Delivery::Steer, Arming::Armed) => true,
            (Delivery::Steer, Arming::Held) => !self.recovered,
            _ => Some(input.admitted) == queued,
        };
        self.pending.iter().filter(is_next).cloned().collect()
    }
}
