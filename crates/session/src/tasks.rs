//! Decisions on the tasks that a session gives to its children.

use rewake_api::{
    TASK_PREFIX,
    limits::{CLIENT_RESULT_BYTES, COMPLETION_PARTS, STEP_RESULT_BYTES},
    truncate,
    v1::{self, Delivery, Error, ErrorReason, Outcome, Source, ToolResult, event::Kind},
};
use serde::{Deserialize, Serialize};

use crate::{
    Arming, CallId, Change, InputId, NewInput, RequestId, Seq, SessionId, State, Terms,
    close::interrupted_call,
};

/// Each result starts a turn that may start another task, so this is what ends such a chain.
const MAX_UNATTENDED: u32 = 100;

/// A prompt that was given to a child, and has no result yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub call: CallId,
    /// The event that holds the call, with the prompt.
    pub call_seq: Seq,
    pub child: SessionId,
    pub delegation: v1::Delegation,
    pub background: bool,
    pub levels_left: i32,
    pub waits: Waits,
}

/// What keeps a session, or any below it, from going on until someone acts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waits {
    pub requests: Vec<RequestId>,
    pub over_budget: Option<Error>,
}

/// How a task stands in its child.
#[derive(Clone, Debug, PartialEq)]
pub enum TaskNews {
    UnderWay(Waits),
    Answered(String),
    Failed(Outcome, Error),
}

/// The id of the one input that a call can give to a child.
pub fn task_input_id(call: &CallId) -> InputId {
    InputId::new(format!("{TASK_PREFIX}{call}"))
}

impl Task {
    pub fn describe(&self) -> v1::Task {
        v1::Task {
            call_id: self.call.to_string(),
            child_session_id: self.child.to_string(),
            background: self.background,
        }
    }

    pub fn has_new_child(&self) -> bool {
        self.delegation.session_id.is_empty()
    }

    /// What the model is told, in at most about `limit` bytes. It names the child, so that a later call can.
    fn report(&self, news: &TaskNews, limit: usize) -> ToolResult {
        let signed =
            |text: &str| format!("{}\n\n[session_id: {}]", truncate::fit(text.into(), limit), self.child);
        match news {
            TaskNews::Answered(text) => ToolResult { output: signed(text), ..Default::default() },
            TaskNews::Failed(_, error) => {
                let text =
                    signed(&format!("The subagent gave no answer ({}): {error}", error.reason().name()));
                ToolResult { error: Some(ErrorReason::ToolFailed.because(text)), ..Default::default() }
            }
            TaskNews::UnderWay(_) => {
                let text =
                    "The task runs in the background. Its result will come as a message: do not wait for it.";
                ToolResult { output: signed(text), ..Default::default() }
            }
        }
    }
}

impl State {
    pub fn task(&self, call: &CallId) -> Option<&Task> {
        self.tasks.iter().find(|task| task.call == *call)
    }

    /// The top of the session's tree, which may be `own`.
    pub fn root<'a>(&'a self, own: &'a SessionId) -> &'a str {
        self.caller.as_ref().map_or(own.as_str(), |caller| &caller.root_session_id)
    }

    pub fn is_child_of(&self, id: &SessionId) -> bool {
        self.caller.as_ref().is_some_and(|caller| *id == caller.session_id)
    }

    /// How many levels of children may still follow, for an agent that allows `max_depth`.
    pub fn levels_below(&self, max_depth: i32) -> i32 {
        self.caller.as_ref().map_or(max_depth, |caller| caller.levels_left.min(max_depth))
    }

    pub fn waits(&self) -> Waits {
        let own = self.open_requests().filter(|request| request.needs_reply()).map(|request| &request.id);
        let below = self.tasks.iter().flat_map(|task| &task.waits.requests);
        Waits {
            requests: own.chain(below).take(COMPLETION_PARTS).cloned().collect(),
            over_budget: (self.over_budget().into_iter())
                .chain(self.tasks.iter().filter_map(|task| task.waits.over_budget.as_ref()))
                .next()
                .cloned(),
        }
    }

    /// The session's own outage, or else the spent budget that stops one of its children.
    pub fn shown_outage(&self) -> Option<v1::Outage> {
        let of_child = || Some(v1::Outage { error: Some(self.waits().over_budget?), ..Default::default() });
        self.outage().or_else(of_child)
    }

    /// The calls whose prompts this child has, and has given no outcome.
    pub(crate) fn callers_calls(&self) -> impl Iterator<Item = CallId> {
        let promoted = self.turn.iter().flat_map(|turn| &turn.inputs).map(|(id, _)| id);
        let inputs = self.pending.iter().map(|input| &input.id).chain(promoted);
        inputs
            .filter(|_| self.caller.is_some())
            .filter_map(|id| id.as_str().strip_prefix(TASK_PREFIX))
            .map(CallId::new)
    }

    /// In a child: `None` if the call's input has an outcome, or has yet to come.
    pub fn task_news(&self, call: &CallId) -> Option<TaskNews> {
        let input = task_input_id(call);
        self.admitted_seq(input.as_str())?;
        let is_disarmed = self.pending_input(input.as_str()).is_some_and(|it| it.arming == Arming::Disarmed);
        Some(match self.quarantine_error() {
            Some(error) => TaskNews::Failed(Outcome::Quarantined, error),
            None if is_disarmed => TaskNews::Failed(Outcome::Interrupted, crate::close::interrupted()),
            None => TaskNews::UnderWay(self.waits()),
        })
    }
}

