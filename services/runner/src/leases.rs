//! Keeps the leases of this runner's live tasks, and its registration.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rewake_config::RecoverySettings;
use rewake_store::{Fence, LeaseKeeper, Registration, Renewal, Result, Store, Witness};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::slots::Nudge;

/// How soon a renewal is tried again after it failed or found a row locked.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum Standing {
    /// By this process's clock, counted from before the database was asked, so it ends first.
    Until(Instant),
    Lost,
}

impl Standing {
    fn is_valid(&self) -> bool {
        matches!(self, Self::Until(end) if Instant::now() < *end)
    }
}

struct Holder {
    standing: watch::Sender<Standing>,
    nudge: Arc<Nudge>,
}

pub struct Leases {
    keeper: LeaseKeeper,
    settings: RecoverySettings,
    registration: Registration,
    held: Mutex<HashMap<Fence, Holder>>,
}

/// A lease that is renewed until this is dropped.
pub struct Lease<'a> {
    pub fence: Fence,
    pub permit: Permit,
    leases: &'a Leases,
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.leases.held.lock().remove(&self.fence);
    }
}

/// Says whether a lease still allows its holder to act on the world.
#[derive(Clone)]
pub struct Permit(watch::Receiver<Standing>);

impl Permit {
    pub fn is_valid(&self) -> bool {
        self.0.borrow().is_valid()
    }

    pub fn is_lost(&self) -> bool {
        matches!(*self.0.borrow(), Standing::Lost)
    }

    /// Waits out a lapse. If the lease is lost, this never returns.
    pub async fn valid(&mut self) {
        if self.0.wait_for(Standing::is_valid).await.is_err() {
            std::future::pending().await
        }
    }
}

impl Leases {
    pub fn new(store: &Store, settings: &RecoverySettings, registration: Registration) -> Self {
        Self {
            keeper: store.lease_keeper(),
            settings: settings.clone(),
            registration,
            held: Mutex::default(),
        }
    }

    /// Starts renewing a lease that was asked for at `asked`. The task is nudged if it is cancelled or lost.
    pub fn hold(&self, fence: Fence, asked: Instant, nudge: Arc<Nudge>) -> Lease<'_> {
        let (standing, permit) = watch::channel(Standing::Until(asked + self.settings.lease));
        self.held.lock().insert(fence, Holder { standing, nudge });
        Lease { fence, permit: Permit(permit), leases: self }
    }

    pub fn fences(&self) -> Vec<Fence> {
        self.held.lock().keys().copied().collect()
    }

    async fn register(&self, draining: bool) -> Result<Witness> {
        self.keeper.register(&Registration { draining, ..self.registration.clone() }).await
    }

    /// Renews until it is dropped.
    pub async fn keep(&self, draining: &CancellationToken) {
        let (mut failing, mut witness) = (false, Witness::Present);
        loop {
            let (started, was_draining) = (Instant::now(), draining.is_cancelled());
            let renewed = async { self.renew().await.and(self.register(was_draining).await) }.await;
            match &renewed {
                Err(error) if !failing => tracing::warn!(%error, "cannot renew leases; trying again"),
                Ok(_) if failing => tracing::info!("leases are being renewed again"),
                _ => {}
            }
            failing = renewed.is_err();
            if let Ok(now) = renewed
                && std::mem::replace(&mut witness, now) != now
                && now == Witness::Absent
            {
                tracing::info!(
                    "connected through a pooler: if this runner dies, its sessions wait for their leases"
                );
            }
            let next = if failing {
                Instant::now() + RETRY_PAUSE
            } else {
                started + self.settings.renewal_interval()
            };
            tokio::select! {
                () = tokio::time::sleep_until(next.into()) => {}
                () = draining.cancelled(), if !was_draining => {}
            }
        }
    }

    /// Renews every lease. Those whose rows are locked are tried again until the next round is due.
    async fn renew(&self) -> Result<()> {
        let next_round = Instant::now() + self.settings.renewal_interval();
        let mut fences = self.fences();
        while !fences.is_empty() && Instant::now() < next_round {
            let asked = Instant::now();
            let renewals = self.keeper.renew(&fences).await?;
            fences = self.pass_on(&fences, &renewals, asked);
            if !fences.is_empty() {
                tokio::time::sleep(RETRY_PAUSE.min(self.settings.lease / 20)).await;
            }
        }
        Ok(())
    }

    /// Tells each task what became of its lease. Returns the fences whose rows were locked.
    fn pass_on(&self, fences: &[Fence], renewals: &[Renewal], asked: Instant) -> Vec<Fence> {
        let renewals: HashMap<Fence, &Renewal> =
            renewals.iter().map(|renewal| (renewal.fence, renewal)).collect();
        let held = self.held.lock();
        let mut locked = Vec::new();
        for (fence, holder) in fences.iter().filter_map(|fence| held.get_key_value(fence)) {
            let renewal = renewals.get(fence);
            match renewal.map(|renewal| renewal.renewed) {
                Some(true) => {
                    holder.standing.send_modify(|it| *it = Standing::Until(asked + self.settings.lease))
                }
                Some(false) => locked.push(*fence),
                None => holder.standing.send_modify(|it| *it = Standing::Lost),
            }
            if renewal.is_none_or(|renewal| renewal.cancelled) {
                holder.nudge.send();
            }
        }
        locked
    }

    /// Ends the registration, and the leases of tasks that were dropped. Both would also end by themselves.
    pub async fn leave(&self, unsettled: &[Fence]) {
        if !unsettled.is_empty() {
            tracing::warn!(sessions = unsettled.len(), "the grace period is over; leaving these to recovery");
        }
        let left = async {
            self.keeper.abandon(unsettled).await?;
            self.keeper.deregister(&self.registration.id).await
        };
        if let Err(error) = left.await {
            tracing::warn!(%error, "cannot deregister");
        }
    }
}
