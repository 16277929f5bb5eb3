//! Passes a session's events and live text on to those who watch it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prost::Message;
use rewake_api::{
    limits::PAGE_BYTES,
    v1::{self, Delta, Event, OfferHint, WatchUpdate, event::Kind},
};
use rewake_providers::Fragment;
use rewake_session::{Draft, DraftCursor, Seq, SessionKey};
use tokio::sync::broadcast;

use crate::outbox::Outbox;

/// The hints that a watcher may lag by. Its poll finds the calls of those that it misses.
const OFFER_BACKLOG: usize = 4096;

pub struct Topics {
    /// One for each session that is run or watched here.
    open: Mutex<HashMap<SessionKey, Weak<Topic>>>,
    /// For every watcher, since any Admission may have the worker for a call.
    pub offers: broadcast::Sender<OfferHint>,
}

impl Default for Topics {
    fn default() -> Self {
        Self { open: Mutex::default(), offers: broadcast::Sender::new(OFFER_BACKLOG) }
    }
}

pub struct Topic {
    key: SessionKey,
    topics: Arc<Topics>,
    news: Mutex<News>,
}

#[derive(Default)]
struct News {
    watchers: Vec<Arc<Outbox>>,
    position: Seq,
    completion: Option<LiveCompletion>,
}

struct LiveCompletion {
    /// The event that opened the attempt.
    opened: Seq,
    draft: Draft,
    sent: DraftCursor,
    /// It has text to send, and the watchers' outboxes know.
    is_announced: bool,
}

impl Topics {
    pub fn open(self: &Arc<Self>, key: &SessionKey) -> Arc<Topic> {
        let mut topics = self.open.lock();
        topics.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let topic = Arc::new(Topic { key: key.clone(), topics: self.clone(), news: Mutex::default() });
            topics.insert(key.clone(), Arc::downgrade(&topic));
            topic
        })
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        let mut topics = self.topics.open.lock();
        if topics.get(&self.key).is_some_and(|topic| topic.strong_count() == 0) {
            topics.remove(&self.key);
        }
    }
}

impl Topic {
    /// Sends how far the log is known to reach and the completion so far, and from then on what happens.
    pub fn watch(&self, outbox: &Arc<Outbox>, last_run_ended: Option<Seq>) {
        let mut news = self.news.lock();
        // Text is announced only to those who watch at the time.
        self.send_text(&mut news);
        if !news.watchers.iter().any(|watcher| Arc::ptr_eq(watcher, outbox)) {
            news.watchers.push(outbox.clone());
        }
        let position = news.position.max(last_run_ended.unwrap_or_default());
        if position > Seq::default() {
            outbox.push(self.update(position, Vec::new(), Vec::new()));
        }
        if let Some(completion) = &news.completion {
            outbox.push(self.update(
                completion.opened,
                Vec::new(),
                completion.draft.read(&mut DraftCursor::default()),
            ));
        }
    }

    pub fn unwatch(&self, outbox: &Arc<Outbox>) {
        let mut news = self.news.lock();
        news.watchers.retain(|watcher| !Arc::ptr_eq(watcher, outbox));
        self.send_text(&mut news);
    }

    /// Announces that the log reaches `position`, where `events` end.
    pub fn committed(&self, position: Seq, events: &[Event]) {
        for event in events {
            if let Some(Kind::RequestOpened(v1::RequestOpened { pool, tool, .. })) = &event.kind
                && !pool.is_empty()
            {
                let hint =
                    OfferHint { tenant: self.key.tenant.to_string(), pool: pool.clone(), tool: tool.clone() };
                // Sending fails only while nobody watches.
                let _ = self.topics.offers.send(hint);
            }
        }
        let mut news = self.news.lock();
        self.send_text(&mut news);
        if position > news.position {
            news.position = position;
            let is_wanted = !news.watchers.is_empty()
                && events.iter().map(Message::encoded_len).sum::<usize>() <= PAGE_BYTES;
            let events = if is_wanted { events.to_vec() } else { Vec::new() };
            Self::send(&news.watchers, self.update(position, events, Vec::new()));
        }
    }

    pub fn open_completion(&self, opened: Seq, draft: Draft) {
        self.news.lock().completion =
            Some(LiveCompletion { opened, draft, sent: DraftCursor::default(), is_announced: false });
    }

    pub fn close_completion(&self) {
        self.news.lock().completion = None;
    }

    /// Adds to the completion of the attempt that event `opened` announced. The text is read from the draft when
    /// a watcher is ready for it, so fragments that come close together travel as one.
    pub fn streamed(self: &Arc<Self>, opened: Seq, fragment: Fragment<'_>, may_send: bool) {
        let News { watchers, completion, .. } = &mut *self.news.lock();
        let Some(completion) = completion.as_mut().filter(|completion| completion.opened == opened) else {
            return;
        };
        completion.draft.append(fragment.index, fragment.kind, fragment.text, fragment.tool_name);
        if may_send && !completion.is_announced {
            watchers.iter().for_each(|watcher| watcher.announce(self, completion.sent.is_at_start()));
        }
        completion.is_announced = may_send && !watchers.is_empty();
    }

    /// Sends the text that was announced.
    pub fn flush(&self) {
        self.send_text(&mut self.news.lock());
    }

    fn send_text(&self, News { watchers, completion, .. }: &mut News) {
        let Some(completion) = completion.as_mut().filter(|completion| completion.is_announced) else {
            return;
        };
        completion.is_announced = false;
        Self::send(
            watchers,
            self.update(completion.opened, Vec::new(), completion.draft.read(&mut completion.sent)),
        );
    }

    fn send(watchers: &[Arc<Outbox>], update: WatchUpdate) {
        for (watcher, update) in watchers.iter().zip(std::iter::repeat_n(update, watchers.len())) {
            watcher.push(update);
        }
    }

    pub fn partial_completion(&self) -> Vec<v1::Part> {
        self.news
            .lock()
            .completion
            .as_ref()
            .map(|completion| completion.draft.partial_completion())
            .unwrap_or_default()
    }

    fn update(&self, seq: Seq, events: Vec<Event>, deltas: Vec<Delta>) -> WatchUpdate {
        WatchUpdate { session: Some((&self.key).into()), seq: seq.0, events, deltas }
    }
}
