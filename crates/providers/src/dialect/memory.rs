//! The dialects that servers have taken lately.

use std::{
    hash::{BuildHasher, RandomState},
    num::NonZeroUsize,
    time::Duration,
};

use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::features::{Dialect, Feature};
use crate::request::Request;

/// Clients choose models' names, so their number has no bound of its own.
const ENTRIES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// A server never says that it would now take a field that is left out, so the guess is tried again.
const LIFETIME: Duration = Duration::from_secs(60 * 60);
/// These may be owed to one client's schemas, and must not change the requests of others.
const OF_SCHEMAS: [Feature; 2] = [Feature::OutputFormat, Feature::PlainSchemas];

pub(crate) struct Memory {
    entries: Mutex<LruCache<u64, (Dialect, Instant)>>,
    hasher: RandomState,
}

impl Memory {
    pub fn new() -> Self {
        Self { entries: Mutex::new(LruCache::new(ENTRIES)), hasher: RandomState::new() }
    }

    pub fn recall(&self, request: &Request<'_>, guess: Dialect) -> Dialect {
        let keys = self.keys(request);
        let mut entries = self.entries.lock();
        let [of_model, of_schemas] = keys.map(|key| {
            entries.get(&key).filter(|(_, since)| since.elapsed() < LIFETIME).map_or(guess, |entry| entry.0)
        });
        let dialect =
            OF_SCHEMAS.iter().fold(of_model, |it, feature| it.with(*feature, of_schemas.has(*feature)));
        // Only one request's length was behind a smaller default cap.
        dialect.with(Feature::RoomyCap, true)
    }

    pub fn keep(&self, request: &Request<'_>, dialect: Dialect) {
        for key in self.keys(request) {
            self.entries.lock().put(key, (dialect, Instant::now()));
        }
    }

    /// One for the model, and one for the model with these tools and this output schema.
    fn keys(&self, request: &Request<'_>) -> [u64; 2] {
        let model =
            self.hasher.hash_one((&request.model.provider, &request.model.model, &request.model.variant));
        let start = self.hasher.hash_one((model, request.output_schema));
        [model, request.tools.iter().fold(start, |hash, tool| self.hasher.hash_one((hash, &tool.name)))]
    }
}
