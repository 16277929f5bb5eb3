//! Handing out due sessions. Each is stamped as it is taken, so no transaction stays open over a call.

use std::time::Duration;

use rewake_session::{Format, SessionKey, TenantId, WakeKind};

use crate::{Result, Store, columns::wake_kind_name};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// How long other runners leave a session to the one that pulled it.
const PULL_RESERVATION: Duration = Duration::from_secs(2);

/// Whether a pass waits for each wake's retry time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backoff {
    Honour,
    Skip,
}

/// How a runner's slots are shared among tenants.
pub struct Shares {
    /// The slots that each tenant has now.
    pub running: Vec<(TenantId, usize)>,
    pub most_per_tenant: usize,
}

impl Store {
    /// Takes wakes to send again: fewest attempts first, then oldest, then by id.
    pub async fn take_wakes(
        &self,
        kind: WakeKind,
        backoff: Backoff,
        limit: usize,
    ) -> Result<Vec<SessionKey>> {
        let horizon = if backoff == Backoff::Skip { MAX_BACKOFF } else { Duration::ZERO };
        let rows = sqlx::query!(
            "WITH taken AS (
                 UPDATE wakes
                 SET attempts = attempts + 1,
                     retry_at = now() + make_interval(secs => least($4 * 2.0::float8 ^ least(attempts, 30), $5))
                 WHERE ctid = ANY (ARRAY (
                     SELECT ctid FROM wakes
                     WHERE kind = $1 AND retry_at <= now() + make_interval(secs => $2) AND falls_due_at <= now()
                       AND format <= $6
                     ORDER BY attempts, falls_due_at, session_id, tenant LIMIT $3 FOR UPDATE SKIP LOCKED))
                 RETURNING *
             )
             SELECT tenant, session_id FROM taken ORDER BY attempts, falls_due_at, session_id, tenant",
            wake_kind_name(kind),
            horizon.as_secs_f64(),
            limit as i64,
            FIRST_BACKOFF.as_secs_f64(),
            MAX_BACKOFF.as_secs_f64(),
            Format::CURRENT.0,
        );
        crash_point!(Before, "TakeWakes");
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        crash_point!(After, "TakeWakes" if !rows.is_empty());
        Ok(rows.into_iter().map(|row| SessionKey::new(row.tenant, row.session_id)).collect())
    }

    /// Reserves due sessions for a runner with free slots. Each slot goes to the tenant that would then have the
    /// fewest, and to that tenant's oldest session.
    pub async fn pull_due(&self, limit: usize, shares: &Shares) -> Result<Vec<SessionKey>> {
        let (tenants, running): (Vec<&str>, Vec<i64>) =
            shares.running.iter().map(|(tenant, slots)| (tenant.as_str(), *slots as i64)).unzip();
        let rows = sqlx::query!(
            "WITH RECURSIVE tenants(tenant) AS (
                 -- One index probe for each tenant, however long its backlog.
                 SELECT min(tenant) FROM wakes
                 UNION ALL
                 SELECT (SELECT min(tenant) FROM wakes WHERE tenant > t.tenant) FROM tenants t WHERE tenant IS NOT NULL
             ), waiting AS (
                 SELECT w.place, slots + row_number() OVER (PARTITION BY t.tenant ORDER BY w.falls_due_at) AS slots
                 FROM tenants t,
                      LATERAL (SELECT coalesce(($4::bigint[])[array_position($3::text[], t.tenant)], 0) AS slots) AS held,
                      LATERAL (SELECT ctid AS place, falls_due_at FROM wakes
                               WHERE tenant = t.tenant AND falls_due_at <= now() AND pull_at <= now() AND format <= $6
                               ORDER BY falls_due_at LIMIT greatest(least($1::bigint, $5::bigint - slots), 0)
                               FOR UPDATE SKIP LOCKED) AS w
             )
             UPDATE wakes SET pull_at = now() + make_interval(secs => $2)
             WHERE ctid = ANY (ARRAY (SELECT place FROM waiting ORDER BY slots, random() LIMIT $1))
             RETURNING tenant, session_id",
            limit as i64,
            PULL_RESERVATION.as_secs_f64(),
            tenants as _,
            &running,
            shares.most_per_tenant as i64,
            Format::CURRENT.0,
        );
        crash_point!(Before, "PullDue");
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        crash_point!(After, "PullDue" if !rows.is_empty());
        Ok(rows.into_iter().map(|row| SessionKey::new(row.tenant, row.session_id)).collect())
    }
}
