//! Says on stderr what a session's subagents are doing.

use std::collections::HashMap;

use rewake_api::v1::{Error, Task, event::Kind, part};

use super::{plain_name, printer::report_budget};
use crate::{output::note, visible::shell_word};

#[derive(Default)]
pub struct TaskNotes {
    /// The agent of each task, by call. Only the call names it, so it is unknown for a call made before following.
    agents: HashMap<String, String>,
    /// One budget stops all of a tree's sessions, and is said once for them.
    is_budget_said: bool,
}

impl TaskNotes {
    /// True if it said something.
    pub fn event(&mut self, event: &Kind) -> bool {
        if let Kind::PartFinished(finished) = event {
            self.is_budget_said = false;
            let part = finished.part.as_ref().and_then(|part| part.kind.as_ref());
            if let Some(part::Kind::ToolCall(call)) = part
                && let Some(delegation) = &call.delegation
            {
                self.agents.insert(call.id.clone(), delegation.agent.clone());
            }
        } else if let Kind::TaskStarted(started) = event
            && let Some(task) = &started.task
        {
            let place = if task.background { " in the background" } else { "" };
            note(format_args!("[{} starts a task{place}]", self.subagent(task)));
            return true;
        } else if let Kind::TaskEnded(ended) = event
            && let Some(task) = &ended.task
        {
            note(format_args!("[{} ended its task: {}]", self.subagent(task), plain_name(ended.outcome())));
            self.agents.remove(&task.call_id);
            return true;
        } else if let Kind::ToolCallFinished(finished) = event
            && finished.result.as_ref().is_some_and(|result| result.error.is_some())
        {
            self.agents.remove(&finished.call_id);
        } else if let Kind::TaskWaits(waits) = event {
            match &waits.over_budget {
                Some(error) => return self.spent(error),
                None => self.is_budget_said = false,
            }
        }
        false
    }

    /// Says that a budget is spent, unless that has been said and nothing has gone on since.
    pub fn spent(&mut self, error: &Error) -> bool {
        let is_new = !std::mem::replace(&mut self.is_budget_said, true);
        if is_new {
            report_budget(error);
        }
        is_new
    }

    fn subagent(&self, task: &Task) -> String {
        describe_subagent(self.agents.get(&task.call_id).map(String::as_str), &task.child_session_id)
    }
}

pub(super) fn describe_subagent(agent: Option<&str>, session_id: &str) -> String {
    match agent {
        Some(agent) => format!("subagent {} ({})", shell_word(agent), shell_word(session_id)),
        None => format!("subagent {}", shell_word(session_id)),
    }
}
