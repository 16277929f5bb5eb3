//! The workers that are connected to this process, and which of them to tell that a call waits.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rewake_api::v1::{self, OfferHint};
use rewake_session::TenantId;
use rewake_store::{Result, Store, WorkerId};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// How long a worker still counts as connected after its Admission has died.
const REGISTRATION: Duration = Duration::from_secs(15);
const POLL_BATCH: usize = 2000;

/// A tenant, and one of its pools.
type Place = (String, String);

pub struct Seats {
    store: Store,
    /// The one that was told last comes last.
    taken: Mutex<HashMap<Place, Vec<Arc<Seat>>>>,
}

/// One Work stream.
pub struct Seat {
    id: WorkerId,
    pub tenant: TenantId,
    pub pool: String,
    pub tools: Vec<String>,
    /// How many more offers the worker takes.
    pub credit: AtomicUsize,
    /// Rung when there may be a call for it.
    pub bell: Notify,
    /// Its registration lapsed while the database was away, so the worker must make another.
    pub forgotten: CancellationToken,
}

/// The worker leaves its pool when this is dropped.
pub struct Seated {
    pub seat: Arc<Seat>,
    seats: Arc<Seats>,
}

impl Seat {
    fn place(&self) -> Place {
        (self.tenant.to_string(), self.pool.clone())
    }

    fn has_credit(&self) -> bool {
        self.credit.load(Relaxed) > 0
    }
}

impl Seats {
    pub fn new(store: Store) -> Self {
        Self { store, taken: Mutex::default() }
    }

    pub async fn take(self: &Arc<Self>, tenant: &TenantId, worker: v1::Worker) -> Result<Seated> {
        let seat = Arc::new(Seat {
            id: self.store.add_worker(tenant, &worker, REGISTRATION).await?,
            tenant: tenant.clone(),
            pool: worker.pool,
            tools: worker.tools.into_iter().map(|tool| tool.name).collect(),
            credit: AtomicUsize::new(0),
            bell: Notify::new(),
            forgotten: CancellationToken::new(),
        });
        self.taken.lock().entry(seat.place()).or_default().push(seat.clone());
        Ok(Seated { seat, seats: self.clone() })
    }

    /// Tells one worker that has the tool and room for a call. They take turns.
    pub fn ring(&self, OfferHint { tenant, pool, tool }: OfferHint) {
        let mut taken = self.taken.lock();
        let Some(seats) = taken.get_mut(&(tenant, pool)) else { return };
        if let Some(index) = seats.iter().position(|seat| seat.has_credit() && seat.tools.contains(&tool)) {
            seats[index].bell.notify_one();
            seats[index..].rotate_left(1);
        }
    }

    /// Passes the news on from a worker that has just filled up, since more calls may wait.
    pub fn ring_others(&self, seat: &Seat) {
        let taken = self.taken.lock();
        let next = taken.get(&seat.place()).into_iter().flatten().find(|other| other.has_credit());
        next.inspect(|other| other.bell.notify_one());
    }

    fn all(&self) -> Vec<Arc<Seat>> {
        self.taken.lock().values().flatten().cloned().collect()
    }

    /// Finds the calls that no runner reported: those of lost hints, lapsed claims and offers that were not taken up.
    pub async fn poll(self: Arc<Self>, interval: Duration) {
        loop {
            tokio::time::sleep(interval).await;
            let mut wanted = HashSet::new();
            for seat in self.all().iter().filter(|seat| seat.has_credit()) {
                let hint = |tool: &String| OfferHint {
                    tenant: seat.tenant.to_string(),
                    pool: seat.pool.clone(),
                    tool: tool.clone(),
                };
                wanted.extend(seat.tools.iter().map(hint));
            }
            for batch in Vec::from_iter(wanted).chunks(POLL_BATCH) {
                match self.store.with_waiting_calls(batch).await {
                    Ok(found) => found.into_iter().for_each(|hint| self.ring(hint)),
                    Err(error) => tracing::debug!(%error, "cannot poll for calls"),
                }
            }
        }
    }

    pub async fn keep_registered(self: Arc<Self>) {
        loop {
            tokio::time::sleep(REGISTRATION / 3).await;
            let seats = self.all();
            if seats.is_empty() {
                continue;
            }
            let ids: Vec<WorkerId> = seats.iter().map(|seat| seat.id).collect();
            match self.store.expire_workers_in(&ids, REGISTRATION).await.map(HashSet::<WorkerId>::from_iter) {
                Ok(kept) => seats
                    .iter()
                    .filter(|seat| !kept.contains(&seat.id))
                    .for_each(|seat| seat.forgotten.cancel()),
                Err(error) => tracing::debug!(%error, "cannot renew the workers' registrations"),
            }
        }
    }
}

impl Drop for Seated {
    fn drop(&mut self) {
        let (store, id, place) = (self.seats.store.clone(), self.seat.id, self.seat.place());
        let mut taken = self.seats.taken.lock();
        if let Some(seats) = taken.get_mut(&place) {
            seats.retain(|seat| seat.id != id);
            if seats.is_empty() {
                taken.remove(&place);
            }
        }
        // If this fails, the registration runs out by itself.
        tokio::spawn(async move { store.expire_workers_in(&[id], Duration::ZERO).await });
    }
}
