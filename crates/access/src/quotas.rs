//! What one tenant, and one end user within it, may use of one process.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rewake_api::v1::{Error, ErrorReason};
use rewake_config::AdmissionSettings;
use rewake_session::TenantId;
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

/// An end user's share of the tenant's bytes in flight is one in this many.
const SUBJECTS_SHARE: usize = 16;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// Whom a call counts against.
#[derive(Clone, Copy)]
pub struct Account<'a> {
    pub tenant: &'a TenantId,
    pub subject: Option<&'a str>,
}

pub struct Quotas {
    of_tenant: Limits,
    of_subject: Limits,
    open: Mutex<Open>,
}

#[derive(Clone, Copy)]
struct Limits {
    holder: &'static str,
    /// What the names of these settings begin with.
    prefix: &'static str,
    requests_per_second: u32,
    subscriptions: usize,
    bytes_in_flight: usize,
}

/// The quotas of those who have called lately, or still hold something.
struct Open {
    quotas: HashMap<(TenantId, Option<String>), Arc<Quota>>,
    swept: Instant,
}

struct Quota {
    limits: Limits,
    calls: Mutex<Allowance>,
    renewals: Mutex<Allowance>,
    subscriptions: Arc<Semaphore>,
    bytes_in_flight: AtomicUsize,
    starting: Arc<tokio::sync::Mutex<()>>,
}

/// Calls that may be made at once. It refills evenly, and holds one second's worth.
struct Allowance {
    left: f64,
    refilled: Instant,
}

/// Counts a stream until it is dropped.
pub struct Counted {
    _permits: Vec<(Arc<Quota>, OwnedSemaphorePermit)>,
}

/// One request's part of its caller's bytes in flight, until this is dropped.
pub struct HeldBytes {
    own: AtomicUsize,
    quotas: Vec<Arc<Quota>>,
}

impl HeldBytes {
    /// Only the other requests count against the limit, so that a large one can always go through alone.
    pub fn add(&self, bytes: usize) -> Result<(), Error> {
        let (own, mut added) = (self.own.fetch_add(bytes, Relaxed), Ok(()));
        for Quota { limits, bytes_in_flight, .. } in self.quotas.iter().map(Arc::as_ref) {
            if bytes_in_flight.fetch_add(bytes, Relaxed) - own > limits.bytes_in_flight {
                let Limits { holder, bytes_in_flight: most, .. } = limits;
                let message = format!(
                    "{holder} has reached its part of max_bytes_in_flight, which is {most}; try again later"
                );
                added = added.and(Err(ErrorReason::RateLimited.because(message)));
            }
        }
        added
    }
}

impl Drop for HeldBytes {
    fn drop(&mut self) {
        let own = *self.own.get_mut();
        self.quotas.iter().for_each(|quota| _ = quota.bytes_in_flight.fetch_sub(own, Relaxed));
    }
}

impl Limits {
    fn reached(&self, limit: &str, value: impl std::fmt::Display) -> String {
        format!("{} has reached {}{limit}, which is {value}; try again later", self.holder, self.prefix)
    }
}

impl Quota {
    fn new(limits: Limits) -> Self {
        let full =
            || Mutex::new(Allowance { left: limits.requests_per_second.into(), refilled: Instant::now() });
        Self {
            limits,
            calls: full(),
            renewals: full(),
            subscriptions: Arc::new(Semaphore::new(limits.subscriptions)),
            bytes_in_flight: AtomicUsize::new(0),
            starting: Arc::default(),
        }
    }

    fn count(&self, allowance: &Mutex<Allowance>) -> Result<(), Error> {
        let (rate, Allowance { left, refilled }) =
            (f64::from(self.limits.requests_per_second), &mut *allowance.lock());
        let since = std::mem::replace(refilled, Instant::now());
        *left = rate.min(*left + rate * (*refilled - since).as_secs_f64());
        let refusal = || ErrorReason::RateLimited.because(self.limits.reached("requests_per_second", rate));
        (*left >= 1.0).then(|| *left -= 1.0).ok_or_else(refusal)
    }

    /// A new one would be the same.
    fn is_unused(self: &Arc<Self>) -> bool {
        let is_full =
            |allowance: &Mutex<Allowance>| allowance.lock().refilled.elapsed() > Duration::from_secs(1);
        Arc::strong_count(self) == 1
            && Arc::strong_count(&self.starting) == 1
            && is_full(&self.calls)
            && is_full(&self.renewals)
    }
}

impl Quotas {
    pub fn new(settings: &AdmissionSettings) -> Self {
        Self {
            of_tenant: Limits {
                holder: "the tenant",
                prefix: "max_",
                requests_per_second: settings.max_requests_per_second,
                subscriptions: settings.max_subscriptions,
                bytes_in_flight: settings.max_bytes_in_flight,
            },
            of_subject: Limits {
                holder: "the end user",
                prefix: "max_subject_",
                requests_per_second: settings.max_subject_requests_per_second,
                subscriptions: settings.max_subject_subscriptions,
                bytes_in_flight: settings.max_bytes_in_flight / SUBJECTS_SHARE,
            },
            open: Mutex::new(Open { quotas: HashMap::new(), swept: Instant::now() }),
        }
    }

    pub fn count_request(&self, account: Account<'_>) -> Result<(), Error> {
        self.of(account).iter().try_for_each(|quota| quota.count(&quota.calls))
    }

    /// Renewals count apart, so that no flood of other calls lets a claim lapse.
    pub fn count_renewal(&self, account: Account<'_>) -> Result<(), Error> {
        self.of(account).iter().try_for_each(|quota| quota.count(&quota.renewals))
    }

    pub fn open_subscription(&self, account: Account<'_>) -> Result<Counted, Error> {
        let take = |quota: Arc<Quota>| match quota.subscriptions.clone().try_acquire_owned() {
            Ok(permit) => Ok((quota, permit)),
            Err(_) => Err(ErrorReason::LimitReached
                .because(quota.limits.reached("subscriptions", quota.limits.subscriptions))),
        };
        Ok(Counted { _permits: self.of(account).into_iter().map(take).collect::<Result<_, _>>()? })
    }

    pub fn hold_bytes(&self, account: Account<'_>) -> HeldBytes {
        HeldBytes { own: AtomicUsize::new(0), quotas: self.of(account) }
    }

    /// Has an end user's calls start their turns one after another, so that each counts those before it.
    pub async fn await_turn(&self, account: Account<'_>) -> OwnedMutexGuard<()> {
        let starting = self.of(account)[0].starting.clone();
        starting.lock_owned().await
    }

    /// The end user's comes first, so that what it refuses costs the tenant nothing.
    fn of(&self, Account { tenant, subject }: Account<'_>) -> Vec<Arc<Quota>> {
        let mut open = self.open.lock();
        if open.swept.elapsed() > SWEEP_INTERVAL {
            open.quotas.retain(|_, quota| !quota.is_unused());
            open.swept = Instant::now();
        }
        let holders = subject
            .map(|subject| (Some(subject.to_owned()), self.of_subject))
            .into_iter()
            .chain([(None, self.of_tenant)]);
        let quota = |(subject, limits)| {
            open.quotas.entry((tenant.clone(), subject)).or_insert_with(|| Quota::new(limits).into()).clone()
        };
        holders.map(quota).collect()
    }
}
