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

use crate::{Admission, feed::Feed};

impl Admission {
    pub async fn wait(
        &self,
        caller: &Caller,
        request: v1::WaitRequest,
    ) -> Result<v1::WaitResponse, v1::Error> {
        validate::optional_id("input_id", &request.input_id)?;
        let input = (!request.input_id.is_empty()).then(|| InputId::new(&request.input_id));
        let _counted = self.quotas.open_subscription(&caller.tenant)?;
        let (feed, mut session) = self.feeds.follow(&caller.session(&request.session_id)?, None).await?;
        let TurnEnd { outcome, error, message } = tokio::select! {
            end = self.await_end(&feed, &mut session, input.as_ref(), request.through_outages) => end?,
            () = self.shutdown.cancelled() => return Err(shutting_down()),
            error = caller.revoked() => return Err(error),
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
            let page = PageRequest { after: None, size: COMPLETION_PARTS };
            requests = self.store.list_requests(&caller.tenant, &open, &page).await?.items;
            requests.retain(|request| request.pool.is_empty() && !request.claimed);
        }
        let outage = session.state.outage().filter(|_| outcome == Outcome::Outage);
        let answer = message.as_ref().and_then(v1::Message::as_assistant);
        let structured_output = answer.map(|answer| answer.structured_output.clone()).unwrap_or_default();
        Ok(v1::WaitResponse { outcome: outcome.into(), error, message, structured_output, requests, outage })
    }

    async fn await_end(
        &self,
        feed: &Arc<Feed>,
        session: &mut Snapshot,
        input: Option<&InputId>,
        through_outages: bool,
    ) -> Result<TurnEnd, Error> {
        if let Some(id) = input.filter(|id| session.state.admitted_seq(id.as_str()).is_none()) {
            let stored = self.own_input(&session.key, id).await?;
            // One that was admitted since the session was loaded is still to come in the feed.
            if stored.admitted_seq <= session.state.seq.0 {
                return Ok(TurnEnd::of_ended_input(stored));
            }
        }
        let mut changes = feed.changes();
        loop {
            if let Some(end) = session.state.standstill(input)
                && !(through_outages && end.outcome == Outcome::Outage)
            {
                return Ok(end);
            }
            changes.mark_unchanged();
            let events = feed.events_after(session.state.seq).await?;
            for event in &events {
                session.state.apply(event)?;
                if let Some(end) = input.and_then(|id| TurnEnd::of_input(event, id)) {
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
