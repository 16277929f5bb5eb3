//! Which tenants have changed what pods remember of them: their agents, and whether they have budgets.

use rewake_session::TenantId;
use sqlx::PgConnection;

use crate::{Result, Store, pool::Share};

/// The key of the advisory lock that changes take turns on: "change" in ASCII.
const CHANGING_LOCK: i64 = 0x6368_616e_6765;

/// It comes last in its transaction, since all tenants' changes wait for the end of that.
pub(crate) async fn announce(db: &mut PgConnection, tenant: &TenantId) -> Result<()> {
    sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(CHANGING_LOCK).execute(&mut *db).await?;
    let announce = sqlx::query!(
        "INSERT INTO tenant_changes (tenant, number) SELECT $1, coalesce(max(number), 0) + 1 FROM tenant_changes
         ON CONFLICT (tenant) DO UPDATE SET number = excluded.number, changed_at = clock_timestamp()",
        tenant.as_str(),
    );
    Ok(announce.execute(db).await.map(drop)?)
}

impl Store {
    /// The tenants that have changed since the change `seen`, each with the number of its last.
    pub async fn changes_after(&self, seen: i64) -> Result<Vec<(TenantId, i64)>> {
        let rows = sqlx::query!("SELECT tenant, number FROM tenant_changes WHERE number > $1", seen);
        // Prompts and steps wait for this.
        let rows = self.database().run_in(Share::Whole, async |db| Ok(rows.fetch_all(db).await?)).await?;
        Ok(rows.into_iter().map(|row| (TenantId::new(row.tenant), row.number)).collect())
    }

    /// Whether the tenant has changed within the last `seconds`.
    pub async fn has_just_changed(&self, tenant: &TenantId, seconds: f64) -> Result<bool> {
        let found = sqlx::query_scalar!(
            "SELECT number FROM tenant_changes WHERE tenant = $1 AND changed_at > now() - make_interval(secs => $2)",
            tenant.as_str(),
            seconds,
        );
        self.database().run(async |db| Ok(found.fetch_optional(db).await?.is_some())).await
    }
}
