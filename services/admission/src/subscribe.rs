//! The calls that open a subscription.

use rewake_access::{Caller, validate};
use rewake_api::v1;
use rewake_session::{Seq, SessionKey};

use crate::{
    Admission,
    inputs::new_input,
    subscriber::{Subscriber, Subscription, Ticket},
};

impl Admission {
    pub async fn subscribe(
        &self,
        caller: &Caller,
        request: v1::SubscribeRequest,
    ) -> Result<Subscription, v1::Error> {
        let ticket = self.ticket(caller, request.deltas)?;
        let key = caller.session(&request.session_id)?;
        Ok(self.subscribe_after(ticket, &key, request.after_seq).await?.into_stream())
    }

    pub async fn prompt_and_subscribe(
        &self,
        caller: &Caller,
        request: v1::PromptAndSubscribeRequest,
    ) -> Result<Subscription, v1::Error> {
        let v1::PromptAndSubscribeRequest { prompt, create, after_seq, deltas } = request;
        let (ticket, prompt) = (self.ticket(caller, deltas)?, prompt.unwrap_or_default());
        let key = caller.session(&prompt.session_id)?;
        let input = new_input(prompt, &self.config.admission)?;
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
                let subscriber = Subscriber::new(self, ticket, tail, &session.state, cursor);
                return Ok(subscriber.with_receipt(receipt).into_stream());
            }
            self.ensure_session(caller, &key, new).await?;
        }
        let subscriber = if let Some(after_seq) = after_seq {
            // A bad cursor must be refused before the input is recorded.
            let subscriber = self.subscribe_after(ticket, &key, after_seq).await?;
            subscriber.with_receipt(self.admit_or_recognise(caller, &key, &input).await?)
        } else {
            let receipt = self.admit_or_recognise(caller, &key, &input).await?;
            self.subscribe_after(ticket, &key, receipt.admitted_seq - 1).await?.with_receipt(receipt)
        };
        Ok(subscriber.into_stream())
    }

    fn ticket<'a>(&self, caller: &'a Caller, wants_deltas: bool) -> Result<Ticket<'a>, v1::Error> {
        Ok(Ticket { counted: self.quotas.open_subscription(&caller.tenant)?, caller, wants_deltas })
    }

    async fn subscribe_after(
        &self,
        ticket: Ticket<'_>,
        key: &SessionKey,
        after_seq: i64,
    ) -> Result<Subscriber, v1::Error> {
        let (tail, session) = self.tails.follow(key, Some(Seq(after_seq.max(0)))).await?;
        let cursor = validate::cursor(after_seq, session.state.seq)?;
        Ok(Subscriber::new(self, ticket, tail, &session.state, cursor))
    }
}
