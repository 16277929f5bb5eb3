//! The feed's newest notices, which one poll reads for all of this process's readers.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use rewake_store::{Audience, FeedCursor, Result, Store, StoredNotice};
use tokio::sync::watch;

const POLL_INTERVAL: Duration = Duration::from_millis(40);
const KEPT_NOTICES: usize = 8192;
const READ_BATCH: usize = 1000;

pub struct Feed {
    store: Store,
    recent: watch::Sender<Recent>,
    generations: AtomicU64,
}

/// All notices of all tenants after `start`, through `end`. Each reader has its own cursor into them.
#[derive(Default)]
pub struct Recent {
    /// `None` until the poll has begun.
    start: Option<FeedCursor>,
    pub end: FeedCursor,
    /// Changes whenever the poll begins afresh. The database may have gone back, so each cursor must be checked there.
    pub generation: u64,
    notices: VecDeque<StoredNotice>,
}

impl Recent {
    pub fn has_begun(&self) -> bool {
        self.start.is_some()
    }

    /// `None` if they do not reach back that far.
    pub fn after(&self, cursor: FeedCursor) -> Option<impl Iterator<Item = &StoredNotice>> {
        let first = self.notices.partition_point(|notice| notice.cursor <= cursor);
        self.start.filter(|start| *start <= cursor).map(|_| self.notices.range(first..))
    }
}

impl Feed {
    pub fn new(store: Store) -> Self {
        Self { store, recent: watch::Sender::default(), generations: AtomicU64::new(0) }
    }

    pub fn follow(&self) -> watch::Receiver<Recent> {
        self.recent.subscribe()
    }

    /// It asks the database only while someone follows.
    pub async fn poll(self: Arc<Self>) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if self.recent.receiver_count() == 0 {
                self.recent.send_replace(Recent::default());
            } else if let Err(error) = self.read_on().await {
                tracing::debug!(%error, "cannot read the feed");
                self.recent.send_replace(Recent::default());
            }
        }
    }

    async fn read_on(&self) -> Result<()> {
        let (has_begun, mut cursor) = {
            let recent = self.recent.borrow();
            (recent.start.is_some(), recent.end)
        };
        let end = self.store.feed_end(cursor).await?;
        if !has_begun || end < cursor {
            self.recent.send_replace(Recent {
                start: Some(end),
                end,
                generation: self.generations.fetch_add(1, Relaxed),
                notices: VecDeque::new(),
            });
            return Ok(());
        }
        while cursor < end {
            let notices = self.store.notices(Audience::Everyone, Some(cursor), end, READ_BATCH).await?;
            cursor = notices.get(READ_BATCH - 1).map_or(end, |last| last.cursor);
            self.recent.send_modify(|recent| {
                recent.end = cursor;
                recent.notices.extend(notices);
                let surplus = recent.notices.len().saturating_sub(KEPT_NOTICES);
                recent.start =
                    recent.notices.drain(..surplus).next_back().map(|last| last.cursor).or(recent.start);
            });
        }
        Ok(())
    }
}
