//! The calls that open a subscription.

use rewake_access::{Caller, validate};
use rewake_api::v1;
use rewake_session::{Seq, SessionKey};
use rewake_store::Snapshot;

use crate::{
    Admission,
    subscriber::{Subscriber, Subscription, Ticket},
};

impl Admission {
    pub async fn subscribe(
        &self,
        caller: &Caller,
        request: v1::SubscribeRequest,
    ) -> Result<Subscription, v1::Error> {
        let v1::SubscribeRequest { session_id, after_seq, deltas, until_outcome, input_id, through_outages } =
            request;
        let (ticket, key) = (self.ticket(caller, deltas)?, caller.session(&session_id)?);
        let (subscriber, session) = self.subscribe_after(ticket, &key, after_seq).await?;
        let waiter = if until_outcome {
            Some(self.waiter(session, &input_id, None, through_outages).await?)
        } else {
            None
        };
        Ok(subscriber.until(waiter).into_stream())
    }

    pub async fn prompt_and_subscribe(
        &self,
        caller: &Caller,
        request: v1::PromptAndSubscribeRequest,
    ) -> Result<Subscription, v1::Error> {
        let (until_outcome, through_outages) = (request.until_outcome, request.through_outages);
        let ((subscriber, session), receipt) = self.admit_subscribed(caller, request).await?;
        let waiter = if until_outcome {
            Some(
                self.waiter(session, &receipt.input_id, Some(Seq(receipt.admitted_seq)), through_outages)
                    .await?,
            )
        } else {
            None
        };
        Ok(subscriber.with_receipt(receipt).until(waiter).into_stream())
    }

    async fn admit_subscribed(
        &self,
        caller: &Caller,
        request: v1::PromptAndSubscribeRequest,
    ) -> Result<((Subscriber, Snapshot), v1::PromptResponse), v1::Error> {
        let v1::PromptAndSubscribeRequest { prompt, create, after_seq, deltas, .. } = request;
        let (ticket, prompt) = (self.ticket(caller, deltas)?, prompt.unwrap_or_default());
        let key = caller.session(&prompt.session_id)?;
        let input = self.input_for(&key, prompt).await?;
        // Open before a runner is woken, so that it misses no delta.
        let tail = self.tails.open(&key);
        if let Some(create) = create {
            if !create.session_id.is_empty() && key.id != create.session_id {
                return Err(validate::invalid("create.session_id must be empty or equal prompt.session_id"));
            }
            let new = self.new_session(caller, create).await?;
            if matches!(after_seq, None | Some(0))
                && let Some((session, receipt)) = self.create_with_input(caller, &key, &new, &input).await?
            {
                let cursor = Seq(after_seq.unwrap_or(receipt.admitted_seq - 1));
                return Ok(((Subscriber::new(self, ticket, tail, &session.state, cursor), session), receipt));
            }
            self.ensure_session(caller, &key, new).await?;
        }
        if let Some(after_seq) = after_seq {
            // A bad cursor must be refused before the input is recorded.
            let subscribed = self.subscribe_after(ticket, &key, after_seq).await?;
            return Ok((subscribed, self.admit(caller, &key, &input).await?.0));
        }
        let (receipt, session) = self.admit(caller, &key, &input).await?;
        let cursor = Seq(receipt.admitted_seq - 1);
        let subscribed = match session {
            Some(session) => (Subscriber::new(self, ticket, tail, &session.state, cursor), session),
            None => self.subscribe_after(ticket, &key, cursor.0).await?,
        };
        Ok((subscribed, receipt))
    }

    fn ticket<'a>(&self, caller: &'a Caller, wants_deltas: bool) -> Result<Ticket<'a>, v1::Error> {
        Ok(Ticket { counted: self.quotas.open_subscription(caller.account())?, caller, wants_deltas })
    }

    async fn subscribe_after(
        &self,
        ticket: Ticket<'_>,
        key: &SessionKey,
        after_seq: i64,
    ) -> Result<(Subscriber, Snapshot), v1::Error> {
        let (tail, session) = self.tails.follow(key, Some(Seq(after_seq.max(0)))).await?;
        let cursor = validate::cursor(after_seq, session.state.seq)?;
        Ok((Subscriber::new(self, ticket, tail, &session.state, cursor), session))
    }
}
