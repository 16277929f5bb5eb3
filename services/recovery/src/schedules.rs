//! Fires the schedules that are due. It runs beside the passes, so that no crowd of them delays one.

use futures::{StreamExt, stream};
use rewake_common::Wake;
use rewake_store::{Result, StoredSchedule};

use crate::Recovery;

/// It leaves most of the database connections to the passes.
const FIRINGS_AT_ONCE: usize = 3;

impl Recovery {
    /// Returns whether more may be due.
    pub(crate) async fn fire_schedules(&self) -> Result<bool> {
        let due = self.store.take_schedules(self.settings.batch_size).await?;
        let was_full = due.len() == self.settings.batch_size;
        let firings: Vec<_> = due.into_iter().map(|schedule| self.fire(schedule)).collect();
        let wakes: Vec<_> = stream::iter(firings).buffer_unordered(FIRINGS_AT_ONCE).collect().await;
        self.runners.wake(wakes.into_iter().flatten().collect()).await;
        Ok(was_full)
    }

    async fn fire(&self, stored: Result<StoredSchedule>) -> Option<Wake> {
        let stored = stored.inspect_err(|error| tracing::error!(%error, "cannot read a schedule")).ok()?;
        let fired = self.within_lease(self.catalog.fire_due(&stored)).await.inspect_err(|error| {
            let (tenant, schedule) = (stored.tenant.as_str(), stored.schedule.name.as_str());
            tracing::warn!(tenant, schedule, %error, "cannot fire a schedule; it is tried again after a lease");
        });
        let session = fired.ok()??.session?;
        Some(Wake { preferred: session.state.last_runner, ..session.key.into() })
    }
}
