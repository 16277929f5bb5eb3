//! Waits until a session, or one of its inputs, has nothing more to wait for.

use std::sync::Arc;

use rewake_api::{
    limits::REPLY_PARTS,
    v1::{self, ErrorReason, Event, InputState, Outcome, RequestState, SessionStatus, event::Kind},
};
use rewake_service::{Caller, shutting_down};
use rewake_session::{Arming, InputId, MessageId, State, TurnEnd};
use rewake_store::{Error, PageRequest, RequestFilter, Snapshot};
use tonic::Status;

use crate::{Admission, feed::Feed, validate};

impl Admission {
    pub async fn wait(&self, caller: &Caller, request: v1::WaitRequest) -> Result<v1::WaitResponse, Status> {
        validate::optional_id("input_id", &request.input_id)?;
        let input = (!request.input_id.is_empty()).then(|| InputId::new(&request.input_id));
        let _counted = self.quotas.open_subscription(&caller.tenant)?;
        let (feed, mut session) = self.feeds.follow(&caller.session(&request.session_id)?, None).await?;
        let TurnEnd { outcome, error, message } = tokio::select! {
            end = self.await_end(&feed, &mut session, input.as_ref()) => end?,
            () = self.shutdown.cancelled() => return Err(shutting_down()),
            status = caller.revoked() => return Err(status),
        };
        let message = match message {
            Some(id) => Some(self.store.get_message(&session, &id).await?),
            None => None,
        };
        let mut requests = Vec::new();
        if outcome == Outcome::NeedsReply {
            let open = RequestFilter {
                session_id: Some(request.session_id),
                state: Some(RequestState::Open),
                ..Default::default()
            };
            let page = PageRequest { after: None, size: REPLY_PARTS };
            requests = self.store.list_requests(&caller.tenant, &open, &page).await?.items;
        }
        let answer = message.as_ref().and_then(v1::Message::as_assistant);
        let structured_output = answer.map(|answer| answer.structured_output.clone()).unwrap_or_default();
        Ok(v1::WaitResponse { outcome: outcome.into(), error, message, structured_output, requests })
    }

    async fn await_end(
        &self,
        feed: &Arc<Feed>,
        session: &mut Snapshot,
        input: Option<&InputId>,
    ) -> Result<TurnEnd, Error> {
        if let Some(id) = input.filter(|id| session.state.admitted_seq(id.as_str()).is_none()) {
            let stored = self.own_input(&session.key, id).await?;
            // One that was admitted since the session was loaded is still to come in the feed.
            if stored.admitted_seq <= session.state.seq.0 {
                return Ok(stored_end(stored));
            }
        }
        let mut changes = feed.changes();
        loop {
            if let Some(end) = standstill(&session.state, input) {
                return Ok(end);
            }
            changes.mark_unchanged();
            let events = feed.events_after(session.state.seq).await?;
            for event in &events {
                session.state.apply(event)?;
                if let Some(end) = input.and_then(|id| input_end(event, id)) {
                    return Ok(end);
                }
            }
            if events.is_empty() {
                // The feed holds the sender.
                let _ = changes.changed().await;
            }
        }
    }
}

fn without_turn(outcome: Outcome, error: Option<v1::Error>) -> TurnEnd {
    TurnEnd { outcome, error, message: None }
}

/// Why nothing will happen until someone acts, if that is so.
fn standstill(state: &State, input: Option<&InputId>) -> Option<TurnEnd> {
    let pending = input.and_then(|id| state.pending_input(id.as_str()));
    match state.status() {
        SessionStatus::Quarantined => Some(without_turn(Outcome::Quarantined, state.quarantine_error())),
        _ if pending.is_some_and(|input| input.arming == Arming::Disarmed) => {
            let error = ErrorReason::Interrupted.because("Interrupted by a user before the input ran");
            Some(without_turn(Outcome::Interrupted, Some(error)))
        }
        SessionStatus::Parked => Some(without_turn(Outcome::NeedsReply, None)),
        SessionStatus::Idle if input.is_none() => {
            Some(state.last_turn.clone().unwrap_or(without_turn(Outcome::Idle, None)))
        }
        _ => None,
    }
}

fn input_end(event: &Event, id: &InputId) -> Option<TurnEnd> {
    match event.kind.as_ref()? {
        Kind::TurnEnded(ended) if ended.input_ids.iter().any(|other| id == other) => Some(ended.into()),
        Kind::InputCancelled(cancelled) if *id == cancelled.input_id => {
            Some(without_turn(Outcome::Cancelled, None))
        }
        _ => None,
    }
}

fn stored_end(input: v1::Input) -> TurnEnd {
    let outcome = match input.state() {
        InputState::Answered => Outcome::Answered,
        InputState::Interrupted => Outcome::Interrupted,
        InputState::Cancelled => Outcome::Cancelled,
        _ => Outcome::Failed,
    };
    let message = (!input.answer_message_id.is_empty()).then(|| MessageId::new(&input.answer_message_id));
    TurnEnd { outcome, error: input.error, message }
}
