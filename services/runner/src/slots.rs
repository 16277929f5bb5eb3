//! Which sessions have a task here. A slot is taken before its session is claimed.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use rewake_config::RunnerSettings;
use rewake_session::{SessionKey, TenantId};
use rewake_store::Shares;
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
    most_per_tenant: usize,
    seats: Mutex<Seats>,
    worth_pulling: Notify,
}

#[derive(Default)]
struct Seats {
    occupied: HashMap<SessionKey, Arc<Nudge>>,
    per_tenant: HashMap<TenantId, usize>,
    /// Set from when the slots are full until no due work is left. Meanwhile only pulls are seated, because
    /// they share slots among tenants, whereas calls would favour whoever calls most.
    has_backlog: bool,
}

/// How a session came to this runner.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Via {
    Call,
    Pull,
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
    pub fn new(settings: &RunnerSettings) -> Self {
        Self {
            capacity: settings.max_sessions,
            most_per_tenant: settings.max_sessions_per_tenant,
            seats: Mutex::default(),
            worth_pulling: Notify::new(),
        }
    }

    pub fn take(&self, key: &SessionKey, via: Via) -> Seating {
        let seats = &mut *self.seats.lock();
        if let Some(nudge) = seats.occupied.get(key) {
            nudge.send();
            return Seating::Present;
        }
        let has_room = seats.per_tenant.get(&key.tenant).is_none_or(|slots| *slots < self.most_per_tenant);
        if seats.occupied.len() >= self.capacity || !has_room {
            return Seating::Full;
        }
        if seats.has_backlog && via == Via::Call {
            self.worth_pulling.notify_one();
            return Seating::Full;
        }
        *seats.per_tenant.entry(key.tenant.clone()).or_default() += 1;
        seats.has_backlog |= seats.occupied.len() + 1 >= self.capacity;
        Seating::New(seats.occupied.entry(key.clone()).or_default().clone())
    }

    /// Returns whether the session has a task.
    pub fn nudge(&self, key: &SessionKey) -> bool {
        self.seats.lock().occupied.get(key).inspect(|nudge| nudge.send()).is_some()
    }

    /// Frees the slot, unless a nudge came that the task has not acted on. Both happen under one lock, so
    /// a wake either reaches this task or starts the next.
    pub fn leave(&self, key: &SessionKey, nudge: &Nudge) -> bool {
        let seats = &mut *self.seats.lock();
        // With a backlog the session must queue too, and a pull will find it if it is due.
        if nudge.take() && !seats.has_backlog {
            return false;
        }
        seats.occupied.remove(key);
        let had = seats.per_tenant.remove(&key.tenant).unwrap_or_default();
        if had > 1 {
            seats.per_tenant.insert(key.tenant.clone(), had - 1);
        }
        if seats.has_backlog || had >= self.most_per_tenant {
            self.worth_pulling.notify_one();
        }
        true
    }

    pub fn free(&self) -> usize {
        self.capacity - self.seats.lock().occupied.len()
    }

    pub fn shares(&self) -> Shares {
        let running =
            self.seats.lock().per_tenant.iter().map(|(tenant, slots)| (tenant.clone(), *slots)).collect();
        Shares { running, most_per_tenant: self.most_per_tenant }
    }

    pub fn has_backlog(&self) -> bool {
        self.seats.lock().has_backlog
    }

    /// Called when a pull has found less than it had room for.
    pub fn backlog_cleared(&self) {
        let seats = &mut *self.seats.lock();
        seats.has_backlog = seats.occupied.len() >= self.capacity;
    }

    /// Waits until a slot is free that work may have been waiting for.
    pub async fn worth_pulling(&self) {
        self.worth_pulling.notified().await;
    }

    pub fn sessions(&self) -> Vec<SessionKey> {
        self.seats.lock().occupied.keys().cloned().collect()
    }
}
