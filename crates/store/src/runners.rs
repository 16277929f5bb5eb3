//! The register of runners, and the cluster's counts.

use rewake_api::v1;
use rewake_session::RunnerId;

use crate::{LeaseKeeper, Result, Store, sessions::timestamp};

/// How to reach a runner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    pub id: RunnerId,
    pub url: String,
    /// It takes no new work, and still streams what it has.
    pub draining: bool,
}

impl LeaseKeeper {
    /// Registers a runner for one lease, and forgets others whose time is up or whose address it now has.
    pub async fn register(&self, runner: &Registration) -> Result<()> {
        let register = sqlx::query!(
            "WITH forgotten AS (
                 DELETE FROM runners WHERE id IN (
                     SELECT id FROM runners WHERE id <> $1 AND (expires_at < now() OR url = $2)
                     FOR UPDATE SKIP LOCKED)
             )
             INSERT INTO runners (id, url, draining, expires_at)
             VALUES ($1, $2, $3, now() + make_interval(secs => $4))
             ON CONFLICT (id) DO UPDATE SET draining = excluded.draining, expires_at = excluded.expires_at",
            runner.id.as_str(),
            runner.url,
            runner.draining,
            self.lease.as_secs_f64(),
        );
        self.database.run(async |db| Ok(register.execute(db).await.map(drop)?)).await
    }

    pub async fn deregister(&self, id: &RunnerId) -> Result<()> {
        let delete = sqlx::query!("DELETE FROM runners WHERE id = $1", id.as_str());
        self.database.run(async |db| Ok(delete.execute(db).await.map(drop)?)).await
    }
}

impl Store {
    /// The runners whose registration is current.
    pub async fn runners(&self) -> Result<Vec<Registration>> {
        let rows = sqlx::query!("SELECT id, url, draining FROM runners WHERE expires_at > now() ORDER BY id");
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        let runners = rows.into_iter().map(|row| Registration {
            id: RunnerId::new(row.id),
            url: row.url,
            draining: row.draining,
        });
        Ok(runners.collect())
    }

    pub async fn cluster_status(&self) -> Result<v1::GetStatusResponse> {
        let counts = sqlx::query!(
            r#"SELECT (SELECT count(*) FROM runners WHERE expires_at > now()) AS "runners!",
                      running AS "running!", expired AS "expired!", due AS "due!", oldest_due,
                      quarantined + (SELECT count(*) FROM recoveries WHERE quarantine_reason IS NOT NULL)
                          AS "quarantined!"
               FROM (SELECT count(*) FILTER (WHERE quarantine_reason IS NULL AND expires_at >= now()) AS running,
                            count(*) FILTER (WHERE quarantine_reason IS NULL AND expires_at < now()) AS expired,
                            count(quarantine_reason) AS quarantined
                     FROM executions) AS claims,
                    (SELECT count(*) AS due, date_part('epoch', min(due_at)) AS oldest_due
                     FROM wakes WHERE due_at <= now()) AS waiting"#
        );
        let counts = self.database().run(async |db| Ok(counts.fetch_one(db).await?)).await?;
        Ok(v1::GetStatusResponse {
            runners: counts.runners,
            running: counts.running,
            expired: counts.expired,
            due: counts.due,
            oldest_due_time: counts.oldest_due.map(timestamp),
            quarantined: counts.quarantined,
        })
    }
}
