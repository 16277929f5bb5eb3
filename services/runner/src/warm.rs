//! The sessions that ran here lately, so that their next turn reads only what is new.

use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;
use rewake_session::{Seq, SessionKey, State, Transcript};

/// Retention counts on this: it tells no runner of a session that has been idle for twice as long.
const MAX_AGE: Duration = Duration::from_secs(5 * 60);
const MAX_BYTES: u64 = 64 * 1024 * 1024;
/// What an entry is charged beyond its content, which also keeps their number under 4,096.
const ENTRY_BYTES: usize = 16 * 1024;
const PENDING_INPUT_BYTES: usize = 256;

/// A session as this runner last saw it. The transcript may be behind the state.
#[derive(Default)]
pub struct Memory {
    pub state: State,
    pub transcript: Transcript,
}

pub struct WarmSessions(Mutex<Cache>);

struct Cache {
    sessions: LruCache<SessionKey, (Memory, Instant)>,
    bytes: usize,
    max_bytes: usize,
}

fn cost(Memory { state, transcript }: &Memory) -> usize {
    transcript.bytes() + state.pending.len() * PENDING_INPUT_BYTES + ENTRY_BYTES
}

impl Cache {
    fn take(&mut self, key: &SessionKey) -> Option<Memory> {
        let (memory, _) = self.sessions.pop(key)?;
        self.bytes -= cost(&memory);
        Some(memory)
    }

    fn trim(&mut self) {
        while let Some((key, (_, since))) = self.sessions.peek_lru()
            && (self.bytes > self.max_bytes || since.elapsed() > MAX_AGE)
        {
            self.take(&key.clone());
        }
    }
}

impl WarmSessions {
    /// The part of a runner's memory budget that is set aside for this cache.
    pub fn share_of(budget: u64) -> u64 {
        MAX_BYTES.min(budget / 8)
    }

    pub fn new(max_bytes: u64) -> Self {
        Self(Mutex::new(Cache { sessions: LruCache::unbounded(), bytes: 0, max_bytes: max_bytes as usize }))
    }

    pub fn bytes(&self) -> u64 {
        self.0.lock().bytes as u64
    }

    pub fn take(&self, key: &SessionKey) -> Option<Memory> {
        self.0.lock().take(key)
    }

    pub fn put(&self, key: SessionKey, memory: Memory) {
        let mut cache = self.0.lock();
        cache.take(&key);
        cache.bytes += cost(&memory);
        cache.sessions.put(key, (memory, Instant::now()));
        cache.trim();
    }

    pub fn drop_old(&self) {
        self.0.lock().trim();
    }

    /// Where the session's last run here ended.
    pub fn position(&self, key: &SessionKey) -> Option<Seq> {
        self.0.lock().sessions.peek(key).map(|(memory, _)| memory.state.seq)
    }
}
