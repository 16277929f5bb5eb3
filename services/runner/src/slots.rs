//! Which sessions have a task here. A slot, and room for its session, are taken before the session is claimed.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use rewake_config::RunnerSettings;
use rewake_session::{Demand, Lane, SessionKey, TenantId};
use rewake_store::Shares;
use tokio::sync::Notify;

use crate::budget::Budget;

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
struct Seat {
    nudge: Arc<Nudge>,
    /// Nothing, until a pull or the session's state has told what it needs.
    held: Demand,
    /// A pull gave the session its turn while its task was on the way out.
    was_pulled: bool,
    was_refused: bool,
}

struct Seats {
    occupied: HashMap<SessionKey, Seat>,
    budget: Budget,
    /// By lane, whether sessions wait for room. Meanwhile only pulls enter that lane, because they keep its order.
    is_held_up: [bool; 3],
    /// By lane, whether a session has lacked room since the last pull began. That pull may not have seen it.
    has_lacked_room: [bool; 3],
    /// By lane.
    per_tenant: HashMap<TenantId, [usize; 3]>,
    /// Set from when the slots are full until no due work is left. Meanwhile only pulls are seated, because
    /// they share slots among tenants, whereas calls would favour whoever calls most.
    has_backlog: bool,
}

impl Seats {
    fn slots_of(&self, tenant: &TenantId) -> usize {
        self.per_tenant.get(tenant).map_or(0, |slots| slots.iter().sum())
    }

    /// Gives a seated session `wanted` in place of what it holds, if that fits.
    fn exchange(&mut self, key: &SessionKey, wanted: Demand) -> bool {
        let Some((seat, slots)) = self.occupied.get_mut(key).zip(self.per_tenant.get_mut(&key.tenant)) else {
            return false;
        };
        slots[seat.held.lane() as usize] -= 1;
        let fits = self.budget.exchange(&mut seat.held, wanted);
        slots[seat.held.lane() as usize] += 1;
        fits
    }

    fn is_wanted(&self, key: &SessionKey) -> bool {
        self.has_backlog
            || self.occupied.get(key).is_some_and(|seat| self.is_held_up[seat.held.lane() as usize])
    }

    /// Whether room that was freed in this lane may let a waiting session in.
    fn is_awaited(&self, lane: Lane) -> bool {
        if lane == Lane::Light { self.is_held_up[lane as usize] } else { self.is_held_up.contains(&true) }
    }
}

