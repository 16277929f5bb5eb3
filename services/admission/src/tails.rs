//! The sessions that have readers here, and the poll that finds what no runner reported.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use rewake_api::v1::WatchChange;
use rewake_session::{Seq, SessionKey};
use rewake_store::{Position, Result, Snapshot, Store};
use tokio::sync::broadcast;

use crate::tail::Tail;

/// Changes of interest that a link to a runner may lag by. Past that it starts afresh.
const INTEREST_BACKLOG: usize = 16 * 1024;
const POLL_BATCH: usize = 2000;
/// A runner's own report brings the deltas too, so it gets this long to arrive before the poll's does.
const POLL_HANDICAP: Duration = Duration::from_millis(100);

pub struct Tails {
    pub store: Store,
    open: Mutex<HashMap<SessionKey, Weak<Tail>>>,
    /// Sent under the lock of `open`, so that changes arrive in their order.
    interest: broadcast::Sender<WatchChange>,
}

fn change(key: &SessionKey, watch: bool) -> WatchChange {
    WatchChange { session: Some(key.into()), watch }
}

impl Tails {
    pub fn new(store: Store) -> Self {
        Self { store, open: Mutex::default(), interest: broadcast::Sender::new(INTEREST_BACKLOG) }
    }

    /// Opens the session's tail and then loads the session, so that the tail misses nothing after that.
    /// `cursor` is where the caller will read from, if not from the end.
    pub async fn follow(
        self: &Arc<Self>,
        key: &SessionKey,
        cursor: Option<Seq>,
    ) -> Result<(Arc<Tail>, Snapshot)> {
        let tail = self.open(key);
        let (session, events) = match cursor {
            Some(cursor) => self.store.load_with_tail(key, cursor).await?,
            None => (self.store.load(key).await?, Vec::new()),
        };
        tail.publish(session.state.seq, events, &[]);
        Ok((tail, session))
    }

    pub fn open(self: &Arc<Self>, key: &SessionKey) -> Arc<Tail> {
        let mut open = self.open.lock();
        if let Some(tail) = open.get(key).and_then(Weak::upgrade) {
            return tail;
        }
        // Sending fails only while there is no link, and a new link starts from the whole set.
        let _ = self.interest.send(change(key, true));
        let tail = Arc::new(Tail::new(key.clone(), self.clone()));
        open.insert(key.clone(), Arc::downgrade(&tail));
        tail
    }

    pub fn get(&self, key: &SessionKey) -> Option<Arc<Tail>> {
        self.open.lock().get(key)?.upgrade()
    }

    /// Called when a tail is dropped. Another may have taken its place already.
    pub fn forget(&self, key: &SessionKey) {
        let mut open = self.open.lock();
        if open.get(key).is_some_and(|tail| tail.strong_count() == 0) {
            open.remove(key);
            let _ = self.interest.send(change(key, false));
        }
    }

    /// The sessions to watch now, and each change after that.
    pub fn interest(&self) -> (Vec<WatchChange>, broadcast::Receiver<WatchChange>) {
        let open = self.open.lock();
        (open.keys().map(|key| change(key, true)).collect(), self.interest.subscribe())
    }

    pub async fn poll(self: Arc<Self>, interval: Duration) {
        loop {
            tokio::time::sleep(interval.saturating_sub(POLL_HANDICAP)).await;
            let keys: Vec<SessionKey> = self.open.lock().keys().cloned().collect();
            let mut positions = Vec::new();
            for batch in keys.chunks(POLL_BATCH) {
                match self.store.positions(batch).await {
                    Ok(found) => positions.extend(batch.iter().zip(found)),
                    Err(error) => tracing::debug!(%error, "cannot poll for events"),
                }
            }
            tokio::time::sleep(POLL_HANDICAP.min(interval)).await;
            for (key, position) in positions {
                match self.get(key).zip(position) {
                    Some((tail, Position::At(seq))) => tail.publish(seq, Vec::new(), &[]),
                    Some((tail, Position::Deleted)) => tail.end(),
                    None => {}
                }
            }
        }
    }
}
