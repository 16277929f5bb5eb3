//! The recent past of one session that has readers here.
//!
//! Readers pull from it at their own pace, each with its own cursor. Nothing is queued for a reader, so a
//! slow one costs nothing: it finds its events in the database, and its deltas merged or gone.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use prost::Message;
use rewake_api::v1::{Delta, Event};
use rewake_session::{Draft, DraftCursor, Seq, SessionKey};
use rewake_store::{Error, Result};
use tokio::sync::watch;

use crate::tails::Tails;

const RECENT_EVENTS: usize = 128;
const RECENT_DRAFTS: usize = 8;
/// For events and for drafts. The newest of each are kept whatever their size.
const RECENT_BYTES: usize = 64 * 1024;

pub struct Tail {
    pub key: SessionKey,
    tails: Arc<Tails>,
    recent: Mutex<Recent>,
    changed: watch::Sender<()>,
    /// Held while a gap near the end is read, so that all readers share one read.
    filling: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Recent {
    is_deleted: bool,
    /// How far the log is known to reach.
    end: Seq,
    events: BTreeMap<Seq, Arc<Event>>,
    event_bytes: usize,
    /// By the event that opened each attempt.
    drafts: BTreeMap<Seq, Draft>,
}

impl Drop for Tail {
    fn drop(&mut self) {
        self.tails.forget(&self.key);
    }
}

impl Tail {
    pub fn new(key: SessionKey, tails: Arc<Tails>) -> Self {
        Self {
            key,
            tails,
            recent: Mutex::default(),
            changed: watch::Sender::new(()),
            filling: Default::default(),
        }
    }

    /// Signals each time there may be something new.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Takes the news that the log reaches `seq`. Deltas belong to the attempt that this event opened.
    pub fn publish(&self, seq: Seq, events: Vec<Event>, deltas: &[Delta]) {
        let mut recent = self.recent.lock();
        let is_news = seq > recent.end || !deltas.is_empty();
        recent.end = recent.end.max(seq);
        recent.keep_events(events.into_iter().map(Arc::new).collect());
        recent.keep_deltas(seq, deltas);
        drop(recent);
        if is_news {
            self.changed.send_replace(());
        }
    }

    /// Takes the news that the session was deleted.
    pub fn end(&self) {
        *self.recent.lock() = Recent { is_deleted: true, ..Recent::default() };
        self.changed.send_replace(());
    }

    /// The next events, or none if the log is not known to go on.
    pub async fn events_after(self: &Arc<Self>, cursor: Seq) -> Result<Vec<Arc<Event>>> {
        if self.recent.lock().is_deleted {
            return Err(Error::no_session(&self.key));
        }
        let (events, end) = self.recent.lock().events_after(cursor);
        if !events.is_empty() || cursor >= end {
            return Ok(events);
        }
        // A stream whose client stops reading is no longer polled, and would keep a connection and the lock.
        let tail = self.clone();
        let fetched = tokio::spawn(async move { tail.fetch(cursor, end).await }).await;
        fetched.unwrap_or_else(|error| Err(Error::Unavailable(error.to_string())))
    }

    async fn fetch(&self, cursor: Seq, end: Seq) -> Result<Vec<Arc<Event>>> {
        if end.0 - cursor.0 > RECENT_EVENTS as i64 {
            return self.read(cursor, end).await;
        }
        let _filling = self.filling.lock().await;
        let (mut events, end) = self.recent.lock().events_after(cursor);
        if events.is_empty() {
            events = self.read(cursor, end).await?;
            self.recent.lock().keep_events(events.clone());
        }
        Ok(events)
    }

    /// The live text that a reader lacks of the attempt that event `opened` announced.
    pub fn deltas(&self, opened: Seq, cursor: &mut DraftCursor) -> Vec<Delta> {
        self.recent.lock().drafts.get(&opened).map(|draft| draft.read(cursor)).unwrap_or_default()
    }

    async fn read(&self, after: Seq, through: Seq) -> Result<Vec<Arc<Event>>> {
        Ok(self.tails.store.read_events(&self.key, after, through).await?.into_iter().map(Arc::new).collect())
    }
}

impl Recent {
    fn events_after(&self, cursor: Seq) -> (Vec<Arc<Event>>, Seq) {
        let following = self.events.range(cursor.next()..).zip(cursor.next().0..);
        let unbroken =
            following.map_while(|((seq, event), expected)| (seq.0 == expected).then(|| event.clone()));
        (unbroken.collect(), self.end)
    }

    fn keep_events(&mut self, events: Vec<Arc<Event>>) {
        let new = events.len();
        for event in events {
            let size = event.encoded_len();
            if self.events.insert(Seq(event.seq), event).is_none() {
                self.event_bytes += size;
            }
        }
        while (new > 0 && self.events.len() > new)
            && (self.events.len() > RECENT_EVENTS || self.event_bytes > RECENT_BYTES)
            && let Some((_, oldest)) = self.events.pop_first()
        {
            self.event_bytes -= oldest.encoded_len();
        }
    }

    fn keep_deltas(&mut self, opened: Seq, deltas: &[Delta]) {
        let Some(first) = deltas.first() else { return };
        if !self.drafts.contains_key(&opened) {
            // A late draft from a runner that has lost its lease must not push out the current one.
            if self.drafts.last_key_value().is_some_and(|(newest, _)| *newest > opened) {
                return;
            }
            while self.drafts.len() >= RECENT_DRAFTS
                || self.drafts.values().map(Draft::bytes).sum::<usize>() > RECENT_BYTES
            {
                self.drafts.pop_first();
            }
        }
        let first_index = first.index.unsigned_abs() as usize;
        let draft = self
            .drafts
            .entry(opened)
            .or_insert_with(|| Draft::new(&first.message_id, first.attempt, first_index));
        deltas.iter().for_each(|delta| draft.absorb(delta));
    }
}
