//! The feed's newest notices, which one poll reads for all of this process's readers.

use std::{
    collections::VecDeque,
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use rewake_common::telemetry::{Reading, read_on_scrape};
use rewake_store::{Audience, FeedCursor, Result, Store, StoredNotice};
use tokio::{sync::watch, time::Instant};

const POLL_INTERVAL: Duration = Duration::from_millis(40);
const KEPT_NOTICES: usize = 8192;
/// No erasure reaches the copies here, so they must not stay. A reader that lags by more goes to the database.
const KEPT_TIME: Duration = Duration::from_secs(1);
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
    /// Each with the time when it was read.
    notices: VecDeque<(Instant, StoredNotice)>,
}

impl Recent {
    pub fn has_begun(&self) -> bool {
        self.start.is_some()
    }

    /// `None` if they do not reach back that far, or the poll has stalled and they may have been erased since.
    pub fn after(&self, cursor: FeedCursor, now: Instant) -> Option<impl Iterator<Item = &StoredNotice>> {
        let first = self.notices.partition_point(|(_, notice)| notice.cursor <= cursor);
        let following = self.notices.range(first..).map(|(_, notice)| notice);
        let is_fresh = self.notices.get(first).is_none_or(|(read, _)| *read + KEPT_TIME >= now);
        (is_fresh && self.start.is_some_and(|start| start <= cursor)).then_some(following)
    }

    fn forget_old(&mut self, now: Instant) {
        let expired = self.notices.partition_point(|(read, _)| *read + KEPT_TIME < now);
        let old = expired.max(self.notices.len().saturating_sub(KEPT_NOTICES));
        self.start = self.notices.drain(..old).next_back().map(|(_, last)| last.cursor).or(self.start);
    }
}

impl Feed {
    pub fn new(store: Store) -> Self {
        Self { store, recent: watch::Sender::default(), generations: AtomicU64::new(0) }
    }

    pub fn follow(&self) -> watch::Receiver<Recent> {
        self.recent.subscribe()
    }

    pub fn report_readers(self: &Arc<Self>) {
        let feed = Arc::downgrade(self);
        read_on_scrape(move || {
            let value = feed.upgrade().map_or(0, |feed| feed.recent.receiver_count()) as f64;
            ready(vec![Reading { name: "rewake_feed_readers", help: "Streams that follow a feed", value }])
        });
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
            let now = Instant::now();
            self.recent.send_modify(|recent| {
                recent.end = cursor;
                recent.notices.extend(notices.into_iter().map(|notice| (now, notice)));
                recent.forget_old(now);
            });
        }
        self.recent.send_if_modified(|recent| {
            recent.forget_old(Instant::now());
            false
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_is_sent_to_the_database_for_notices_that_are_no_longer_fresh() {
        let cursor = |id: u8| FeedCursor::parse(&format!("{id:016x}{:014x}", 0)).unwrap();
        let read = Instant::now();
        let notice = |id| StoredNotice { cursor: cursor(id), notice: Default::default(), labels: Vec::new() };
        let notices = [(read, notice(2)), (read + KEPT_TIME, notice(3))].into();
        let mut recent = Recent { start: Some(cursor(1)), end: cursor(3), generation: 0, notices };
        let count = |recent: &Recent, id| recent.after(cursor(id), read).map(Iterator::count);

        recent.forget_old(read + KEPT_TIME);
        assert_eq!(count(&recent, 1), Some(2));
        assert!(recent.after(cursor(1), read + 2 * KEPT_TIME).is_none());

        recent.forget_old(read + 2 * KEPT_TIME);
        assert_eq!([count(&recent, 1), count(&recent, 2)], [None, Some(1)]);
    }
}
