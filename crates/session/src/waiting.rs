//! When a runner must come for a session, and when those who wait for it can stop.

use std::time::SystemTime;

use rewake_api::v1::{self, ErrorReason, Event, InputState, Outcome, SessionStatus, WaitReason, event::Kind};

use crate::{Arming, InputId, Meaning, MessageId, RunnerId, State, TurnEnd};

/// The durable reminder that a session needs a runner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wake {
    pub kind: WakeKind,
    /// `None` for now.
    pub at: Option<SystemTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WakeKind {
    /// For a continuation.
    Recovery,
    Ordinary,
}

/// The call to a runner that follows a user's commit.
#[derive(Debug, PartialEq, Eq)]
pub enum Hint<'a> {
    Interrupt { holder: &'a RunnerId },
    Wake { preferred: Option<&'a RunnerId> },
}

impl TurnEnd {
    fn without_turn(outcome: Outcome, error: Option<v1::Error>) -> Self {
        Self { outcome, error, message: None }
    }

    /// How the event ends this input, if it does.
    pub fn of_input(event: &Event, id: &InputId) -> Option<Self> {
        let change = Meaning::of(event).inputs.filter(|change| change.ids.iter().any(|other| id == other))?;
        let cancelled =
            (change.state == InputState::Cancelled).then(|| Self::without_turn(Outcome::Cancelled, None));
        change.ending.map(Self::from).or(cancelled)
    }

    /// How an input ended that is over.
    pub fn of_ended_input(input: v1::Input) -> Self {
        let outcome = match input.state() {
            InputState::Answered => Outcome::Answered,
            InputState::Interrupted => Outcome::Interrupted,
            InputState::Cancelled => Outcome::Cancelled,
            _ => Outcome::Failed,
        };
        let message = (!input.answer_message_id.is_empty()).then(|| MessageId::new(&input.answer_message_id));
        Self { outcome, error: input.error, message }
    }
}

impl State {
    pub fn wake(&self) -> Option<Wake> {
        let kind = if self.continuation.is_some() { WakeKind::Recovery } else { WakeKind::Ordinary };
        let at = self.parked_until();
        (self.is_due() || at.is_some()).then_some(Wake { kind, at })
    }

    /// Unspecified unless it is parked.
    pub fn waits_for(&self) -> WaitReason {
        match self.status() {
            SessionStatus::Parked if self.over_budget().is_some() => WaitReason::Budget,
            SessionStatus::Parked if self.outage().is_some() => WaitReason::Provider,
            SessionStatus::Parked if self.open_requests().any(|request| request.pool.is_none()) => {
                WaitReason::Reply
            }
            SessionStatus::Parked if self.open_requests().next().is_some() => WaitReason::Worker,
            SessionStatus::Parked => WaitReason::Child,
            _ => WaitReason::Unspecified,
        }
    }

    pub fn wants_runner(&self, now: SystemTime) -> bool {
        self.wake().is_some_and(|wake| wake.at.is_none_or(|at| at <= now))
    }

    /// `events` are those of the commit that led to this state.
    pub fn hint_after(&self, events: &[Event]) -> Option<Hint<'_>> {
        // A held input asks for no work, whatever else the session owes.
        if matches!(events, [Event { kind: Some(Kind::InputAdmitted(input)), .. }] if !input.armed) {
            return None;
        }
        match self.last_runner.as_ref() {
            Some(holder) if self.is_cancelled() => Some(Hint::Interrupt { holder }),
            preferred => (self.is_due() || self.execution.is_some()).then_some(Hint::Wake { preferred }),
        }
    }

    /// Why nothing will happen to the session, or to this input of it, for now, if that is so.
    pub fn standstill(&self, input: Option<&InputId>, through_outages: bool) -> Option<TurnEnd> {
        let pending = input.and_then(|id| self.pending_input(id.as_str()));
        // A task in the background can be held up while the session is idle.
        let is_at_rest = self.status() == SessionStatus::Parked
            || (self.status() == SessionStatus::Idle && input.is_none());
        match self.status() {
            SessionStatus::Quarantined => {
                Some(TurnEnd::without_turn(Outcome::Quarantined, self.quarantine_error()))
            }
            _ if pending.is_some_and(|input| input.arming == Arming::Disarmed) => {
                let error = ErrorReason::Interrupted.because("Interrupted by a user before the input ran");
                Some(TurnEnd::without_turn(Outcome::Interrupted, Some(error)))
            }
            SessionStatus::Parked
                if !through_outages
                    && self.over_budget().is_none()
                    && let Some(outage) = self.outage() =>
            {
                Some(TurnEnd::without_turn(Outcome::Outage, outage.error))
            }
            _ if is_at_rest && !self.waits().requests.is_empty() => {
                Some(TurnEnd::without_turn(Outcome::NeedsReply, None))
            }
            _ if is_at_rest
                && !through_outages
                && let Some(why) = self.waits().over_budget =>
            {
                Some(TurnEnd::without_turn(Outcome::OverBudget, Some(why)))
            }
            SessionStatus::Idle if input.is_none() => {
                Some(self.last_turn.clone().unwrap_or(TurnEnd::without_turn(Outcome::Idle, None)))
            }
            _ => None,
        }
    }
}
