//! The transcripts of sessions that ran here lately, so that their next turn reads only what is new.

use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;
use rewake_session::{Seq, SessionKey, Transcript};

/// This also bounds how long a deleted session's content can stay in a runner that was not told.
const MAX_AGE: Duration = Duration::from_secs(5 * 60);
const MAX_BYTES: usize = 64 * 1024 * 1024;
/// What an entry is charged beyond its content, which also keeps their number under 4,096.
const ENTRY_BYTES: usize = 16 * 1024;

pub struct WarmTranscripts(Mutex<Cache>);

struct Cache {
    transcripts: LruCache<SessionKey, (Transcript, Instant)>,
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

impl Cache {
    fn take(&mut self, key: &SessionKey) -> Option<Transcript> {
        let (transcript, _) = self.transcripts.pop(key)?;
        self.bytes -= cost(&transcript);
        Some(transcript)
    }

    fn trim(&mut self) {
        while let Some((key, (_, since))) = self.transcripts.peek_lru()
            && (self.bytes > MAX_BYTES || since.elapsed() > MAX_AGE)
        {
            self.take(&key.clone());
        }
    }
}

impl WarmTranscripts {
    pub fn take(&self, key: &SessionKey) -> Option<Transcript> {
        self.0.lock().take(key)
    }

    pub fn put(&self, key: SessionKey, transcript: Transcript) {
        let mut cache = self.0.lock();
        cache.take(&key);
        cache.bytes += cost(&transcript);
        cache.transcripts.put(key, (transcript, Instant::now()));
        cache.trim();
    }

    pub fn drop_old(&self) {
        self.0.lock().trim();
    }

    /// Where the session's last run here ended.
    pub fn position(&self, key: &SessionKey) -> Option<Seq> {
        self.0.lock().transcripts.peek(key).map(|(transcript, _)| transcript.seq())
    }
}
