//! What a commit causes in other sessions.

use crate::{CallId, SessionId, State};

/// A reason to look at a session and mend what is owed to it. It carries no news itself, so it may come late, twice or
/// out of order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Something about a task has changed, in the caller or in the child.
    Task { caller: SessionId, child: SessionId, call: CallId },
    /// The session's caller was deleted.
    Erase(SessionId),
    /// The session is parked on a budget that may have been raised.
    Recheck(SessionId),
    /// The session was deleted, and runners may still have it in memory.
    Forget(SessionId),
    /// All of this subject is to be erased.
    EraseSubject(String),
}

impl State {
    /// The signals of the commit that led from `before` to this state. What a signal's delivery commits has one too, so
    /// a deliverer that acted on an old reading is always put right.
    pub fn signals_since(&self, before: &Self, own: &SessionId) -> Vec<Signal> {
        let mut signals = Vec::new();
        let mut add = |signal| {
            if !signals.contains(&signal) {
                signals.push(signal);
            }
        };
        for task in
            before.tasks.iter().chain(&self.tasks).filter(|it| before.task(&it.call) != self.task(&it.call))
        {
            add(Signal::Task { caller: own.clone(), child: task.child.clone(), call: task.call.clone() });
        }
        if let Some(caller) = &self.caller {
            let calls = before.callers_calls().chain(self.callers_calls());
            for call in calls.filter(|call| before.task_news(call) != self.task_news(call)) {
                add(Signal::Task { caller: SessionId::new(&caller.session_id), child: own.clone(), call });
            }
        }
        // It may have been raised between the check and this commit.
        if before.over_budget().is_none() && self.over_budget().is_some() {
            add(Signal::Recheck(own.clone()));
        }
        signals
    }
}
