//! Waits until a session, or one of its inputs, has nothing more to wait for.

use std::sync::Arc;

use prost::Message;
use rewake_access::{Caller, validate};
use rewake_api::{
    limits::COMPLETION_PARTS,
    v1::{self, Event, Outcome, RequestState, event::Kind},
};
use rewake_common::shutting_down;
use rewake_session::{InputId, MessageId, Seq, Transcript, TurnEnd};
use rewake_store::{Error, PageRequest, RequestFilter, Snapshot, Store};

use crate::{Admission, tail::Tail};

/// A step with more than this is read from the database again, if it turns out to be the answer.
const KEPT_STEP_BYTES: usize = 256 * 1024;

/// Follows a session's events for Wait, or for a stream that ends with an outcome.
pub struct Waiter {
    store: Store,
    session: Snapshot,
    input: Option<InputId>,
    through_outages: bool,
    /// Wait goes on for an input that is held, where a stream ends.
    ends_if_held: bool,
    /// The state says nothing of the input before this.
    admitted: Seq,
    ended: Option<TurnEnd>,
    /// The newest step's events, while they are few.
    step: Vec<Arc<Event>>,
    step_bytes: usize,
}

impl Admission {
    pub async fn wait(
        &self,
        caller: &Caller,
        request: v1::WaitRequest,
    ) -> Result<v1::WaitResponse, v1::Error> {
        let _counted = self.quotas.open_subscription(caller.account())?;
        let (tail, session) = self.tails.follow(&caller.session(&request.session_id)?, None).await?;
        let waiter = self.waiter(session, &request.input_id, None, request.through_outages).await?;
        tokio::select! {
            response = Waiter { ends_if_held: false, ..waiter }.until_end(&tail) => Ok(response?),
            () = self.shutdown.cancelled() => Err(shutting_down()),
            error = caller.revoked() => Err(error),
        }
    }

    /// With an empty `input_id` it waits for the session. Knowing where the input was `admitted` may spare a read.
    pub async fn waiter(
        &self,
        session: Snapshot,
        input_id: &str,
        admitted: Option<Seq>,
        through_outages: bool,
    ) -> Result<Waiter, v1::Error> {
        validate::optional_id("input_id", input_id)?;
        let input = (!input_id.is_empty()).then(|| InputId::new(input_id));
        let (state, mut admitted, mut ended) = (&session.state, admitted.unwrap_or_default(), None);
        // One that was admitted since the session was loaded is still to come.
        if let Some(id) = &input
            && admitted <= state.seq
            && state.admitted_seq(id.as_str()).is_none()
        {
            let stored = self.own_input(&session.key, id).await?;
            admitted = Seq(stored.admitted_seq);
            ended = (admitted <= state.seq).then(|| TurnEnd::of_ended_input(stored));
        }
        Ok(Waiter {
            store: self.store.clone(),
            session,
            input,
            through_outages,
            ends_if_held: true,
            admitted,
            ended,
            step: Vec::new(),
            step_bytes: 0,
        })
    }
}

impl Waiter {
    async fn until_end(mut self, tail: &Arc<Tail>) -> Result<v1::WaitResponse, Error> {
        let mut changes = tail.changes();
        loop {
            if let Some(response) = self.response().await? {
                return Ok(response);
            }
            changes.mark_unchanged();
            let events = tail.events_after(self.session.state.seq).await?;
            for event in &events {
                self.follow(event)?;
            }
            if events.is_empty() {
                // The tail holds the sender.
                let _ = changes.changed().await;
            }
        }
    }

    /// Takes the next event, which may be from before its session was loaded. Returns whether that ends the input.
    pub fn follow(&mut self, event: &Arc<Event>) -> Result<bool, Error> {
        if event.seq > self.session.state.seq.0 {
            self.session.state.apply(event)?;
        }
        if let Some(Kind::StepStarted(_)) = event.kind {
            (self.step, self.step_bytes) = (vec![event.clone()], 0);
        } else if !self.step.is_empty() && self.step_bytes <= KEPT_STEP_BYTES {
            self.step_bytes += event.encoded_len();
            self.step.extend((self.step_bytes <= KEPT_STEP_BYTES).then(|| event.clone()));
        }
        let end = self.input.as_ref().and_then(|id| TurnEnd::of_input(event, id));
        Ok(end.map(|end| self.ended = Some(end)).is_some())
    }

    pub fn end(&self) -> Option<TurnEnd> {
        let state = &self.session.state;
        if self.ended.is_some() || state.seq < self.admitted {
            return self.ended.clone();
        }
        // An input that an idle session has yet to end is pending, and not armed.
        let is_held = self.ends_if_held && self.input.is_some() && state.status() == v1::SessionStatus::Idle;
        let held = is_held.then_some(TurnEnd { outcome: Outcome::Idle, error: None, message: None });
        state.standstill(self.input.as_ref(), self.through_outages).or(held)
    }

    /// `None` if the wait goes on.
    pub async fn response(&self) -> Result<Option<v1::WaitResponse>, Error> {
        let Some(TurnEnd { outcome, error, message }) = self.end() else { return Ok(None) };
        let requests =
            if outcome == Outcome::NeedsReply { self.awaited_requests().await? } else { Vec::new() };
        // If all have had their replies meanwhile, the events that say so are on their way.
        if outcome == Outcome::NeedsReply && requests.is_empty() {
            return Ok(None);
        }
        let message = match message {
            Some(id) => Some(self.message(&id).await?),
            None => None,
        };
        let outage = self
            .session
            .state
            .shown_outage()
            .filter(|_| matches!(outcome, Outcome::Outage | Outcome::OverBudget));
        let answer = message.as_ref().and_then(v1::Message::as_assistant);
        let structured_output = answer.map(|answer| answer.structured_output.clone()).unwrap_or_default();
        Ok(Some(v1::WaitResponse {
            outcome: outcome.into(),
            error,
            message,
            structured_output,
            requests,
            outage,
        }))
    }

    async fn message(&self, id: &MessageId) -> Result<v1::Message, Error> {
        let mut seen = Transcript::after(Seq(self.step.first().map_or(0, |first| first.seq - 1)));
        let _ = self.step.iter().try_for_each(|event| seen.apply(event));
        match seen.messages().first().filter(|message| *id == message.id && !message.is_open()) {
            Some(message) => Ok(v1::Message::clone(message)),
            None => self.store.get_message(&self.session, id).await,
        }
    }

    async fn awaited_requests(&self) -> Result<Vec<v1::Request>, Error> {
        let Snapshot { key, state } = &self.session;
        let awaited = RequestFilter {
            ids: Some(state.waits().requests.iter().map(ToString::to_string).collect()),
            state: Some(RequestState::Open),
            root_id: Some(state.root(&key.id).into()),
            ..Default::default()
        };
        let page = PageRequest { after: None, size: COMPLETION_PARTS };
        Ok(self.store.list_requests(&key.tenant, &awaited, &page).await?.items)
    }
}
