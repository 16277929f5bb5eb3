//! What waits to be sent to one watcher. A watcher that falls too far behind is cut off, and starts afresh.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use prost::Message;
use rewake_api::{
    limits::PAGE_BYTES,
    v1::{ErrorReason, WatchResponse, WatchUpdate},
};
use tokio::{
    sync::Notify,
    task::yield_now,
    time::{Instant, timeout_at},
};
use tonic::Status;

use crate::live::Topic;

const MAX_BYTES: usize = 32 * 1024 * 1024;
const MAX_ANNOUNCED: usize = 1024 * 1024;
/// How long text gathers, unless it opens a completion or an event follows it. That is about a frame of a screen.
const GATHERING_TIME: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Outbox {
    queue: Mutex<Queue>,
    filled: Notify,
}

#[derive(Default)]
struct Queue {
    /// Each with its encoded size.
    updates: VecDeque<(WatchUpdate, usize)>,
    bytes: usize,
    /// Topics that have text to send now.
    announced: VecDeque<Weak<Topic>>,
    /// Those whose text can wait, and until when.
    gathering: Vec<Weak<Topic>>,
    gathered_at: Option<Instant>,
    overflowed: bool,
}

impl Outbox {
    pub fn push(&self, update: WatchUpdate) {
        let size = update.encoded_len();
        let mut queue = self.queue.lock();
        if queue.overflowed || queue.bytes + size > MAX_BYTES {
            *queue = Queue { overflowed: true, ..Queue::default() };
        } else {
            queue.bytes += size;
            queue.updates.push_back((update, size));
        }
        drop(queue);
        self.filled.notify_one();
    }

    /// Has the topic flushed: before the next page is taken, or else once its text has gathered.
    pub fn announce(&self, topic: &Arc<Topic>, is_urgent: bool) {
        let mut queue = self.queue.lock();
        if queue.overflowed || queue.announced.len() + queue.gathering.len() >= MAX_ANNOUNCED {
            *queue = Queue { overflowed: true, ..Queue::default() };
        } else if is_urgent {
            queue.announced.push_back(Arc::downgrade(topic));
        } else {
            queue.gathering.push(Arc::downgrade(topic));
            if queue.gathered_at.is_some() {
                return;
            }
            queue.gathered_at = Some(Instant::now() + GATHERING_TIME);
        }
        drop(queue);
        self.filled.notify_one();
    }

    pub fn has_full_page(&self) -> bool {
        self.queue.lock().bytes >= PAGE_BYTES
    }

    /// Waits for updates, and takes about a page of them.
    pub async fn next(&self) -> Result<WatchResponse, Status> {
        loop {
            let gathered_at = self.release_gathered();
            while !self.has_full_page()
                && let Some(topic) = self.next_announced()
            {
                topic.upgrade().inspect(|topic| topic.flush());
            }
            let updates = self.take_page()?;
            if !updates.is_empty() {
                return Ok(WatchResponse { updates, offers: Vec::new() });
            }
            match gathered_at {
                Some(time) => drop(timeout_at(time, self.filled.notified()).await),
                None => self.filled.notified().await,
            }
            // The other sessions of the same commit are about to add theirs.
            yield_now().await;
        }
    }

    /// Returns when the text that still gathers is due.
    fn release_gathered(&self) -> Option<Instant> {
        let Queue { announced, gathering, gathered_at, .. } = &mut *self.queue.lock();
        if gathered_at.take_if(|time| *time <= Instant::now()).is_some() {
            announced.extend(gathering.drain(..));
        }
        *gathered_at
    }

    fn next_announced(&self) -> Option<Weak<Topic>> {
        self.queue.lock().announced.pop_front()
    }

    fn take_page(&self) -> Result<Vec<WatchUpdate>, Status> {
        let mut queue = self.queue.lock();
        if queue.overflowed {
            return Err(ErrorReason::LimitReached.because("the watcher fell too far behind").into());
        }
        let (mut updates, mut bytes) = (Vec::new(), 0);
        while bytes < PAGE_BYTES
            && let Some((update, size)) = queue.updates.pop_front()
        {
            bytes += size;
            updates.push(update);
        }
        queue.bytes -= bytes;
        Ok(updates)
    }
}
