//! Passes a session's events and live text on to those who watch it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prost::Message;
use rewake_api::{
    limits::PAGE_BYTES,
    v1::{self, Delta, Event, WatchUpdate},
};
use rewake_providers::Fragment;
use rewake_session::{Draft, DraftCursor, Seq, SessionKey};

use crate::outbox::Outbox;

/// A topic for each session that is run or watched here.
#[derive(Default)]
pub struct Topics(Mutex<HashMap<SessionKey, Weak<Topic>>>);

pub struct Topic {
    key: SessionKey,
    topics: Arc<Topics>,
    news: Mutex<News>,
}

#[derive(Default)]
struct News {
    watchers: Vec<Arc<Outbox>>,
    position: Seq,
    reply: Option<LiveReply>,
}

struct LiveReply {
    /// The event that opened the attempt.
    opened: Seq,
    draft: Draft,
    sent: DraftCursor,
}

impl Topics {
    pub fn open(self: &Arc<Self>, key: &SessionKey) -> Arc<Topic> {
        let mut topics = self.0.lock();
        topics.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let topic = Arc::new(Topic { key: key.clone(), topics: self.clone(), news: Mutex::default() });
            topics.insert(key.clone(), Arc::downgrade(&topic));
            topic
        })
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        let mut topics = self.topics.0.lock();
        if topics.get(&self.key).is_some_and(|topic| topic.strong_count() == 0) {
            topics.remove(&self.key);
        }
    }
}

impl Topic {
    /// Sends how far the log is known to reach and the reply so far, and from then on what happens.
    pub fn watch(&self, outbox: &Arc<Outbox>, last_run_ended: Option<Seq>) {
        let mut news = self.news.lock();
        if !news.watchers.iter().any(|watcher| Arc::ptr_eq(watcher, outbox)) {
            news.watchers.push(outbox.clone());
        }
        let position = news.position.max(last_run_ended.unwrap_or_default());
        if position > Seq::default() {
            outbox.push(self.update(position, Vec::new(), Vec::new()));
        }
        if let Some(reply) = &news.reply {
            outbox.push(self.update(reply.opened, Vec::new(), reply.draft.read(&mut DraftCursor::default())));
        }
    }

    pub fn unwatch(&self, outbox: &Arc<Outbox>) {
        self.news.lock().watchers.retain(|watcher| !Arc::ptr_eq(watcher, outbox));
    }

    /// Announces that the log reaches `position`, where `events` end.
    pub fn committed(&self, position: Seq, events: &[Event]) {
        let mut news = self.news.lock();
        if position > news.position {
            news.position = position;
            let fit = events.iter().map(Message::encoded_len).sum::<usize>() <= PAGE_BYTES;
            for watcher in &news.watchers {
                watcher.push(self.update(
                    position,
                    if fit { events.to_vec() } else { Vec::new() },
                    Vec::new(),
                ));
            }
        }
    }

    pub fn open_reply(&self, opened: Seq, draft: Draft) {
        self.news.lock().reply = Some(LiveReply { opened, draft, sent: DraftCursor::default() });
    }

    pub fn close_reply(&self) {
        self.news.lock().reply = None;
    }

    /// Adds to the reply of the attempt that event `opened` announced. Text that is not sent now goes with
    /// the next that is.
    pub fn streamed(&self, opened: Seq, fragment: Fragment<'_>, send: bool) {
        let News { watchers, reply, .. } = &mut *self.news.lock();
        let Some(reply) = reply.as_mut().filter(|reply| reply.opened == opened) else { return };
        reply.draft.append(fragment.index, fragment.kind, fragment.text, fragment.tool_name);
        if send && let Some((last, others)) = watchers.split_last() {
            let update = self.update(opened, Vec::new(), reply.draft.read(&mut reply.sent));
            others.iter().for_each(|watcher| watcher.push(update.clone()));
            last.push(update);
        }
    }

    pub fn partial_reply(&self) -> Vec<v1::Part> {
        self.news.lock().reply.as_ref().map(|reply| reply.draft.partial_reply()).unwrap_or_default()
    }

    fn update(&self, seq: Seq, events: Vec<Event>, deltas: Vec<Delta>) -> WatchUpdate {
        WatchUpdate { session: Some((&self.key).into()), seq: seq.0, events, deltas }
    }
}
