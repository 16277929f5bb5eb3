//! Decisions of the runner that holds the session.

use std::{borrow::Cow, time::Duration};

use rewake_api::v1::{
    self, CompactionCause, Delivery, Error, ErrorReason, ExecutionEnd, Outcome, Source, StepState,
    event::Kind,
};
use serde::{Deserialize, Serialize};

use crate::{
    Arming, AttemptReport, Change, ExecutionId, Format, OutageStage, PendingInput, PoolName, RunnerId, Seq,
    State, StepPlan, Transcript,
};

/// How the next step would run with these inputs promoted, or why it cannot.
type Planner<'a> = dyn Fn(&State, &Transcript, &[PendingInput]) -> Result<StepPlan, Error> + 'a;

/// What it takes to hand a call on, where no runner sends it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handover {
    pub to: Destination,
    pub tool: String,
    /// The event that holds the call.
    pub call_seq: Seq,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Destination {
    Pool(PoolName),
    Child(v1::Delegation),
}

/// What the step's agent allows a call that is handed on.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// How long it may be with a pool.
    pub timeout: Option<Duration>,
    pub max_children: usize,
    pub max_depth: i32,
}

/// What the runner knows beyond the log.
pub struct Policy<'a> {
    pub plan: &'a Planner<'a>,
    /// The history as far as the runner has read it.
    pub context: &'a Transcript,
    /// The instructions that `plan` goes by. No step starts while the session has newer ones.
    pub instructions: Option<Seq>,
    /// The same for the agent.
    pub agent: &'a str,
    /// The reply that has streamed so far.
    pub partial_completion: &'a dyn Fn() -> Vec<v1::Part>,
    pub max_parallel_tools: usize,
    /// Fails if the agent no longer has the tool.
    pub terms: &'a dyn Fn(&Handover) -> Result<Terms, Error>,
    /// The runner is shutting down, needs the slot or has no room for the session, and starts no further step.
    pub draining: bool,
}

pub(crate) fn step_limit() -> Error {
    ErrorReason::StepLimit
        .because("The model called tools in the last step that the agent's max_steps allows")
}

impl Change {
    /// Claims the session if it is due, as it may be once its overdue requests have timed out or its wait is over.
    pub fn claim(&mut self, execution: &ExecutionId, runner: &RunnerId, config_generation: i64) {
        self.expire_requests();
        if self.state.wants_runner(self.now()) {
            self.record(Kind::ExecutionStarted(v1::ExecutionStarted {
                execution_id: execution.to_string(),
                runner_id: runner.to_string(),
                config_generation,
                runner_format: Format::CURRENT.0,
            }));
        }
    }

    /// Takes the session as far as it can go without waiting for a model or a tool.
    pub fn advance(&mut self, policy: &Policy<'_>) {
        if self.state.execution.is_none() {
            return;
        }
        if self.state.is_cancelled() {
            return self.stop((policy.partial_completion)());
        }
        self.expire_requests();
        match self.state.step() {
            _ if self.state.context.compaction.is_some() => return,
            Some(step) if step.attempt.is_some() => return,
            _ if self.state.is_parked() => return self.end_execution(ExecutionEnd::Parked),
            Some(step) if step.outage_stage() == Some(OutageStage::Due) => {
                return if policy.draining {
                    self.end_execution(ExecutionEnd::HandedOver)
                } else {
                    self.end_postponement()
                };
            }
            Some(step) if step.open_calls().next().is_some() => {
                return self.start_calls(policy);
            }
            Some(_) => self.complete_step(),
            None => {}
        }
        if self.state.owes_work()
            && !policy.draining
            && let Some(context) = self.context_to_plan_on(policy)
        {
            self.start_next(policy, &context);
        }
        if !self.state.owes_work() {
            self.end_execution(ExecutionEnd::Done);
        } else if policy.draining {
            self.end_execution(ExecutionEnd::HandedOver);
        }
    }

