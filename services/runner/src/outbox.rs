//! What waits to be sent to one watcher. A watcher that falls too far behind is cut off, and starts afresh.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use prost::Message;
use rewake_api::{
    limits::PAGE_BYTES,
    v1::{ErrorReason, WatchResponse, WatchUpdate},
};
use tokio::{sync::Notify, task::yield_now};
use tonic::Status;

use crate::live::Topic;

const MAX_BYTES: usize = 32 * 1024 * 1024;
const MAX_ANNOUNCED: usize = 1024 * 1024;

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
    /// Topics that have text to send.
    announced: VecDeque<Weak<Topic>>,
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

    /// Has the topic flushed before the next page is taken.
    pub fn announce(&self, topic: &Arc<Topic>) {
        let mut queue = self.queue.lock();
        if queue.overflowed || queue.announced.len() >= MAX_ANNOUNCED {
            *queue = Queue { overflowed: true, ..Queue::default() };
        } else {
            queue.announced.push_back(Arc::downgrade(topic));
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
            while !self.has_full_page()
                && let Some(topic) = self.next_announced()
            {
                topic.upgrade().inspect(|topic| topic.flush());
            }
            let updates = self.take_page()?;
            if !updates.is_empty() {
                return Ok(WatchResponse { updates, offers: Vec::new() });
            }
            self.filled.notified().await;
            // The other sessions of the same commit are about to add theirs.
            yield_now().await;
        }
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
