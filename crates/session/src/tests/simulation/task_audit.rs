//! The invariants of tasks, on the caller's side and on the child's, read from the events alone.

use std::collections::{BTreeMap, BTreeSet};

use rewake_api::{
    TASK_PREFIX,
    v1::{self, ErrorReason, ExecutionEnd, Outcome, RequestKind, Source, event::Kind},
};

use super::world::MAX_CHILDREN;
use crate::{Decision, SessionId, Signal, State};

#[derive(Default)]
pub struct TaskAudit {
    started: BTreeSet<String>,
    /// Whether each runs in the background.
    open: BTreeMap<String, bool>,
    /// In a child: the caller's calls that the turn is for.
    serving: Vec<String>,
    reached: BTreeSet<&'static str>,
}

impl TaskAudit {
    pub fn commit(&mut self, before: &State, decision: &Decision) {
        // The calls whose other side must hear of this commit, and the results that it must hold.
        let (mut news, mut owed) = (Vec::new(), Vec::new());
        let was_open = self.open.clone();
        let calls_of = |ids: &[String]| -> Vec<String> {
            ids.iter()
                .filter_map(|id| id.strip_prefix(TASK_PREFIX).filter(|_| before.caller.is_some()))
                .map(Into::into)
                .collect()
        };
        for kind in decision.events.iter().flat_map(|event| &event.kind) {
            match kind {
                Kind::TaskStarted(v1::TaskStarted { task: Some(task), .. }) => {
                    assert!(self.started.insert(task.call_id.clone()), "{task:?} started twice");
                    assert!(
                        !task.background || before.caller.is_none(),
                        "a child could answer before {task:?}"
                    );
                    self.open.insert(task.call_id.clone(), task.background);
                    assert!(self.open.len() <= MAX_CHILDREN, "too many children at once");
                    news.push(task.call_id.clone());
                }
                Kind::TaskWaits(waits) => {
                    assert!(self.open.contains_key(&waits.call_id), "{waits:?} is late")
                }
                Kind::TaskEnded(ended @ v1::TaskEnded { task: Some(task), .. }) => {
                    assert!(self.open.remove(&task.call_id).is_some(), "{task:?} ended twice");
                    news.extend(was_open.contains_key(&task.call_id).then(|| task.call_id.clone()));
                    let is_cancelled = ended.outcome() == Outcome::Cancelled;
                    owed.push(task.call_id.clone());
                    self.reached.insert(match (is_cancelled, task.background) {
                        (true, _) => "a task cancelled",
                        (false, false) => "a result for a call",
                        (false, true) => "a result from the background",
                    });
                }
                Kind::ToolCallFinished(finished) => {
                    assert_ne!(
                        self.open.get(&finished.call_id),
                        Some(&false),
                        "a call left its child behind"
                    );
                    owed.retain(|call| *call != finished.call_id);
                }
                Kind::InputAdmitted(input) if input.source() == Source::Task => {
                    assert!(
                        owed.pop().is_some_and(|call| input.input_id.ends_with(&call)),
                        "{input:?} has no task"
                    );
                }
                Kind::InputPromoted(input) => {
                    self.serving.extend(calls_of(std::slice::from_ref(&input.input_id)))
                }
                Kind::InputCancelled(input) => news.extend(calls_of(std::slice::from_ref(&input.input_id))),
                Kind::TurnEnded(_) if !self.serving.is_empty() => {
                    news.append(&mut self.serving);
                    self.reached.insert("a child's outcome");
                }
                Kind::RequestOpened(opened)
                    if opened.kind() == RequestKind::Approval && !self.serving.is_empty() =>
                {
                    news.extend(self.serving.clone());
                    self.reached.insert("a child's request");
                }
                Kind::ExecutionEnded(ended)
                    if ended.reason() == ExecutionEnd::Lost && !self.open.is_empty() =>
                {
                    self.reached.insert("a claim lost beside a task");
                }
                _ => {}
            }
        }
        assert!(owed.is_empty(), "{owed:?} ended with no result");
        let is_interrupt = |kind: &Kind| matches!(kind, Kind::InterruptRequested(it) if !it.declined);
        if decision.events.iter().flat_map(|event| &event.kind).any(is_interrupt) {
            assert!(self.open.is_empty(), "an interrupt left {:?} running", self.open);
        }
        let signals = decision.state.signals_since(before, &SessionId::new("own"));
        for call in news {
            let is_told =
                |signal: &Signal| matches!(signal, Signal::Task { call: told, .. } if *told == call);
            assert!(signals.iter().any(is_told), "nobody hears of {call}: {signals:?}");
        }
        let reason = decision.state.outage().and_then(|outage| outage.error).map(|error| error.reason());
        self.reached.extend((reason == Some(ErrorReason::BudgetSpent)).then_some("a spent budget"));
    }

    pub fn finish(self) -> BTreeSet<&'static str> {
        assert!(self.open.is_empty(), "{:?} never ended", self.open);
        self.reached
    }
}