    /// The history with this commit's events, or `None` if the next step must wait for a commit of its own.
    ///
    /// To save a commit, a step starts along with the claim or the tool results that it follows. That takes
    /// a history which lacks nothing else.
    fn context_to_plan_on<'a>(&self, policy: &Policy<'a>) -> Option<Cow<'a, Transcript>> {
        let mut context = Cow::Borrowed(policy.context);
        for event in &self.events {
            if !matches!(
                event.kind,
                Some(Kind::ExecutionStarted(_) | Kind::ToolCallFinished(_) | Kind::StepEnded(_))
            ) {
                return None;
            }
            context.to_mut().apply(event).ok()?;
        }
        Some(context)
    }

    /// Starts a step, or the compaction that comes before it.
    fn start_next(&mut self, policy: &Policy<'_>, context: &Transcript) {
        if self.state.instructions != policy.instructions || self.state.agent != policy.agent {
            return;
        }
        let owes_step = self.state.owes_step();
        let inputs = if owes_step { self.state.next_inputs() } else { Vec::new() };
        let mut plan = (policy.plan)(&self.state, context, &inputs);
        if let Some(system) = plan.as_mut().ok().and_then(|plan| plan.new_system.take()) {
            self.tell_system(system);
        }
        for input in inputs {
            let (input_id, admitted_seq) = (input.id.to_string(), input.admitted.0);
            self.record(Kind::InputPromoted(v1::InputPromoted { input_id, admitted_seq }));
        }
        let (context, agent) = (&self.state.context, self.state.agent.clone());
        match plan {
            Ok(plan) if context.owed => {
                self.start_compaction(CompactionCause::Requested, agent, plan.model, None)
            }
            Ok(plan) if plan.overfull && context.has_grown && !context.was_tried => {
                self.start_compaction(CompactionCause::Window, agent, plan.model, None);
            }
            Ok(plan) => self.record(Kind::StepStarted(v1::StepStarted {
                message_id: self.next_message_id(),
                last_allowed: self.state.turn.as_ref().map_or(0, |turn| turn.steps) + 1 >= plan.max_steps,
                agent,
                agent_revision: plan.agent_revision,
                model: Some(plan.model),
                halt_after_crash: plan.halt_after_crash,
            })),
            Err(error) if owes_step => self.end_turn(Outcome::Failed, Some(error)),
            Err(error) => self.end_compaction(error, &AttemptReport::default()),
        }
    }

    /// The id for a message that the next event introduces.
    pub(crate) fn next_message_id(&self) -> String {
        let execution = self.state.execution.as_ref();
        execution.map(|execution| execution.id.derive("msg_", self.state.seq.next())).unwrap_or_default()
    }

    /// Sends the calls that there is room for, or hands them on.
    fn start_calls(&mut self, policy: &Policy<'_>) {
        while let Some(step) = self.state.step()
            && let limit = step.max_parallel.unwrap_or(policy.max_parallel_tools)
            && step.calls_under_way() < limit
            && let Some(call) = step.calls.iter().find(|call| call.state.is_ready()).cloned()
        {
            let Some(handover) = call.handover else {
                let (message_id, call_id) = (step.message.to_string(), call.id.to_string());
                self.record(Kind::ToolCallStarted(v1::ToolCallStarted { message_id, call_id }));
                continue;
            };
            let handed = (policy.terms)(&handover).and_then(|terms| match &handover.to {
                Destination::Child(delegation) => self.start_task(&call.id, delegation, &terms, limit),
                Destination::Pool(pool) => {
                    self.hand_over(&call.id, pool, &handover, terms.timeout, limit);
                    Ok(())
                }
            });
            if let Err(error) = handed {
                self.finish_call(&call.id, v1::ToolResult { error: Some(error), ..Default::default() });
            }
        }
        if self.state.is_parked() {
            self.end_execution(ExecutionEnd::Parked);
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
            // The model has been told to expect it.
            (Delivery::Steer, Arming::Disarmed) => input.source == Source::Task && !self.recovered,
            _ => Some(input.admitted) == queued,
        };
        self.pending.iter().filter(is_next).cloned().collect()
    }
}
