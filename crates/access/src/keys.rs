//! Looks API keys up, and remembers the answer for a moment.

use std::{
    num::NonZeroUsize,
    sync::Arc,
    time::{Duration, Instant},
};

use lru::LruCache;
use parking_lot::Mutex;
use rewake_api::v1::{Error, ErrorReason};
use rewake_store::{ApiKey, KeyName, Store};
use tokio::sync::{OnceCell, Semaphore};

/// How long a revoked key may still work.
const MEMORY: Duration = Duration::from_secs(2);
const REMEMBERED_KEYS: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();
/// For keys that were never seen to be good, so that a flood of made-up ones delays only its own kind.
const STRANGERS_AT_ONCE: usize = 2;
const STRANGERS_WAITING: usize = 1024;

/// One lookup, which all calls with that key share.
struct Lookup {
    began: Instant,
    key: OnceCell<Option<Arc<ApiKey>>>,
}

pub struct Keys {
    pub(crate) store: Store,
    /// Only of keys that were once good.
    lookups: Mutex<LruCache<KeyName, Arc<Lookup>>>,
    turns: Semaphore,
    waiting_room: Semaphore,
}

pub(crate) fn unknown_key() -> Error {
    ErrorReason::Unauthenticated.because("the API key is unknown or revoked, or has expired")
}

impl Keys {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            lookups: Mutex::new(LruCache::new(REMEMBERED_KEYS)),
            turns: Semaphore::new(STRANGERS_AT_ONCE),
            waiting_room: Semaphore::new(STRANGERS_WAITING),
        }
    }

    pub(crate) async fn find(&self, name: &KeyName) -> rewake_store::Result<Option<Arc<ApiKey>>> {
        let read = || async { Ok::<_, rewake_store::Error>(self.store.find_key(name).await?.map(Arc::new)) };
        if let Some(lookup) = self.current_lookup(name) {
            return lookup.key.get_or_try_init(read).await.cloned();
        }
        let busy = |_| ErrorReason::RateLimited.because("too many unknown keys are being checked; try again");
        let _place = self.waiting_room.try_acquire().map_err(busy)?;
        let (_turn, began) = (self.turns.acquire().await, Instant::now());
        // Another call with this key may have had its turn meanwhile.
        if let Some(lookup) = self.current_lookup(name) {
            return lookup.key.get_or_try_init(read).await.cloned();
        }
        let key = read().await?;
        if key.is_some() {
            self.lookups.lock().put(name.clone(), Arc::new(Lookup { began, key: key.clone().into() }));
        }
        Ok(key)
    }

    fn current_lookup(&self, name: &KeyName) -> Option<Arc<Lookup>> {
        let mut lookups = self.lookups.lock();
        let lookup = lookups.get_mut(name)?;
        if lookup.began.elapsed() >= MEMORY {
            *lookup = Arc::new(Lookup { began: Instant::now(), key: OnceCell::new() });
        }
        Some(lookup.clone())
    }

    /// Returns once the key is no longer good. An outage ends no call: only the database's word does.
    pub(crate) async fn ended(self: Arc<Self>, name: KeyName) {
        loop {
            tokio::time::sleep(MEMORY).await;
            // A stream whose client stops reading is no longer polled, and would keep its turn at lookups.
            let (keys, name) = (self.clone(), name.clone());
            if let Ok(Ok(None)) = tokio::spawn(async move { keys.find(&name).await }).await {
                return;
            }
        }
    }
}
