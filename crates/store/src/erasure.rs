//! Erasing all of one subject, a batch at a time.

use rewake_api::v1::ErasureState;
use rewake_session::{SessionKey, Signal, TenantId};

use crate::{Result, Store, StoredSignal};

const SESSION_BATCH: i64 = 16;
const ROW_BATCH: i64 = 1000;

impl Store {
    /// Does nothing while an earlier order is being carried out.
    pub async fn order_erasure(&self, tenant: &TenantId, subject: &str) -> Result<()> {
        let order = StoredSignal::new(tenant, Signal::EraseSubject(subject.into()));
        if self.database().run(async |db| order.insert(db).await).await? {
            self.0.outbox.post(&order);
        }
        Ok(())
    }

    pub async fn erasure_state(&self, tenant: &TenantId, subject: &str) -> Result<ErasureState> {
        let found = sqlx::query!(
            r#"SELECT EXISTS (SELECT FROM signals WHERE kind = 'erase_subject' AND tenant = $1 AND target_id = $2) AS "is_ordered!",
                      EXISTS (SELECT FROM sessions WHERE tenant = $1 AND subject = $2 AND subject <> ''
                              UNION ALL SELECT FROM schedules WHERE tenant = $1 AND subject = $2 AND subject <> ''
                              UNION ALL SELECT FROM usage WHERE tenant = $1 AND subject = $2 AND subject <> ''
                              UNION ALL SELECT FROM notices WHERE tenant = $1 AND subject = $2 AND subject <> ''
                              UNION ALL SELECT FROM deliveries WHERE tenant = $1 AND subject = $2 AND subject <> ''
                              UNION ALL SELECT FROM budgets WHERE tenant = $1 AND scope = 'subject' AND id = $2
                              UNION ALL SELECT FROM subtotals WHERE tenant = $1 AND scope = 'subject' AND id = $2
                              UNION ALL SELECT FROM sessions
                                        WHERE tenant = $1 AND deleted_by ->> 'actor' = $2 AND deleted_by ->> 'actor' <> ''
                      ) AS "has_any!""#,
            tenant.as_str(),
            subject,
        );
        let found = self.database().run(async |db| Ok(found.fetch_one(db).await?)).await?;
        Ok(match (found.is_ordered, found.has_any) {
            (true, _) => ErasureState::UnderWay,
            (false, true) => ErasureState::NotOrdered,
            (false, false) => ErasureState::Done,
        })
    }

    /// Deletes a batch of the subject's schedules, which could make more sessions. Returns a batch of its sessions, and
    /// whether it had schedules.
    pub async fn sessions_to_erase(
        &self,
        tenant: &TenantId,
        subject: &str,
    ) -> Result<(Vec<SessionKey>, bool)> {
        let found = sqlx::query!(
            r#"WITH schedules AS (
                   DELETE FROM schedules WHERE tenant = $1 AND subject = $2 AND name = ANY (ARRAY (
                       SELECT name FROM schedules WHERE tenant = $1 AND subject = $2 AND subject <> '' LIMIT $4))
                   RETURNING 1)
               SELECT EXISTS (TABLE schedules) AS "had_schedules!",
                      ARRAY (SELECT id FROM sessions WHERE tenant = $1 AND subject = $2 AND subject <> '' LIMIT $3) AS "ids!""#,
            tenant.as_str(),
            subject,
            SESSION_BATCH,
            ROW_BATCH,
        );
        let found = self.database().run(async |db| Ok(found.fetch_one(db).await?)).await?;
        Ok((found.ids.iter().map(|id| SessionKey::new(tenant.as_str(), id)).collect(), found.had_schedules))
    }

    /// Removes a batch of what outlives a subject's sessions. Returns whether there was any.
    pub async fn erase_traces(&self, tenant: &TenantId, subject: &str) -> Result<bool> {
        let erase = sqlx::query_scalar!(
            r#"WITH budgets AS (DELETE FROM budgets WHERE tenant = $1 AND scope = 'subject' AND id = $2 RETURNING 1),
                    subtotals AS (DELETE FROM subtotals WHERE tenant = $1 AND scope = 'subject' AND id = $2 RETURNING 1),
                    usage AS (UPDATE usage SET subject = '' WHERE ctid = ANY (ARRAY (
                        SELECT ctid FROM usage WHERE tenant = $1 AND subject = $2 AND subject <> '' LIMIT $3 FOR UPDATE)) RETURNING 1),
                    notices AS (DELETE FROM notices WHERE ctid = ANY (ARRAY (
                        SELECT ctid FROM notices WHERE tenant = $1 AND subject = $2 AND subject <> '' LIMIT $3)) RETURNING 1),
                    deliveries AS (SELECT ctid AS place FROM deliveries WHERE tenant = $1 AND subject = $2 AND subject <> '' LIMIT $3),
                    dropped AS (DELETE FROM deliveries WHERE ctid = ANY (ARRAY (TABLE deliveries))),
                    deleter AS (UPDATE sessions SET deleted_by = deleted_by - 'actor' WHERE ctid = ANY (ARRAY (
                        SELECT ctid FROM sessions WHERE tenant = $1 AND deleted_by ->> 'actor' = $2 AND deleted_by ->> 'actor' <> ''
                        LIMIT $3)) RETURNING 1)
               SELECT EXISTS (TABLE budgets UNION ALL TABLE subtotals UNION ALL TABLE usage UNION ALL TABLE notices
                              UNION ALL SELECT 1 FROM deliveries UNION ALL TABLE deleter) AS "had_any!""#,
            tenant.as_str(),
            subject,
            ROW_BATCH,
        );
        self.database().run(async |db| Ok(erase.fetch_one(db).await?)).await
    }
}
