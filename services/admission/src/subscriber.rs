//! One subscriber: replays the log, marks the end of the replay, then follows the session's tail.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::BoxStream};
use rewake_access::{Caller, Counted};
use rewake_api::v1::{self, Event, subscribe_response::Kind as Item};
use rewake_common::shutting_down;
use rewake_session::{DraftCursor, Meaning, Seq, Span, State, Work};
use rewake_store::Error;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{Admission, tail::Tail, wait::Waiter};

pub type Subscription = BoxStream<'static, Result<v1::SubscribeResponse, v1::Error>>;

/// Leave to subscribe, within the tenant's quota.
pub struct Ticket<'a> {
    pub caller: &'a Caller,
    pub counted: Counted,
    pub wants_deltas: bool,
}

pub struct Subscriber {
    tail: Arc<Tail>,
    changes: watch::Receiver<()>,
    shutdown: CancellationToken,
    revoked: BoxFuture<'static, v1::Error>,
    _counted: Counted,
    heartbeat: Duration,
    wants_deltas: bool,
    cursor: Seq,
    /// Where the replay ends, until it has.
    replay_end: Option<Seq>,
    /// The attempt that is open at the cursor, or at the end of the replay. No other's deltas are sent.
    attempt: Option<(Seq, DraftCursor)>,
    /// Set if the stream is to end with an outcome.
    waiter: Option<Waiter>,
    /// At most a page of events, with their deltas.
    ready: VecDeque<Item>,
}

impl Subscriber {
    /// Reads `tail` after `cursor`. `state` is the session as it was once the tail was open.
    pub fn new(
        admission: &Admission,
        ticket: Ticket<'_>,
        tail: Arc<Tail>,
        state: &State,
        cursor: Seq,
    ) -> Self {
        Self {
            changes: tail.changes(),
            shutdown: admission.shutdown.child_token(),
            revoked: ticket.caller.revoked().boxed(),
            _counted: ticket.counted,
            heartbeat: admission.config.admission.heartbeat_interval,
            wants_deltas: ticket.wants_deltas,
            replay_end: Some(state.seq),
            attempt: state.attempt().map(|attempt| (attempt.opened, DraftCursor::default())),
            waiter: None,
            ready: VecDeque::new(),
            cursor,
            tail,
        }
    }

    /// Sends the receipt before anything else.
    pub fn with_receipt(mut self, receipt: v1::PromptResponse) -> Self {
        self.ready.push_front(Item::Receipt(receipt));
        self
    }

    pub fn until(self, waiter: Option<Waiter>) -> Self {
        Self { waiter, ..self }
    }

    pub fn into_stream(self) -> Subscription {
        let responses = futures::stream::try_unfold(Some(Box::new(self)), async |subscriber| {
            let Some(mut subscriber) = subscriber else { return Ok(None) };
            let item = subscriber.next().await?;
            let goes_on = !matches!(item, Item::Outcome(_));
            Ok(Some((v1::SubscribeResponse { kind: Some(item) }, goes_on.then_some(subscriber))))
        });
        responses.boxed()
    }

    async fn next(&mut self) -> Result<Item, v1::Error> {
        if let Some(item) = self.ready.pop_front() {
            return Ok(item);
        }
        let silence_ends = Instant::now() + self.heartbeat;
        while !self.shutdown.is_cancelled() {
            if let Some(error) = (&mut self.revoked).now_or_never() {
                return Err(error);
            }
            self.changes.mark_unchanged();
            self.gather().await?;
            if let Some(item) = self.ready.pop_front() {
                return Ok(item);
            }
            tokio::select! {
                biased;
                _ = self.changes.changed() => {}
                () = self.shutdown.cancelled() => {}
                error = &mut self.revoked => return Err(error),
                () = tokio::time::sleep_until(silence_ends) => return Ok(Item::Heartbeat(v1::Heartbeat {})),
            }
        }
        Err(shutting_down())
    }

    async fn gather(&mut self) -> Result<(), v1::Error> {
        self.end_replay_if_due();
        for event in self.tail.events_after(self.cursor).await? {
            if self.replay_end.is_none() {
                self.track_attempt(&event);
            }
            self.cursor = Seq(event.seq);
            let ends_input = self.waiter.as_mut().map_or(Ok(false), |waiter| waiter.follow(&event))?;
            self.ready.push_back(Item::Event(Arc::unwrap_or_clone(event)));
            if ends_input {
                return self.gather_outcome().await;
            }
            self.end_replay_if_due();
        }
        if self.replay_end.is_none() {
            self.gather_deltas();
            self.gather_outcome().await?;
        }
        Ok(())
    }

    async fn gather_outcome(&mut self) -> Result<(), v1::Error> {
        let Some(waiter) = self.waiter.take_if(|waiter| waiter.end().is_some()) else { return Ok(()) };
        // A stream whose client stops reading is no longer polled, and would keep a connection.
        let asked = tokio::spawn(async move { (waiter.response().await, waiter) }).await;
        let (response, waiter) = asked.map_err(|error| Error::Unavailable(error.to_string()))?;
        self.waiter = Some(waiter);
        self.ready.extend(response?.map(Item::Outcome));
        Ok(())
    }

    fn end_replay_if_due(&mut self) {
        if self.replay_end.take_if(|end| *end == self.cursor).is_some() {
            let heartbeat_interval = self.heartbeat.try_into().ok();
            self.ready.push_back(Item::CaughtUp(v1::CaughtUp { seq: self.cursor.0, heartbeat_interval }));
        }
    }

    fn track_attempt(&mut self, event: &Event) {
        let meaning = Meaning::of(event);
        if let Some(Work::AskModel { .. }) = meaning.work {
            self.attempt = Some((Seq(event.seq), DraftCursor::default()));
        } else if meaning.ends == Some(Span::Draft) {
            self.gather_deltas();
            self.attempt = None;
        }
    }

    fn gather_deltas(&mut self) {
        if let Some((opened, cursor)) = self.attempt.as_mut().filter(|_| self.wants_deltas) {
            self.ready.extend(self.tail.deltas(*opened, cursor).into_iter().map(Item::Delta));
        }
    }
}
