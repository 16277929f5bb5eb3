//! Tells a dead runner from a database that was away.
//!
//! After an outage every lease has expired, though its runner may be alive. So leases are judged only as of
//! a moment at which the database had been in reach for long enough for such a runner to renew.

use std::time::Instant;

use rewake_store::Moment;
use tokio::sync::watch;

use crate::Recovery;

impl Recovery {
    /// Keeps publishing the latest moment as of which an expired lease means a lost runner.
    pub(crate) async fn keep_contact(&self, cutoff: watch::Sender<Option<Moment>>) {
        let renewal = self.settings.renewal_interval();
        let pause = self.settings.interval.min(renewal / 2);
        // One interval for a renewal that hangs on a dead connection to give up, and one for the next.
        let reprieve = 2 * renewal;
        let (mut since, mut last_answer, mut failing) = (Instant::now(), Instant::now(), false);
        loop {
            match self.store.now().await {
                Ok(now) => {
                    if failing || last_answer.elapsed() > pause + renewal {
                        tracing::info!(?reprieve, "the database is back; runners get time to renew");
                        since = Instant::now();
                    }
                    (last_answer, failing) = (Instant::now(), false);
                    cutoff.send_replace((since.elapsed() >= reprieve).then_some(now));
                }
                Err(error) if !failing => {
                    tracing::warn!(%error, "cannot reach the database; trying again");
                    failing = true;
                }
                Err(_) => {}
            }
            tokio::time::sleep(pause).await;
        }
    }
}
