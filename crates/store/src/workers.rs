//! The register of workers, and the tools that their pools have on offer.

use std::time::Duration;

use prost::Message;
use rewake_api::v1::{self, ErrorReason};
use rewake_session::TenantId;
use sqlx::PgConnection;

use crate::{Result, Store};

const MAX_POOLS: i64 = 256;
/// The different lists of tools that one pool's workers may have at a time.
const MAX_TOOLSETS: i64 = 16;
/// With a tenant's hash, the key of the advisory lock that its registrations take turns on: "pool" in ASCII.
const REGISTERING_LOCK: i32 = 0x706f_6f6c;

/// One Work stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WorkerId(i64);

#[derive(Clone, Debug, Default)]
pub struct WorkerPool {
    pub name: String,
    pub tools: Vec<v1::ClientTool>,
    /// Those that are connected.
    pub workers: i64,
}

impl Store {
    /// Registers a worker for `time`, and forgets its pool's workers that are gone, with the tools that only they had.
    pub async fn add_worker(
        &self,
        tenant: &TenantId,
        worker: &v1::Worker,
        time: Duration,
    ) -> Result<WorkerId> {
        let (tenant, pool, encoded) = (tenant.as_str(), worker.pool.as_str(), worker.encode_to_vec());
        let add = async |db: &mut PgConnection| {
            let mut transaction = self.database().begin(db).await?;
            let lock = sqlx::query("SELECT pg_advisory_xact_lock($1, hashtext($2))")
                .bind(REGISTERING_LOCK)
                .bind(tenant);
            lock.execute(&mut *transaction).await?;
            let add_worker = sqlx::query_scalar!(
                "WITH gone AS (
                     DELETE FROM workers WHERE id IN (
                         SELECT id FROM workers WHERE tenant = $1 AND pool = $2 AND expires_at <= clock_timestamp()
                         FOR UPDATE SKIP LOCKED)
                 ), stored AS (
                     INSERT INTO toolsets (tenant, pool, digest, worker) VALUES ($1, $2, sha256($3), $3)
                     ON CONFLICT DO NOTHING
                 )
                 INSERT INTO workers (tenant, pool, digest, expires_at)
                 VALUES ($1, $2, sha256($3), clock_timestamp() + make_interval(secs => $4)) RETURNING id",
                tenant,
                pool,
                encoded,
                time.as_secs_f64(),
            );
            let id = add_worker.fetch_one(&mut *transaction).await?;
            let forget_tools = sqlx::query!(
                r#"WITH unserved AS (
                       DELETE FROM toolsets AS t WHERE tenant = $1 AND pool = $2
                         AND NOT EXISTS (SELECT FROM workers WHERE tenant = $1 AND pool = $2 AND digest = t.digest)
                   )
                   SELECT (SELECT count(DISTINCT pool) FROM toolsets WHERE tenant = $1) AS "pools!",
                          (SELECT count(DISTINCT digest) FROM workers WHERE tenant = $1 AND pool = $2) AS "toolsets!""#,
                tenant,
                pool,
            );
            let counts = forget_tools.fetch_one(&mut *transaction).await?;
            if counts.pools > MAX_POOLS || counts.toolsets > MAX_TOOLSETS {
                let limits = format!(
                    "a tenant may have {MAX_POOLS} pools, and a pool's workers {MAX_TOOLSETS} different lists of tools"
                );
                return Err(ErrorReason::LimitReached.because(limits).into());
            }
            transaction.commit().await?;
            Ok(WorkerId(id))
        };
        self.database().run(add).await
    }

    /// Makes these registrations end `time` from now. Returns those that have not been forgotten.
    pub async fn expire_workers_in(&self, workers: &[WorkerId], time: Duration) -> Result<Vec<WorkerId>> {
        let ids: Vec<i64> = workers.iter().map(|id| id.0).collect();
        let kept = sqlx::query_scalar!(
            "UPDATE workers SET expires_at = now() + make_interval(secs => $2) WHERE id = ANY ($1) RETURNING id",
            &ids,
            time.as_secs_f64(),
        );
        let kept = self.database().run(async |db| Ok(kept.fetch_all(db).await?)).await?;
        Ok(kept.into_iter().map(WorkerId).collect())
    }

    /// A pool has the tools of all its connected workers, and of two with one name the newer. With no worker, it has
    /// those of the last to leave.
    pub async fn pools(&self, tenant: &TenantId, names: &[String]) -> Result<Vec<WorkerPool>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let rows = sqlx::query!(
            r#"SELECT pool, worker, workers AS "workers!"
               FROM (SELECT *, rank() OVER (PARTITION BY pool ORDER BY last_expiry DESC NULLS LAST) AS place
                     FROM toolsets AS t,
                          LATERAL (SELECT count(*) FILTER (WHERE expires_at > now()) AS workers,
                                          max(expires_at) AS last_expiry
                                   FROM workers WHERE tenant = $1 AND pool = t.pool AND digest = t.digest) AS serving
                     WHERE tenant = $1 AND pool = ANY ($2)) AS toolsets
               WHERE workers > 0 OR place = 1 ORDER BY created_at DESC"#,
            tenant.as_str(),
            names,
        );
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        let describe = |name: &String| {
            let mut pool = WorkerPool { name: name.clone(), ..WorkerPool::default() };
            for row in rows.iter().filter(|row| row.pool == *name) {
                pool.workers += row.workers;
                pool.tools.extend(v1::Worker::decode(&*row.worker)?.tools);
            }
            // In one order whichever workers are up, so that providers' caches of the prompt stay valid.
            pool.tools.sort_by(|one, other| one.name.cmp(&other.name));
            pool.tools.dedup_by(|later, first| later.name == first.name);
            Ok(pool)
        };
        names.iter().map(describe).collect()
    }
}
