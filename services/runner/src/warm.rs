//! The transcripts of sessions that ran here lately, so that their next turn reads only what is new.

use lru::LruCache;
use parking_lot::Mutex;
use rewake_session::{Seq, SessionKey, Transcript};

const MAX_BYTES: usize = 64 * 1024 * 1024;
/// What an entry is charged beyond its content, which also keeps their number under 4,096.
const ENTRY_BYTES: usize = 16 * 1024;

pub struct WarmTranscripts(Mutex<Cache>);

struct Cache {
    transcripts: LruCache<SessionKey, Transcript>,
    bytes: usize,
}

fn cost(transcript: &Transcript) -> usize {
    transcript.bytes() + ENTRY_BYTES
}

impl Default for WarmTranscripts {
    fn default() -> Self {
        Self(Mutex::new(Cache { transcripts: LruCache::unbounded(), bytes: 0 }))
    }
}

impl WarmTranscripts {
    pub fn take(&self, key: &SessionKey) -> Option<Transcript> {
        let mut cache = self.0.lock();
        cache.transcripts.pop(key).inspect(|transcript| cache.bytes -= cost(transcript))
    }

    pub fn put(&self, key: SessionKey, transcript: Transcript) {
        let mut cache = self.0.lock();
        cache.bytes += cost(&transcript);
        let mut dropped = cache.transcripts.put(key, transcript);
        loop {
            cache.bytes -= dropped.as_ref().map_or(0, cost);
            if cache.bytes <= MAX_BYTES {
                return;
            }
            dropped = cache.transcripts.pop_lru().map(|(_, transcript)| transcript);
        }
    }

    /// Where the session's last run here ended.
    pub fn position(&self, key: &SessionKey) -> Option<Seq> {
        self.0.lock().transcripts.peek(key).map(Transcript::seq)
    }
}