impl Change {
    /// Fails if the session may have no such task now. The error is for the model.
    pub(crate) fn start_task(
        &mut self,
        call: &CallId,
        asked: &v1::Delegation,
        terms: &Terms,
        max_parallel: usize,
    ) -> Result<(), Error> {
        let state = &self.state;
        // A child's answer is its result, so nothing of its own may still be running then.
        let background = asked.background && state.caller.is_none();
        let child = match asked.session_id.as_str() {
            "" => call.as_str().replacen("call_", "ses_", 1),
            earlier => earlier.into(),
        };
        let levels_left = state.levels_below(terms.max_depth) - 1;
        let refusals = [
            (levels_left < 0, "Subagents may not go any deeper. Do the work yourself."),
            (
                state.tasks.len() >= terms.max_children,
                "As many subagents as are allowed are at work already.",
            ),
            (
                state.tasks.iter().any(|task| task.child == child),
                "That subagent is still at work on another task.",
            ),
            (
                background && state.unattended_tasks >= MAX_UNATTENDED,
                "Too many tasks have run in the background since the user last spoke.",
            ),
        ];
        if let Some((_, why)) = refusals.into_iter().find(|(applies, _)| *applies) {
            return Err(ErrorReason::ToolFailed.because(format!("{why} The task was not started.")));
        }
        self.record(Kind::TaskStarted(v1::TaskStarted {
            message_id: state.step().map(|step| step.message.to_string()).unwrap_or_default(),
            task: Some(v1::Task { call_id: call.to_string(), child_session_id: child, background }),
            levels_left,
            max_parallel_calls: max_parallel as i32,
        }));
        if let Some(task) = self.state.task(call).filter(|_| background) {
            self.finish_call(call, task.report(&TaskNews::UnderWay(Waits::default()), CLIENT_RESULT_BYTES));
        }
        Ok(())
    }

    /// Takes in how a task stands. It does nothing for one that is over, so a result counts once.
    pub fn hear_of_task(&mut self, call: &CallId, news: &TaskNews) -> Result<(), Error> {
        let Some(task) = self.state.task(call).cloned() else { return Ok(()) };
        self.refuse_if_quarantined()?;
        match news {
            TaskNews::UnderWay(waits) if *waits == task.waits => {}
            TaskNews::UnderWay(Waits { requests, over_budget }) => {
                self.record(Kind::TaskWaits(v1::TaskWaits {
                    call_id: call.to_string(),
                    request_ids: requests.iter().map(ToString::to_string).collect(),
                    over_budget: over_budget.clone(),
                }))
            }
            TaskNews::Answered(_) => self.take_result(&task, Outcome::Answered, news),
            TaskNews::Failed(outcome, _) => self.take_result(&task, *outcome, news),
        }
        Ok(())
    }

    fn take_result(&mut self, task: &Task, outcome: Outcome, news: &TaskNews) {
        self.end_task(task, outcome);
        if !task.background {
            let calls = self.state.step().map_or(1, |step| step.calls.len());
            return self.finish_call(
                &task.call,
                task.report(news, CLIENT_RESULT_BYTES.min(STEP_RESULT_BYTES / calls)),
            );
        }
        let ToolResult { output, error, .. } = task.report(news, CLIENT_RESULT_BYTES);
        let result = error.map_or(output, |error| error.message);
        self.tell_of_task(
            task,
            &format!("has ended. This is its result, not the user's words.)\n\n{result}"),
            true,
        );
    }

    fn tell_of_task(&mut self, task: &Task, what: &str, starts_turn: bool) {
        let id = InputId::new(format!("{TASK_PREFIX}result_{}", task.call));
        let text = format!("(Your background task for {} {what}", task.delegation.agent);
        self.record_input(
            NewInput { armed: starts_turn, ..NewInput::of_text(id, text, Delivery::Steer) },
            Source::Task,
        );
    }

    fn end_task(&mut self, task: &Task, outcome: Outcome) {
        self.record(Kind::TaskEnded(v1::TaskEnded { task: Some(task.describe()), outcome: outcome.into() }));
    }

    /// Their children are interrupted when they learn of it.
    pub(crate) fn cancel_tasks(&mut self, is_chosen: impl Fn(&Task) -> bool) {
        for task in self.state.tasks.iter().filter(|task| is_chosen(task)).cloned().collect::<Vec<_>>() {
            self.end_task(&task, Outcome::Cancelled);
            self.finish_call(&task.call, interrupted_call(true));
            if task.background {
                self.tell_of_task(
                    &task,
                    &format!("was stopped, and has no result.)\n\n[session_id: {}]", task.child),
                    false,
                );
            }
        }
    }

    /// In a child: stops what a call has started, once nobody waits for it. A quarantine is left for its operator.
    pub fn withdraw_task(&mut self, call: &CallId) {
        let input = task_input_id(call);
        if self.state.admitted_seq(input.as_str()).is_none() {
            return;
        }
        if self.state.quarantine.is_some() {
            self.cancel_tasks(|_| true);
        } else if self.state.pending_input(input.as_str()).is_some() {
            self.cancel_input(&input);
        } else if !self.state.is_cancelled() {
            self.interrupt();
        }
    }
}
