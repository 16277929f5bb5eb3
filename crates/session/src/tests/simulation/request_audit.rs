//! The invariants of requests, read from the events alone.

use std::collections::{BTreeMap, BTreeSet};

use rewake_api::v1::{
    self, Event, ExecutionEnd, RequestKind, RequestState, SessionStatus, event::Kind, part,
};

use super::world::MAX_PARALLEL_TOOLS;
use crate::State;

#[derive(Default)]
pub struct RequestAudit {
    /// The tool of each call that has no result.
    calls: BTreeMap<String, String>,
    running: BTreeSet<String>,
    delegated: BTreeSet<String>,
    made: BTreeSet<String>,
    open: BTreeMap<String, v1::RequestOpened>,
    /// The newest claim on each request, and whether it stands.
    claims: BTreeMap<String, (v1::CallClaimed, bool)>,
    /// Calls that an approval of their own or of the session covers.
    approved: BTreeSet<String>,
    approved_unsent: BTreeSet<String>,
    always: BTreeSet<String>,
    /// Approved calls that failed unsent, which only the end of their turn excuses.
    dropped: Vec<String>,
    reached: BTreeSet<&'static str>,
}

impl RequestAudit {
    pub fn holds_calls_back(&self) -> bool {
        !self.open.is_empty()
            || !self.approved_unsent.is_empty()
            || self.calls.values().any(|tool| tool.ends_with("Task") || tool == "Pooled")
    }

    fn handed_on(&self) -> usize {
        self.delegated.len() + self.open.values().filter(|open| open.kind() == RequestKind::PoolTool).count()
    }

    pub fn check(&mut self, event: &Event) {
        match event.kind.as_ref().expect("an event has a kind") {
            Kind::PartFinished(v1::PartFinished { part: Some(part), .. }) => {
                let Some(part::Kind::ToolCall(call)) = &part.kind else { return };
                self.calls.insert(call.id.clone(), call.name.clone());
                if self.always.contains(&call.name) {
                    self.approved.insert(call.id.clone());
                    self.reached.insert("a call covered by an earlier approval");
                }
            }
            Kind::RequestOpened(opened) => {
                assert!(self.made.insert(opened.request_id.clone()), "{opened:?} was made twice");
                let is_gated = opened.tool == "GatedPooled" && opened.kind() == RequestKind::PoolTool;
                assert_eq!(self.approved.contains(&opened.call_id), is_gated, "the approval of {opened:?}");
                self.reached.extend(
                    self.approved_unsent.take(&opened.call_id).map(|_| "an approved call with a pool"),
                );
                self.open.insert(opened.request_id.clone(), opened.clone());
                assert!(self.handed_on() <= MAX_PARALLEL_TOOLS, "too many calls at once");
            }
            Kind::CallClaimed(claimed) => {
                assert!(self.open[&claimed.request_id].kind().runs_in_client(), "{claimed:?} is for no tool");
                if let Some((earlier, stands)) =
                    self.claims.insert(claimed.request_id.clone(), (claimed.clone(), true))
                {
                    assert!(earlier.idempotent && !stands, "{claimed:?} came after {earlier:?}");
                    self.reached.insert("a call claimed again");
                }
            }
            Kind::ClaimLapsed(lapsed) => {
                self.claims.get_mut(&lapsed.request_id).expect("a claim lapses").1 = false
            }
            Kind::RequestClosed(closed) => self.check_closing(closed, event),
            Kind::ToolCallStarted(v1::ToolCallStarted { call_id, .. }) => {
                let is_free = matches!(self.calls[call_id].as_str(), "Effect" | "Idempotent");
                assert!(is_free || self.approved.contains(call_id), "{call_id} started with no approval");
                self.approved_unsent.remove(call_id);
                self.running.insert(call_id.clone());
            }
            Kind::ToolCallFinished(v1::ToolCallFinished { call_id, .. }) => {
                assert!(self.open.values().all(|open| open.call_id != *call_id), "{call_id} still asks");
                self.dropped.extend(self.approved_unsent.take(call_id));
                self.running.remove(call_id);
                self.delegated.remove(call_id);
                self.calls.remove(call_id);
            }
            Kind::TaskStarted(v1::TaskStarted { task: Some(task), .. }) => {
                _ = self.delegated.insert(task.call_id.clone())
            }
            Kind::TurnEnded(_) => self.dropped.clear(),
            Kind::InterruptRequested(asked) if asked.declined => {
                self.reached.insert("a turn stopped by a decline");
            }
            Kind::ExecutionEnded(ended) if ended.reason() == ExecutionEnd::Lost => {
                let (asking, approved) = (!self.open.is_empty(), !self.approved_unsent.is_empty());
                self.reached.extend(asking.then_some("a claim lost beside an open request"));
                self.reached.extend(approved.then_some("a claim lost beside an approved call"));
            }
            _ => {}
        }
    }

    fn check_closing(&mut self, closed: &v1::RequestClosed, event: &Event) {
        let opened = self.open.remove(&closed.request_id).expect("a request is closed once");
        let now = event.create_time.expect("an event has a time").seconds;
        let overdue = opened.expire_time.is_some_and(|expiry| expiry.seconds <= now);
        let is_allowed = match closed.state() {
            RequestState::Approved => !overdue && opened.kind() == RequestKind::Approval,
            RequestState::Answered => !overdue && opened.kind() != RequestKind::Approval,
            RequestState::Declined => !overdue,
            RequestState::TimedOut => overdue,
            RequestState::Lapsed => self.claims.get(&closed.request_id).is_some_and(|(_, stands)| !stands),
            state => state == RequestState::Cancelled,
        };
        assert!(is_allowed && (!closed.always || opened.allows_always), "{opened:?} ended as {closed:?}");
        self.reached.insert(closed.state().as_str_name());
        if closed.state() == RequestState::Approved {
            self.reached.extend((!self.running.is_empty()).then_some("a reply beside a running call"));
            self.approved.insert(opened.call_id.clone());
            self.approved_unsent.insert(opened.call_id);
            self.always.extend(closed.always.then_some(opened.tool));
        }
    }

    pub fn check_state(&mut self, state: &State) {
        assert!(self.dropped.is_empty(), "{:?} lost an approval", self.dropped);
        assert!(self.open.is_empty() || !state.is_cancelled(), "a stop left a request open");
        if state.execution.is_none() && state.quarantine.is_none() {
            let only_asks =
                !self.calls.is_empty() && self.open.len() + self.delegated.len() == self.calls.len();
            let is_full = self.handed_on() == MAX_PARALLEL_TOOLS;
            assert_eq!(
                state.status() == SessionStatus::Parked,
                only_asks || is_full || state.outage().is_some()
            );
            self.reached.extend((is_full && !only_asks).then_some("a call parked behind a pool's"));
            self.reached.extend(only_asks.then_some("a parked session"));
        }
    }

    pub fn finish(self) -> BTreeSet<&'static str> {
        assert!(self.open.is_empty(), "{:?} never ended", self.open);
        self.reached
    }
}
