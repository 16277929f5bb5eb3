//! The register of runners.

use std::time::Duration;

use rewake_session::{Format, RunnerId};
use sqlx::PgConnection;

use crate::{LeaseKeeper, Result, Store};

/// How to reach a runner.
#[derive(Clone)]
pub struct Registration {
    pub id: RunnerId,
    pub url: String,
    /// It takes no new work, and still streams what it has.
    pub draining: bool,
    /// What callers must show.
    pub token: String,
    pub config_digest: String,
    /// Greater for a configuration that came into service later.
    pub config_generation: i64,
    /// The newest that it reads.
    pub format: Format,
}

/// The key of the advisory lock that starting runners take turns on: "runner" in ASCII.
const ENLISTING_LOCK: i64 = 0x7275_6e6e_6572;

/// Whether the end of a connection will be a witness of its runner's death.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Witness {
    Present,
    Absent,
}

/// Registers a runner for one lease, and ends the registration of another whose address it now has. An ended
/// registration is kept for one more lease, since its runner may have leases for that long.
async fn register(
    db: &mut PgConnection,
    runner: &Registration,
    lease: Duration,
    offered: Witness,
) -> Result<Witness> {
    let register = sqlx::query_scalar!(
        r#"WITH forgotten AS (
               DELETE FROM runners WHERE id IN (
                   SELECT id FROM runners WHERE id <> $1 AND expires_at < now() - make_interval(secs => $6)
                   FOR UPDATE SKIP LOCKED)
           ), replaced AS (
               UPDATE runners SET expires_at = now() WHERE id IN (
                   SELECT id FROM runners WHERE id <> $1 AND url = $2 AND expires_at > now() FOR UPDATE SKIP LOCKED)
           )
           INSERT INTO runners (id, url, draining, config_digest, config_generation, token, format, expires_at,
                                registered_at, server_started_at, backend_pid)
           VALUES ($1, $2, $3, $4, $5, $7, $8, now() + make_interval(secs => $6), now(), pg_postmaster_start_time(),
                   -- PgBouncer opens and closes backends as it likes. It shows in the name of this very statement.
                   (SELECT pg_backend_pid()
                    WHERE $9 AND NOT EXISTS (SELECT FROM pg_prepared_statements WHERE name LIKE 'PGBOUNCER%')))
           ON CONFLICT (id) DO UPDATE
           SET draining = excluded.draining, expires_at = excluded.expires_at, registered_at = excluded.registered_at,
               server_started_at = excluded.server_started_at, backend_pid = excluded.backend_pid, dead = false
           RETURNING backend_pid"#,
        runner.id.as_str(),
        runner.url,
        runner.draining,
        runner.config_digest,
        runner.config_generation,
        lease.as_secs_f64(),
        runner.token,
        runner.format.0,
        offered == Witness::Present,
    );
    Ok(register.fetch_one(db).await?.map_or(Witness::Absent, |_| Witness::Present))
}

impl LeaseKeeper {
    pub async fn register(&self, runner: &Registration) -> Result<Witness> {
        self.database.run(async |db| register(db, runner, self.lease, Witness::Present).await).await
    }

    pub async fn deregister(&self, id: &RunnerId) -> Result<()> {
        let delete = sqlx::query!("DELETE FROM runners WHERE id = $1", id.as_str());
        self.database.run(async |db| Ok(delete.execute(db).await.map(drop)?)).await
    }
}

impl Store {
    /// Registers a new runner. It joins the generation of live runners with its digest, or starts the next.
    pub async fn enlist(&self, id: RunnerId, url: String, config_digest: String) -> Result<Registration> {
        let enlist = async |db: &mut PgConnection| {
            let mut transaction = self.database().begin(db).await?;
            sqlx::query("SELECT pg_advisory_xact_lock($1)")
                .bind(ENLISTING_LOCK)
                .execute(&mut *transaction)
                .await?;
            let generation = sqlx::query_scalar!(
                r#"SELECT coalesce(
                       (SELECT max(config_generation) FROM runners WHERE config_digest = $1 AND expires_at > now()),
                       nextval('config_generations')) AS "generation!""#,
                config_digest,
            );
            let config_generation = generation.fetch_one(&mut *transaction).await?;
            let runner = Registration {
                id,
                url,
                draining: false,
                token: crate::keys::new_secret(),
                config_digest,
                config_generation,
                format: Format::CURRENT,
            };
            // A connection of the pool may be closed while the runner lives.
            register(&mut transaction, &runner, self.0.lease, Witness::Absent).await?;
            transaction.commit().await?;
            Ok(runner)
        };
        self.database().run(enlist).await
    }

    /// The runners whose registration is current.
    pub async fn runners(&self) -> Result<Vec<Registration>> {
        let rows = sqlx::query!(
            "SELECT id, url, draining, token, config_digest, config_generation, format
             FROM runners WHERE expires_at > now() ORDER BY id"
        );
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        let runners = rows.into_iter().map(|row| Registration {
            id: RunnerId::new(row.id),
            url: row.url,
            draining: row.draining,
            token: row.token,
            config_digest: row.config_digest,
            config_generation: row.config_generation,
            format: Format(row.format),
        });
        Ok(runners.collect())
    }
}
