//! Looks API keys up, and remembers the answer for a moment.

use std::{
    num::NonZeroUsize,
    sync::Arc,
    time::{Duration, Instant},
};

use lru::LruCache;
use parking_lot::Mutex;
use rewake_api::v1::ErrorReason;
use rewake_store::{ApiKey, KeyHash, Store};
use tokio::sync::{OnceCell, Semaphore};
use tonic::Status;

/// How long a revoked key may still work.
const MEMORY: Duration = Duration::from_secs(2);
const REMEMBERED_KEYS: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();
/// A flood of made-up keys must leave most of the pool to real callers.
const LOOKUPS_AT_ONCE: usize = 2;

/// One lookup, which all calls with that key share.
struct Lookup {
    began: Instant,
    key: OnceCell<Option<Arc<ApiKey>>>,
}

pub struct Keys {
    store: Store,
    lookups: Mutex<LruCache<KeyHash, Arc<Lookup>>>,
    turns: Semaphore,
}

/// A key that was good when its call began.
#[derive(Clone)]
pub(crate) struct Credential {
    pub key: Arc<ApiKey>,
    hash: KeyHash,
    keys: Arc<Keys>,
}

fn unknown_key() -> Status {
    ErrorReason::Unauthenticated.because("the API key is unknown or revoked").into()
}

impl Keys {
    pub(crate) fn new(store: Store) -> Self {
        Self {
            store,
            lookups: Mutex::new(LruCache::new(REMEMBERED_KEYS)),
            turns: Semaphore::new(LOOKUPS_AT_ONCE),
        }
    }

    pub(crate) async fn authenticate(self: &Arc<Self>, hash: KeyHash) -> Result<Credential, Status> {
        let key = self.find(hash).await?.ok_or_else(unknown_key)?;
        Ok(Credential { key, hash, keys: self.clone() })
    }

    async fn find(&self, hash: KeyHash) -> rewake_store::Result<Option<Arc<ApiKey>>> {
        let lookup = {
            let mut lookups = self.lookups.lock();
            let recent = lookups.get(&hash).filter(|lookup| lookup.began.elapsed() < MEMORY).cloned();
            recent.unwrap_or_else(|| {
                let lookup = Arc::new(Lookup { began: Instant::now(), key: OnceCell::new() });
                lookups.put(hash, lookup.clone());
                lookup
            })
        };
        let read = || async {
            let _turn = self.turns.acquire().await;
            Ok(self.store.find_key(&hash).await?.map(Arc::new))
        };
        lookup.key.get_or_try_init(read).await.cloned()
    }
}

impl Credential {
    /// An outage ends no call: only the database's word does.
    pub async fn revoked(self) -> Status {
        loop {
            tokio::time::sleep(MEMORY).await;
            // A stream whose client stops reading is no longer polled, and would keep its turn at lookups.
            let (keys, hash) = (self.keys.clone(), self.hash);
            if let Ok(Ok(None)) = tokio::spawn(async move { keys.find(hash).await }).await {
                return unknown_key();
            }
        }
    }
}
