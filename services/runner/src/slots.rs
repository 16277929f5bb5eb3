//! Which sessions have a task here. A slot is taken before its session is claimed.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use rewake_session::SessionKey;
use tokio::sync::Notify;

/// Tells a session's task that its log has moved. Any number of nudges coalesce.
#[derive(Default)]
pub struct Nudge {
    pending: AtomicBool,
    notify: Notify,
}

impl Nudge {
    pub fn send(&self) {
        self.pending.store(true, Ordering::SeqCst);
        self.notify.notify_one();
    }

    pub async fn received(&self) {
        while !self.take() {
            self.notify.notified().await;
        }
    }

    fn take(&self) -> bool {
        self.pending.swap(false, Ordering::SeqCst)
    }
}

pub struct Slots {
    capacity: usize,
    occupied: Mutex<HashMap<SessionKey, Arc<Nudge>>>,
    /// Set once the slots have been full, since work may have been left waiting.
    backlog: AtomicBool,
    freed: Notify,
}

/// What became of a request for a slot.
pub enum Seating {
    /// The caller must start the session's task.
    New(Arc<Nudge>),
    /// The session has a task, which was nudged.
    Present,
    Full,
}

impl Slots {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, occupied: Mutex::default(), backlog: AtomicBool::new(false), freed: Notify::new() }
    }

    pub fn take(&self, key: &SessionKey) -> Seating {
        let mut occupied = self.occupied.lock();
        if let Some(nudge) = occupied.get(key) {
            nudge.send();
            return Seating::Present;
        }
        if occupied.len() + 1 >= self.capacity {
            self.backlog.store(true, Ordering::SeqCst);
        }
        if occupied.len() >= self.capacity {
            return Seating::Full;
        }
        Seating::New(occupied.entry(key.clone()).or_default().clone())
    }

    /// Returns whether the session has a task.
    pub fn nudge(&self, key: &SessionKey) -> bool {
        self.occupied.lock().get(key).inspect(|nudge| nudge.send()).is_some()
    }

    /// Frees the slot, unless a nudge came that the task has not acted on. Both happen under one lock, so
    /// a wake either reaches this task or starts the next.
    pub fn leave(&self, key: &SessionKey, nudge: &Arc<Nudge>) -> bool {
        let mut occupied = self.occupied.lock();
        if occupied.get(key).is_some_and(|seated| Arc::ptr_eq(seated, nudge)) {
            if nudge.take() {
                return false;
            }
            occupied.remove(key);
            if self.backlog.swap(false, Ordering::SeqCst) {
                self.freed.notify_one();
            }
        }
        true
    }

    pub fn free(&self) -> usize {
        self.capacity - self.occupied.lock().len()
    }

    /// Waits until a slot is freed after all were taken.
    pub async fn freed_after_being_full(&self) {
        self.freed.notified().await;
    }

    pub fn sessions(&self) -> Vec<SessionKey> {
        self.occupied.lock().keys().cloned().collect()
    }
}
