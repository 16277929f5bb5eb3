//! What one tenant may use of one process.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use parking_lot::Mutex;
use rewake_api::v1::{Error, ErrorReason};
use rewake_config::AdmissionSettings;
use rewake_session::TenantId;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Quotas {
    requests_per_second: u32,
    subscriptions: usize,
    bytes_in_flight: usize,
    /// Only tenants that have shown a key get an entry, so the operator bounds this.
    tenants: Mutex<HashMap<TenantId, Quota>>,
}

struct Quota {
    calls: Allowance,
    renewals: Allowance,
    subscriptions: Arc<Semaphore>,
    bytes_in_flight: Arc<AtomicUsize>,
}

/// Calls that may be made at once. It refills evenly, and holds one second's worth.
struct Allowance {
    left: f64,
    refilled: Instant,
}

/// One request's part of its tenant's bytes in flight, until this is dropped.
pub struct HeldBytes {
    own: AtomicUsize,
    total: Arc<AtomicUsize>,
    limit: usize,
}

impl HeldBytes {
    /// Only the other requests count against the limit, so that a large one can always go through alone.
    pub fn add(&self, bytes: usize) -> Result<(), Error> {
        let others = self.total.fetch_add(bytes, Relaxed) - self.own.fetch_add(bytes, Relaxed);
        if others > self.limit {
            return Err(ErrorReason::RateLimited.because(reached("max_bytes_in_flight", self.limit)));
        }
        Ok(())
    }
}

impl Drop for HeldBytes {
    fn drop(&mut self) {
        self.total.fetch_sub(*self.own.get_mut(), Relaxed);
    }
}

fn reached(limit: &str, value: impl std::fmt::Display) -> String {
    format!("the tenant has reached {limit}, which is {value}; try again later")
}

impl Quotas {
    pub fn new(settings: &AdmissionSettings) -> Self {
        Self {
            requests_per_second: settings.max_requests_per_second,
            subscriptions: settings.max_subscriptions,
            bytes_in_flight: settings.max_bytes_in_flight,
            tenants: Mutex::default(),
        }
    }

    pub fn count_request(&self, tenant: &TenantId) -> Result<(), Error> {
        self.count(tenant, |quota| &mut quota.calls)
    }

    /// Renewals count apart, so that no flood of other calls lets a claim lapse.
    pub fn count_renewal(&self, tenant: &TenantId) -> Result<(), Error> {
        self.count(tenant, |quota| &mut quota.renewals)
    }

    fn count(&self, tenant: &TenantId, choose: fn(&mut Quota) -> &mut Allowance) -> Result<(), Error> {
        let rate = f64::from(self.requests_per_second);
        let allowed = self.with(tenant, |quota| {
            let Allowance { left, refilled } = choose(quota);
            let since = std::mem::replace(refilled, Instant::now());
            *left = rate.min(*left + rate * (*refilled - since).as_secs_f64());
            (*left >= 1.0).then(|| *left -= 1.0)
        });
        allowed.ok_or_else(|| ErrorReason::RateLimited.because(reached("max_requests_per_second", rate)))
    }

    /// Counts a subscription or a Wait until the permit is dropped.
    pub fn open_subscription(&self, tenant: &TenantId) -> Result<OwnedSemaphorePermit, Error> {
        let permit = self.with(tenant, |quota| quota.subscriptions.clone().try_acquire_owned());
        permit
            .map_err(|_| ErrorReason::LimitReached.because(reached("max_subscriptions", self.subscriptions)))
    }

    pub fn hold_bytes(&self, tenant: &TenantId) -> HeldBytes {
        let total = self.with(tenant, |quota| quota.bytes_in_flight.clone());
        HeldBytes { own: AtomicUsize::new(0), total, limit: self.bytes_in_flight }
    }

    fn with<T>(&self, tenant: &TenantId, update: impl FnOnce(&mut Quota) -> T) -> T {
        let full = || Allowance { left: self.requests_per_second.into(), refilled: Instant::now() };
        update(self.tenants.lock().entry(tenant.clone()).or_insert_with(|| Quota {
            calls: full(),
            renewals: full(),
            subscriptions: Arc::new(Semaphore::new(self.subscriptions)),
            bytes_in_flight: Arc::default(),
        }))
    }
}