/// How a session came to this runner.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Via {
    Call,
    Pull(Demand),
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
    pub fn new(settings: &RunnerSettings, bytes: u64) -> Self {
        let seats = Seats {
            occupied: HashMap::new(),
            budget: Budget::new(bytes),
            // A new runner often follows a crash, and the suspects who were in it must not pass those who waited.
            is_held_up: Lane::ALL.map(|lane| lane == Lane::Suspect),
            has_lacked_room: [false; 3],
            per_tenant: HashMap::new(),
            has_backlog: false,
        };
        Self {
            capacity: settings.max_sessions,
            most_per_tenant: settings.max_sessions_per_tenant,
            seats: Mutex::new(seats),
            worth_pulling: Notify::new(),
        }
    }

    pub fn take(&self, key: &SessionKey, via: Via) -> Seating {
        let seats = &mut *self.seats.lock();
        let was_pulled = matches!(via, Via::Pull(demand) if seats.exchange(key, demand));
        if let Some(seat) = seats.occupied.get_mut(key) {
            seat.was_pulled |= was_pulled;
            seat.nudge.send();
            return Seating::Present;
        }
        let has_room = seats.slots_of(&key.tenant) < self.most_per_tenant;
        if seats.occupied.len() >= self.capacity || !has_room {
            return Seating::Full;
        }
        if seats.has_backlog && via == Via::Call {
            self.worth_pulling.notify_one();
            return Seating::Full;
        }
        let mut seat = Seat::default();
        if let Via::Pull(demand) = via
            && !seats.budget.exchange(&mut seat.held, demand)
        {
            return Seating::Full;
        }
        seats.per_tenant.entry(key.tenant.clone()).or_default()[seat.held.lane() as usize] += 1;
        seats.has_backlog |= seats.occupied.len() + 1 >= self.capacity;
        Seating::New(seats.occupied.entry(key.clone()).or_insert(seat).nudge.clone())
    }

    /// Takes the room that a seated session needs now. Returns false if it must wait for that, outside its slot.
    pub fn make_room(&self, key: &SessionKey, demand: Demand) -> bool {
        let seats = &mut *self.seats.lock();
        let Some(had) = seats.occupied.get(key).map(|seat| seat.held) else { return false };
        let lane = demand.lane();
        let enters_lane = had == Demand::default() || (had.lane() != lane && demand.bytes > had.bytes);
        let would_pass = enters_lane && seats.is_held_up[lane as usize];
        if would_pass || !seats.exchange(key, demand) {
            seats.is_held_up[lane as usize] = true;
            seats.has_lacked_room[lane as usize] |= !would_pass;
            seats.occupied.entry(key.clone()).and_modify(|seat| seat.was_refused = true);
            return false;
        }
        if (demand.bytes < had.bytes || demand.suspicion < had.suspicion) && seats.is_awaited(had.lane()) {
            self.worth_pulling.notify_one();
        }
        true
    }

    /// Returns whether the session has a task.
    pub fn nudge(&self, key: &SessionKey) -> bool {
        self.seats.lock().occupied.get(key).inspect(|seat| seat.nudge.send()).is_some()
    }

    /// Frees the slot, unless a nudge came that the task has not acted on. Both happen under one lock, so
    /// a wake either reaches this task or starts the next.
    pub fn leave(&self, key: &SessionKey, nudge: &Nudge) -> bool {
        let seats = &mut *self.seats.lock();
        let was_pulled = seats.occupied.get_mut(key).is_some_and(|seat| std::mem::take(&mut seat.was_pulled));
        // While others wait the session must queue too, and a pull will find it if it is due.
        if nudge.take() && (was_pulled || !seats.is_wanted(key)) {
            return false;
        }
        let Seat { held, was_refused, .. } = seats.occupied.remove(key).unwrap_or_default();
        seats.budget.release(held);
        let had = seats.slots_of(&key.tenant);
        if had <= 1 {
            seats.per_tenant.remove(&key.tenant);
        } else if let Some(slots) = seats.per_tenant.get_mut(&key.tenant) {
            slots[held.lane() as usize] -= 1;
        }
        if seats.has_backlog || had >= self.most_per_tenant || was_refused || seats.is_awaited(held.lane()) {
            self.worth_pulling.notify_one();
        }
        true
    }

    pub fn free(&self) -> usize {
        self.capacity - self.seats.lock().occupied.len()
    }

    pub fn held_bytes(&self) -> u64 {
        self.seats.lock().budget.held_bytes()
    }

    pub fn begin_pull(&self) -> Shares {
        let mut seats = self.seats.lock();
        seats.has_lacked_room = [false; 3];
        Shares {
            running: seats.per_tenant.iter().map(|(tenant, slots)| (tenant.clone(), *slots)).collect(),
            most_per_tenant: self.most_per_tenant,
            rooms: Lane::ALL.map(|lane| seats.budget.room(lane)),
        }
    }

    /// Whether others wait for this session's slot or its room.
    pub fn is_wanted(&self, key: &SessionKey) -> bool {
        self.seats.lock().is_wanted(key)
    }

    /// Called with the lanes in which a pull has left sessions waiting.
    pub fn end_pull(&self, held_up: &[Lane]) {
        let seats = &mut *self.seats.lock();
        seats.is_held_up =
            Lane::ALL.map(|lane| held_up.contains(&lane) || seats.has_lacked_room[lane as usize]);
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a session that is woken by a call may run. One that may not gives its slot up.
    fn admits(slots: &Slots, id: &str, mib: u64) -> bool {
        let key = SessionKey::new("tenant", id);
        let Seating::New(nudge) = slots.take(&key, Via::Call) else { panic!("{id} got no slot") };
        slots.make_room(&key, Demand { bytes: mib << 20, suspicion: 0 }) || !slots.leave(&key, &nudge)
    }

    #[test]
    fn a_pull_that_began_before_a_session_lacked_room_lets_no_other_pass_it() {
        let slots = Slots::new(&RunnerSettings::default(), 40 << 20);
        assert!(admits(&slots, "early", 2));

        slots.begin_pull();
        assert!(!admits(&slots, "huge", 100));
        slots.end_pull(&[]);
        assert!(!admits(&slots, "late", 2));

        // Another runner has taken both. Calls that only had to queue do not keep the lane shut.
        slots.begin_pull();
        assert!(!admits(&slots, "later", 2));
        slots.end_pull(&[]);
        assert!(admits(&slots, "last", 2));
    }
}
