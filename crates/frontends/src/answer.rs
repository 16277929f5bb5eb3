//! Follows a session for as long as one answer lasts.

use std::collections::HashSet;

use futures::StreamExt;
use rewake_api::{
    reason_of,
    v1::{self, ErrorReason, Outcome, admission_server::Admission, subscribe_response::Kind as Item},
};
use tonic::Status;

use crate::{
    api::{Api, Subscription},
    files::Allowance,
    history::{Current, History, Stage},
    reading::{Ending, Reading, Update},
    requests::Open,
};

/// Where in the log an answer is read from, and until when.
pub struct Start {
    pub subscription: Option<Subscription>,
    /// The input whose answer it is.
    pub input_id: String,
    after_seq: i64,
    is_promoted: bool,
    /// The newest answer lasts while the session works, since a retry or a task's result adds to it.
    ends_with_session: bool,
}

impl Start {
    pub fn of_new_input(input_id: String, admitted_seq: i64, subscription: Subscription) -> Self {
        let (subscription, after_seq) = (Some(subscription), admitted_seq - 1);
        Self { subscription, input_id, after_seq, is_promoted: false, ends_with_session: false }
    }

    /// From the answer's first word.
    pub fn of_replay(Current { said, is_last }: Current) -> Self {
        let is_promoted = said.stage == Stage::Promoted;
        let ends_with_session = is_last && is_promoted;
        Self {
            subscription: None,
            input_id: said.input_id,
            after_seq: said.seq,
            is_promoted,
            ends_with_session,
        }
    }

    pub fn go_back_to(&mut self, admitted_seq: i64) {
        (self.after_seq, self.is_promoted) = (admitted_seq, false);
    }

    /// From where a history ends.
    pub fn after(history: &History) -> Self {
        let pending = history.newest().filter(|said| said.stage == Stage::Armed);
        Self {
            subscription: None,
            input_id: pending.map(|said| said.input_id.clone()).unwrap_or_default(),
            after_seq: history.last_seq,
            is_promoted: pending.is_none(),
            ends_with_session: pending.is_none(),
        }
    }
}

/// What the page has of the answer already.
#[derive(Default)]
pub struct Known {
    pub texts: usize,
    /// The calls whose results it has from Rewake.
    pub results: HashSet<String>,
    /// Those that it has replied to.
    pub replied: HashSet<String>,
}

pub struct Answer<A> {
    pub api: Api<A>,
    pub session: String,
    /// Empty to wait for the session.
    until_input: String,
    cursor: i64,
    subscription: Option<Subscription>,
    /// While the session waits for someone else, a subscription `until_outcome` would end at once.
    stands_still: bool,
    reading: Reading,
    known_results: HashSet<String>,
    files: Allowance,
}

impl<A: Admission> Answer<A> {
    /// Subscribes at once, so that a refusal is the HTTP response's.
    pub async fn open(
        api: Api<A>,
        session: String,
        start: Start,
        known: Known,
        files: Allowance,
    ) -> Result<Self, Status> {
        let mut answer = Self {
            api,
            session,
            until_input: String::new(),
            cursor: 0,
            subscription: None,
            stands_still: false,
            reading: Reading::default(),
            known_results: known.results,
            files,
        };
        answer.go_to(start);
        (answer.reading.known_texts, answer.reading.replied_calls) = (known.texts, known.replied);
        answer.subscription().await?;
        Ok(answer)
    }

    /// Drops all that was read and not yet given out.
    pub fn go_to(&mut self, start: Start) {
        self.reading = Reading::default();
        self.reading.awaited_input = (!start.is_promoted).then(|| start.input_id.clone());
        self.until_input = if start.ends_with_session { String::new() } else { start.input_id };
        (self.cursor, self.subscription, self.stands_still) = (start.after_seq, start.subscription, false);
    }

    /// Whatever goes wrong, the last is an `Update::End`.
    pub async fn next(&mut self) -> Update {
        self.try_next().await.unwrap_or_else(|status| failure(&status))
    }

    async fn try_next(&mut self) -> Result<Update, Status> {
        loop {
            match self.reading.updates.pop_front() {
                Some(Update::Result { call_id, .. }) if self.known_results.contains(&call_id) => {}
                Some(Update::Result { call_id, mut result }) => {
                    for file in &mut result.files {
                        self.files.load(&self.api, &self.session, file).await?;
                    }
                    return Ok(Update::Result { call_id, result });
                }
                Some(update) => return Ok(update),
                None => self.read().await?,
            }
        }
    }

    async fn subscription(&mut self) -> Result<&mut Subscription, Status> {
        let subscription = match self.subscription.take() {
            Some(subscription) => subscription,
            None => {
                let follows = !self.stands_still;
                let request = v1::SubscribeRequest {
                    session_id: self.session.clone(),
                    after_seq: self.cursor,
                    deltas: follows,
                    until_outcome: follows,
                    input_id: if follows { self.until_input.clone() } else { String::new() },
                    through_outages: false,
                };
                self.api.subscribe(request).await?
            }
        };
        Ok(self.subscription.insert(subscription))
    }

    async fn read(&mut self) -> Result<(), Status> {
        let ended = || ErrorReason::Internal.because("the session's stream ended without an outcome");
        match self.subscription().await?.next().await.ok_or_else(ended)??.kind {
            Some(Item::Event(_)) if self.stands_still => {
                (self.subscription, self.stands_still) = (None, false)
            }
            Some(Item::Event(event)) => {
                self.cursor = event.seq;
                event.kind.into_iter().for_each(|kind| self.reading.event(kind));
            }
            Some(Item::Delta(delta)) => self.reading.delta(delta),
            Some(Item::Heartbeat(_)) => self.reading.updates.push_back(Update::KeepAlive),
            Some(Item::Outcome(outcome)) => {
                (self.subscription, self.stands_still) = (None, true);
                self.conclude(outcome).await?;
            }
            Some(Item::CaughtUp(_) | Item::Receipt(_)) | None => {}
        }
        Ok(())
    }

    async fn conclude(&mut self, response: v1::WaitResponse) -> Result<(), Status> {
        match response.outcome() {
            Outcome::NeedsReply => {
                let open = Open::sort(&self.api, &self.session, response.requests).await?;
                self.reading.need_replies(&self.session, open);
            }
            Outcome::Outage => self.reading.wait_for_provider(),
            outcome => self.reading.end(Ending::of_outcome(outcome, response.error)),
        }
        Ok(())
    }
}

pub fn failure(status: &Status) -> Update {
    let reason = reason_of(status).unwrap_or(ErrorReason::Internal);
    Update::End(Ending::Failed(reason.because(status.message())))
}
