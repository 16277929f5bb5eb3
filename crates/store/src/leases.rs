//! Renewing leases and taking over those that have expired, both by the database's clock.

use std::time::Duration;

use rewake_session::{ExecutionId, Format, Phase, RunnerId, SessionKey};

use crate::{
    Fence, Result, Store, Suspect,
    database::{Database, now_on_primary},
};

/// A reading of the database's clock.
#[derive(Clone, Copy, Debug)]
pub struct Moment(pub(crate) f64);

/// The news of a lease that still stands.
#[derive(Clone, Copy, Debug)]
pub struct Renewal {
    pub fence: Fence,
    /// False if its row was locked. It must be tried again.
    pub renewed: bool,
    pub cancelled: bool,
}

/// An expired claim that this process has taken over.
#[derive(Clone, Debug)]
pub struct ExpiredClaim {
    pub key: SessionKey,
    pub execution: ExecutionId,
    pub fence: Fence,
    /// As stored, so it may be no phase at all.
    pub phase: String,
    /// Whether an assistant message was written after the last one that the claim's owner began.
    pub superseded: bool,
    pub row: Suspect,
}

/// A runner's own connection for its leases and its registration.
pub struct LeaseKeeper {
    pub(crate) database: Database,
    pub(crate) lease: Duration,
}

fn column(fences: &[Fence]) -> Vec<i64> {
    fences.iter().map(|fence| fence.0).collect()
}

impl LeaseKeeper {
    /// Extends each lease whose fence stands, even one that has expired. A fence that is missing from the
    /// result is lost for good.
    pub async fn renew(&self, fences: &[Fence]) -> Result<Vec<Renewal>> {
        crash_point!(Before, "Renew");
        let renewals = self.expire_in(fences, self.lease).await?;
        crash_point!(After, "Renew" if !renewals.is_empty());
        Ok(renewals)
    }

    /// Lets these leases expire now, so that recovery need not wait for them.
    pub async fn abandon(&self, fences: &[Fence]) -> Result<()> {
        self.expire_in(fences, Duration::ZERO).await.map(drop)
    }

    async fn expire_in(&self, fences: &[Fence], lease: Duration) -> Result<Vec<Renewal>> {
        let rows = sqlx::query!(
            r#"WITH renewed AS (
                   UPDATE executions SET lease_ends_at = now() + make_interval(secs => $2)
                   WHERE fence = ANY (ARRAY (
                       SELECT fence FROM executions WHERE fence = ANY ($1) FOR NO KEY UPDATE SKIP LOCKED))
                   RETURNING fence, phase
               )
               SELECT fence AS "fence!", bool_or(renewed) AS "renewed!", bool_or(phase = $3) AS "cancelled!"
               FROM (SELECT fence, phase, true FROM renewed
                     UNION ALL
                     SELECT fence, phase, false FROM executions WHERE fence = ANY ($1)
               ) AS standing(fence, phase, renewed)
               GROUP BY fence"#,
            &column(fences),
            lease.as_secs_f64(),
            Phase::Cancelled.name(),
        );
        let rows = self.database.run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        let renewals = rows.into_iter().map(|row| Renewal {
            fence: Fence(row.fence),
            renewed: row.renewed,
            cancelled: row.cancelled,
        });
        Ok(renewals.collect())
    }
}

impl Store {
    pub fn lease_keeper(&self) -> LeaseKeeper {
        let lease = self.0.lease;
        LeaseKeeper { database: self.database().dedicated(lease / 2), lease }
    }

    /// Fails while the server is read-only, since no lease can be renewed then.
    pub async fn now(&self) -> Result<Moment> {
        self.database().run(now_on_primary).await.map(Moment)
    }

    /// Gives a session that no runner can read an expired claim, which recovery then quarantines.
    pub async fn report_unreadable(
        &self,
        key: &SessionKey,
        execution: &ExecutionId,
        runner: &RunnerId,
    ) -> Result<()> {
        let insert = sqlx::query!(
            "INSERT INTO executions (tenant, session_id, id, owner, lease_ends_at, phase, last_seq)
             SELECT tenant, id, $3, $4, now(), $5, seq FROM sessions
             WHERE tenant = $1 AND id = $2 AND status IN ('due', 'parked') FOR NO KEY UPDATE SKIP LOCKED
             ON CONFLICT DO NOTHING",
            key.tenant.as_str(),
            key.id.as_str(),
            execution.as_str(),
            runner.as_str(),
            Phase::Ready.name(),
        );
        self.database().run(async |db| Ok(insert.execute(db).await.map(drop)?)).await
    }

    /// Becomes the owner, for one lease, of the oldest claims whose runner is dead, or that had expired by
    /// `cutoff` if there is one.
    pub async fn take_expired(
        &self,
        owner: &RunnerId,
        cutoff: Option<Moment>,
        limit: usize,
    ) -> Result<Vec<ExpiredClaim>> {
        let rows = sqlx::query!(
            r#"WITH dead AS (SELECT id FROM runners WHERE dead), taken AS (
                   UPDATE executions
                   SET owner = $1, fence = nextval('fences'), lease_ends_at = now() + make_interval(secs => $2)
                   WHERE fence = ANY (ARRAY (
                       SELECT e.fence
                       FROM (SELECT fence, tenant, session_id FROM executions
                             WHERE (lease_ends_at < to_timestamp($3) OR owner = ANY (ARRAY (TABLE dead)))
                               AND quarantine_reason IS NULL
                             ORDER BY created_at, id OFFSET 0) AS oldest,
                            LATERAL (SELECT oldest.fence FROM sessions
                                     WHERE tenant = oldest.tenant AND id = oldest.session_id AND format <= $5
                                     FOR NO KEY UPDATE SKIP LOCKED) AS s,
                            -- Locking the row reads it again, so a renewal since the scan is seen.
                            LATERAL (SELECT fence FROM executions
                                     WHERE fence = s.fence AND quarantine_reason IS NULL
                                       AND (lease_ends_at < to_timestamp($3) OR owner = ANY (ARRAY (TABLE dead)))
                                     FOR UPDATE SKIP LOCKED) AS e
                       LIMIT $4))
                   RETURNING *, xmin::text AS version
               )
               SELECT tenant, session_id, id, fence, phase, version AS "version!",
                      EXISTS (SELECT FROM messages m
                              WHERE m.tenant = taken.tenant AND m.session_id = taken.session_id
                                AND m.seq > taken.last_seq AND m.role = 'assistant' OFFSET 0) AS "superseded!"
               FROM taken ORDER BY created_at, id"#,
            owner.as_str(),
            self.0.lease.as_secs_f64(),
            cutoff.map(|moment| moment.0),
            limit as i64,
            Format::CURRENT.0,
        );
        crash_point!(Before, "TakeExpired");
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        crash_point!(After, "TakeExpired" if !rows.is_empty());
        let claims = rows.into_iter().map(|row| ExpiredClaim {
            key: SessionKey::new(row.tenant, row.session_id),
            execution: ExecutionId::new(row.id),
            fence: Fence(row.fence),
            phase: row.phase,
            superseded: row.superseded,
            row: Suspect::Claim { version: row.version },
        });
        Ok(claims.collect())
    }

    /// Deletes a claim that the session's log knows nothing of.
    pub async fn drop_claim(&self, fence: Fence) -> Result<()> {
        let delete = sqlx::query!("DELETE FROM executions WHERE fence = $1", fence.0);
        self.database().run(async |db| Ok(delete.execute(db).await.map(drop)?)).await
    }
}
