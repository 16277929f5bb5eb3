//! Queues the feed's notices for each webhook, and sends them. Each webhook has a task and a limit of its own.

use std::{iter, sync::Arc};

use rewake_common::telemetry;
use rewake_store::{Attempt, FeedCursor, Result};
use tokio::task::JoinSet;

use crate::{Recovery, endpoint::Endpoint};

const REQUESTS_AT_ONCE: usize = 32;

impl Recovery {
    /// Returns whether more are left.
    pub(crate) async fn queue_deliveries(&self) -> Result<bool> {
        let (end, mut has_more) = (self.store.feed_end(FeedCursor::default()).await?, false);
        for (name, webhook) in &self.config.webhooks {
            has_more |= self.store.queue_deliveries(name, webhook, end).await?;
        }
        Ok(has_more)
    }

    /// If the database fails it, what it has taken falls due again by itself.
    pub(crate) async fn keep_sending(self: Arc<Self>, endpoint: Arc<Endpoint>) {
        let (Endpoint { name, settings, .. }, mut sending) = (&*endpoint, JoinSet::new());
        let mut was_failing = false;
        loop {
            let taken = match REQUESTS_AT_ONCE - sending.len() {
                0 => Ok(Vec::new()),
                room => self.store.take_deliveries(name, settings, room).await,
            };
            for (cursor, notice) in taken.inspect_err(crate::report).unwrap_or_default() {
                let endpoint = endpoint.clone();
                sending.spawn(async move { Attempt { cursor, error: endpoint.send(&notice).await.err() } });
            }
            let first = tokio::select! {
                Some(ended) = sending.join_next() => ended,
                () = tokio::time::sleep(self.settings.interval) => continue,
            };
            let attempts: Vec<_> =
                iter::once(first).chain(iter::from_fn(|| sending.try_join_next())).flatten().collect();
            for Attempt { error, .. } in &attempts {
                telemetry::webhook_tried(name, if error.is_some() { "failed" } else { "delivered" });
                if let Some(error) = error.as_ref().filter(|_| !was_failing) {
                    tracing::warn!(webhook = name, error, "a delivery failed");
                }
                was_failing = error.is_some();
            }
            let _ = self.store.settle_deliveries(name, settings, &attempts).await.inspect_err(crate::report);
        }
    }
}
