//! Runners whose connection has ended, and those among them that are known to be dead.

use rewake_session::RunnerId;

use crate::{Result, Store};

/// A runner whose connection for leases has ended while the server ran on.
pub struct Disconnected {
    pub id: RunnerId,
    pub url: String,
    pub token: String,
    backend_pid: i32,
}

impl Store {
    /// Leaves out runners that can have no lease left, and connections that a restart or a failover ended.
    pub async fn disconnected_runners(&self) -> Result<Vec<Disconnected>> {
        let rows = sqlx::query!(
            r#"SELECT id, url, token, backend_pid AS "backend_pid!" FROM runners
               WHERE NOT dead AND backend_pid IS NOT NULL AND expires_at > now() - make_interval(secs => $1)
                 AND server_started_at = pg_postmaster_start_time()
                 AND CASE WHEN backend_pid IN (SELECT pid FROM pg_stat_activity) THEN false
                          -- When one backend crashes, the server ends all and keeps its start time. It resets its
                          -- statistics, though.
                          ELSE registered_at > (SELECT coalesce(stats_reset, '-infinity') FROM pg_stat_bgwriter) END"#,
            self.0.lease.as_secs_f64(),
        );
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        let runners = rows.into_iter().map(|row| Disconnected {
            id: RunnerId::new(row.id),
            url: row.url,
            token: row.token,
            backend_pid: row.backend_pid,
        });
        Ok(runners.collect())
    }

    /// Ends the runner's registration and all its leases, even one whose claim is still being committed. Returns
    /// false if it has connected again, or was declared dead already.
    pub async fn declare_dead(&self, runner: &Disconnected) -> Result<bool> {
        let update = sqlx::query!(
            "UPDATE runners SET dead = true, expires_at = least(expires_at, now())
             WHERE id = $1 AND backend_pid = $2 AND NOT dead",
            runner.id.as_str(),
            runner.backend_pid,
        );
        self.database().run(async |db| Ok(update.execute(db).await?.rows_affected() > 0)).await
    }
}
