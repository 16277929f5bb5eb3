//! The part of the fold that concerns tasks.

use rewake_api::v1;

use super::{Applied, require};
use crate::{CallId, CallState, Destination, Handover, RequestId, SessionId, State, Task, Waits};

impl State {
    pub(super) fn task_started(&mut self, started: &v1::TaskStarted) -> Applied {
        let v1::Task { call_id, child_session_id, background } = started.task.clone().unwrap_or_default();
        let call = self.open_call(&started.message_id, &call_id)?;
        require(call.state.is_ready(), "the call cannot start now")?;
        let Some(Handover { to: Destination::Child(delegation), call_seq, .. }) = call.handover.clone()
        else {
            return Err("the call is no task");
        };
        call.state = CallState::Delegated;
        self.limit_parallel_calls(&started.message_id, started.max_parallel_calls)?;
        self.unattended_tasks += u32::from(background);
        self.tasks.push(Task {
            call: CallId::new(call_id),
            child: SessionId::new(child_session_id),
            levels_left: started.levels_left,
            waits: Waits::default(),
            call_seq,
            delegation,
            background,
        });
        Ok(())
    }

    pub(super) fn task_waits(&mut self, waits: &v1::TaskWaits) -> Applied {
        let task =
            self.tasks.iter_mut().find(|task| task.call == waits.call_id).ok_or("the task is not open")?;
        let requests = waits.request_ids.iter().map(RequestId::new).collect();
        task.waits = Waits { requests, over_budget: waits.over_budget.clone() };
        Ok(())
    }

    pub(super) fn task_ended(&mut self, ended: &v1::TaskEnded) -> Applied {
        let call = &ended.task.as_ref().ok_or("it names no task")?.call_id;
        let index = self.tasks.iter().position(|task| task.call == *call).ok_or("the task is not open")?;
        self.tasks.remove(index);
        Ok(())
    }
}
