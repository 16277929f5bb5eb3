//! The cluster's counts. Each costs as much as it counts, however many sessions are idle.

use rewake_api::v1;
use sqlx::PgConnection;

use crate::{Result, Store, columns::timestamp};

pub struct ClusterStatus {
    pub counts: v1::GetStatusResponse,
    /// By the database's clock. 0 if nothing is due.
    pub oldest_due_seconds: f64,
    /// The same for the sessions that wait for a provider.
    pub oldest_waiting_seconds: f64,
}

impl Store {
    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        let counts = sqlx::query!(
            r#"SELECT (SELECT count(*) FROM runners WHERE expires_at > now()) AS "runners!",
                      running AS "running!", expired AS "expired!", due AS "due!", oldest_due,
                      parked AS "parked!", waiting AS "waiting!", oldest_waiting, date_part('epoch', now()) AS "now!",
                      quarantined + (SELECT count(*) FROM recoveries WHERE quarantine_reason IS NOT NULL)
                          AS "quarantined!"
               FROM (SELECT count(*) FILTER (WHERE quarantine_reason IS NULL AND lease_ends_at >= now()) AS running,
                            count(*) FILTER (WHERE quarantine_reason IS NULL AND lease_ends_at < now()) AS expired,
                            count(quarantine_reason) AS quarantined
                     FROM executions) AS claims,
                    (SELECT count(*) AS due, date_part('epoch', min(falls_due_at)) AS oldest_due
                     FROM wakes WHERE falls_due_at <= now()) AS backlog,
                    (SELECT count(*) AS parked, count(waiting_since) AS waiting,
                            date_part('epoch', min(waiting_since)) AS oldest_waiting
                     FROM sessions WHERE waits_for IS NOT NULL) AS waits"#
        );
        let row = self.database().run_list(async |db: &mut PgConnection| counts.fetch_one(db).await).await?;
        let capped = |count: i64| i32::try_from(count).unwrap_or(i32::MAX);
        let age = |since: Option<f64>| since.map_or(0.0, |since| (row.now - since).max(0.0));
        Ok(ClusterStatus {
            counts: v1::GetStatusResponse {
                runners: capped(row.runners),
                running: capped(row.running),
                expired: capped(row.expired),
                due: capped(row.due),
                oldest_due_time: row.oldest_due.map(timestamp),
                quarantined: capped(row.quarantined),
                parked: capped(row.parked),
                waiting: capped(row.waiting),
                oldest_waiting_time: row.oldest_waiting.map(timestamp),
            },
            oldest_due_seconds: age(row.oldest_due),
            oldest_waiting_seconds: age(row.oldest_waiting),
        })
    }
}
