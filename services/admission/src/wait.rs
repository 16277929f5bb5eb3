//! Waits until a session, or one of its inputs, has nothing more to wait for.

use std::sync::Arc;

use rewake_access::{Caller, validate};
use rewake_api::{
    limits::COMPLETION_PARTS,
    v1::{self, Outcome, RequestState},
};
use rewake_common::shutting_down;
use rewake_session::{InputId, TurnEnd};
use rewake_store::{Error, PageRequest, RequestFilter, Snapshot};

use crate::{Admission, tail::Tail};

impl Admission {
    pub async fn wait(
        &self,
        caller: &Caller,
        request: v1::WaitRequest,
    ) -> Result<v1::WaitResponse, v1::Error> {
        validate::optional_id("input_id", &request.input_id)?;
        let input = (!request.input_id.is_empty()).then(|| InputId::new(&request.input_id));
        let _counted = self.quotas.open_subscription(&caller.tenant)?;
        let (tail, mut session) = self.tails.follow(&caller.session(&request.session_id)?, None).await?;
        let (TurnEnd { outcome, error, message }, requests) = tokio::select! {
            end = self.await_end(&tail, &mut session, input.as_ref(), request.through_outages) => end?,
            () = self.shutdown.cancelled() => return Err(shutting_down()),
            error = caller.revoked() => return Err(error),
        };
        let message = match message {
            Some(id) => Some(self.store.get_message(&session, &id).await?),
            None => None,
        };
        let outage =
            session.state.shown_outage().filter(|_| matches!(outcome, Outcome::Outage | Outcome::OverBudget));
        let answer = message.as_ref().and_then(v1::Message::as_assistant);
        let structured_output = answer.map(|answer| answer.structured_output.clone()).unwrap_or_default();
        Ok(v1::WaitResponse { outcome: outcome.into(), error, message, structured_output, requests, outage })
    }

    async fn awaited_requests(&self, Snapshot { key, state }: &Snapshot) -> Result<Vec<v1::Request>, Error> {
        let awaited = RequestFilter {
            ids: Some(state.waits().requests.iter().map(ToString::to_string).collect()),
            state: Some(RequestState::Open),
            root_id: Some(state.root(&key.id).into()),
            ..Default::default()
        };
        let page = PageRequest { after: None, size: COMPLETION_PARTS };
        Ok(self.store.list_requests(&key.tenant, &awaited, &page).await?.items)
    }

    async fn await_end(
        &self,
        tail: &Arc<Tail>,
        session: &mut Snapshot,
        input: Option<&InputId>,
        through_outages: bool,
    ) -> Result<(TurnEnd, Vec<v1::Request>), Error> {
        if let Some(id) = input.filter(|id| session.state.admitted_seq(id.as_str()).is_none()) {
            let stored = self.own_input(&session.key, id).await?;
            // One that was admitted since the session was loaded is still to come in the tail.
            if stored.admitted_seq <= session.state.seq.0 {
                return Ok((TurnEnd::of_ended_input(stored), Vec::new()));
            }
        }
        let mut changes = tail.changes();
        loop {
            if let Some(end) = session.state.standstill(input, through_outages) {
                if end.outcome != Outcome::NeedsReply {
                    return Ok((end, Vec::new()));
                }
                // If all have had their replies meanwhile, the events that say so are on their way.
                let requests = self.awaited_requests(session).await?;
                if !requests.is_empty() {
                    return Ok((end, requests));
                }
            }
            changes.mark_unchanged();
            let events = tail.events_after(session.state.seq).await?;
            for event in &events {
                session.state.apply(event)?;
                if let Some(end) = input.and_then(|id| TurnEnd::of_input(event, id)) {
                    return Ok((end, Vec::new()));
                }
            }
            if events.is_empty() {
                // The tail holds the sender.
                let _ = changes.changed().await;
            }
        }
    }
}
