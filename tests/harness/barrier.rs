//! Holds a chosen write inside Postgres, so that a test decides what happens just before it commits.

use std::sync::atomic::{AtomicU32, Ordering};

use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::{Database, eventually};

static CREATED: AtomicU32 = AtomicU32::new(1);

/// A trigger that waits for a lock which the test holds. The writer keeps its row locks meanwhile.
pub struct Barrier<'a> {
    db: &'a Database,
    key: u32,
    holder: PgConnection,
}

impl Database {
    /// Holds each `write`, such as "UPDATE ON executions", of a row that meets the trigger's `condition`.
    pub async fn barrier(&self, write: &str, condition: &str) -> Barrier<'_> {
        let key = CREATED.fetch_add(1, Ordering::Relaxed);
        let mut holder = PgConnection::connect(&self.direct_url).await.unwrap();
        let lock = format!("SELECT pg_advisory_lock({key})");
        sqlx::raw_sql(AssertSqlSafe(lock)).execute(&mut holder).await.unwrap();
        self.execute(&format!(
            "CREATE FUNCTION barrier_{key}() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$
             BEGIN PERFORM pg_advisory_xact_lock_shared({key}); RETURN NULL; END $$;
             CREATE TRIGGER barrier_{key} AFTER {write} FOR EACH ROW WHEN ({condition})
             EXECUTE FUNCTION barrier_{key}()"
        ))
        .await;
        Barrier { db: self, key, holder }
    }

    /// Waits until this many connections wait for a lock, at a barrier or behind a writer that is held there.
    pub async fn until_blocked(&self, count: i64) {
        let blocked = "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        eventually(&format!("{count} blocked writers"), async || self.count(blocked).await >= count).await;
    }
}

impl Barrier<'_> {
    pub async fn reached(&self) {
        eventually("a write to reach the barrier", async || self.db.count(&self.waiters()).await > 0).await;
    }

    /// Lets the held writes, and all later ones, commit.
    pub async fn release(self) {
        self.holder.close().await.unwrap();
    }

    /// Rolls the held writes back, and lets later ones commit.
    pub async fn roll_back(self) {
        self.db.execute(&format!("SELECT pg_terminate_backend(pid) FROM {}", self.waiters())).await;
        eventually("the held writes to end", async || self.db.count(&self.waiters()).await == 0).await;
        self.release().await;
    }

    fn waiters(&self) -> String {
        format!(
            "pg_locks WHERE locktype = 'advisory' AND objid = {} AND NOT granted
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
            self.key
        )
    }
}
