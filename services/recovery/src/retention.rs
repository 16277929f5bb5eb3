//! Sweeps away what has been kept for long enough, in small batches.

use std::time::Duration;

use rewake_common::telemetry;
use rewake_session::{State, TenantId};
use rewake_store::{FeedCursor, PageRequest, Result};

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
        for (name, webhook) in &self.config.webhooks {
            had_any |= store.give_up_deliveries(name, webhook).await?;
        }
        if let Some(age) = retention.schedules {
            had_any |= store.expire_schedules(age).await?;
        }
        if let Some(age) = retention.deleted_ids {
            had_any |= store.expire_deleted_ids(age).await?;
        }
        Ok(had_any)
    }

    /// Goes through every tenant once.
    pub(crate) async fn sweep_tenants(&self) -> Result<bool> {
        let (store, retention) = (&self.store, &self.config.retention);
        let mut page = PageRequest { after: None, size: 100 };
        while retention.removes_sessions() || retention.usage.is_some() {
            let tenants = store.list_tenants(&page).await?;
            for tenant in &tenants {
                // What fails for one tenant must not keep the later ones from being swept.
                let _ = self.sweep_tenant(&TenantId::new(tenant)).await.inspect_err(crate::report);
            }
            let Some(last) = tenants.get(page.size - 1) else { break };
            page.after = Some(last.clone());
        }
        Ok(false)
    }

    async fn sweep_tenant(&self, tenant: &TenantId) -> Result<()> {
        if let Some(age) = self.config.retention.usage {
            while self.store.expire_usage(tenant, age).await? {}
        }
        match self.config.retention.least_idle_limit(tenant.as_str()) {
            Some(least) => self.expire_sessions(tenant, least).await,
            None => Ok(()),
        }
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
            let (long, short): (Vec<_>, Vec<_>) =
                expired.partition(|(idler, _)| is_long(&idler.session.state));
            for batch in
                long.into_iter().map(|one| vec![one]).chain([short]).filter(|batch| !batch.is_empty())
            {
                match self.store.expire_sessions(tenant, batch).await {
                    Ok(count) => telemetry::sessions_expired(count),
                    Err(error) => {
                        tracing::warn!(%tenant, %error, "cannot remove some idle sessions; the next sweep tries again")
                    }
                }
            }
        }
        Ok(())
    }
}

/// Such a session gets a transaction of its own, since a batch of them could run out of time.
fn is_long(state: &State) -> bool {
    state.seq.0 > 500 || state.context.weight.total().files > 1024 * 1024
}
