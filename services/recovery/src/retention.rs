//! Sweeps away what has been kept for long enough, in small batches.

use std::time::Duration;

use rewake_common::telemetry;
use rewake_session::TenantId;
use rewake_store::{FeedCursor, Result};

use crate::Recovery;

impl Recovery {
    /// Takes a batch of each kind that has no tenant, and returns whether more may be left.
    pub(crate) async fn sweep_traces(&self) -> Result<bool> {
        let (store, retention) = (&self.store, &self.config.retention);
        let webhooks: Vec<String> = self.config.webhooks.keys().cloned().collect();
        if !webhooks.is_empty() {
            store.register_webhooks(&webhooks, store.feed_end(FeedCursor::default()).await?).await?;
        }
        let mut had_any = store.expire_deliveries(retention.notices, &webhooks).await?;
        had_any |= store.expire_notices(retention.notices).await?;
        if let Some(age) = retention.deleted_ids {
            had_any |= store.expire_deleted_ids(age).await?;
        }
        Ok(had_any)
    }

    /// Goes through every tenant once.
    pub(crate) async fn sweep_tenants(&self) -> Result<bool> {
        let (store, retention) = (&self.store, &self.config.retention);
        let mut last = None;
        while (retention.removes_sessions() || retention.usage.is_some())
            && let Some(tenant) = store.next_tenant(last.as_ref()).await?
        {
            if let Some(least) = retention.least_idle_limit(tenant.as_str()) {
                self.expire_sessions(&tenant, least).await?;
            }
            if let Some(age) = retention.usage {
                while store.expire_usage(&tenant, age).await? {}
            }
            last = Some(tenant);
        }
        Ok(false)
    }

    async fn expire_sessions(&self, tenant: &TenantId, least: Duration) -> Result<()> {
        let mut next = Some(Default::default());
        while let Some(after) = next {
            let idlers;
            (idlers, next) = self.store.idlers(tenant, least, after).await?;
            let expired = idlers.into_iter().filter_map(|idler| {
                let limit = self.config.retention.idle_limit(tenant.as_str(), &idler.session.state.agent)?;
                (idler.idle >= limit && idler.session.state.is_at_rest()).then_some((idler, limit))
            });
            let expired: Vec<_> = expired.collect();
            if !expired.is_empty() {
                telemetry::sessions_expired(self.store.expire_sessions(tenant, expired).await?);
            }
        }
        Ok(())
    }
}
