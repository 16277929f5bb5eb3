//! A pool that reuses a connection only if its last operation ran to its end.
//!
//! The driver's own pool pings each connection that is returned. That costs a round trip for every query, and
//! holds the slot without limit when a cancelled call leaves a connection whose server has gone silent.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::{ConnectOptions, Connection, Executor, PgConnection, postgres::PgConnectOptions};
use tokio::{sync::Semaphore, time::timeout};

use crate::{Error, Result};

const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// A connection that has been idle for longer is pinged before use.
const TRUSTED_IDLE: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(1);

/// Every query here has an index to go by. These settings keep its plan the same whatever the statistics
/// said when it was made. They only affect speed. In transaction mode PgBouncer would hand them on to its other
/// clients, so they are left out there. It shows in the name that it gives to this very statement.
const PLANNER_SETTINGS: &str = "SELECT set_config('plan_cache_mode', 'force_generic_plan', false), \
     set_config('enable_seqscan', 'off', false), set_config('jit', 'off', false) \
     WHERE NOT EXISTS (SELECT FROM pg_prepared_statements WHERE name LIKE 'PGBOUNCER%')";

pub(crate) struct Pool {
    pub options: PgConnectOptions,
    time_limit: Duration,
    slots: Semaphore,
    idle: Mutex<Vec<Idle>>,
}

struct Idle {
    connection: Box<PgConnection>,
    trusted_until: Instant,
}

impl Pool {
    pub fn new(options: PgConnectOptions, size: u32, time_limit: Duration) -> Self {
        Self { options, time_limit, slots: Semaphore::new(size as usize), idle: Mutex::default() }
    }

    pub async fn run<T>(&self, operation: impl AsyncFnOnce(&mut PgConnection) -> Result<T>) -> Result<T> {
        let acquire = async {
            let slot = self.slots.acquire().await.map_err(|_| sqlx::Error::PoolClosed)?;
            Ok::<_, Error>((slot, self.take_connection().await?))
        };
        let (_slot, mut connection) =
            timeout(ACQUIRE_TIMEOUT, acquire).await.map_err(|_| sqlx::Error::PoolTimedOut)??;
        let silent = |_| Err(Error::Unavailable(format!("no answer in {:?}", self.time_limit)));
        let result = timeout(self.time_limit, operation(&mut connection)).await.unwrap_or_else(silent);
        if matches!(result, Err(Error::Unavailable(_))) {
            // What broke this connection has probably broken the others.
            self.idle.lock().iter_mut().for_each(|idle| idle.trusted_until = Instant::now());
        } else if !connection.should_flush() || answers(&mut connection).await {
            // The ping sends the rollback of a transaction that was dropped, which frees its locks.
            self.idle.lock().push(Idle { connection, trusted_until: Instant::now() + TRUSTED_IDLE });
        }
        result
    }

    async fn take_connection(&self) -> Result<Box<PgConnection>> {
        let next_idle = || self.idle.lock().pop();
        while let Some(Idle { mut connection, trusted_until }) = next_idle() {
            if Instant::now() < trusted_until || answers(&mut connection).await {
                return Ok(connection);
            }
        }
        // Boxed, or every query's future would have room for a TLS handshake.
        Box::pin(self.connect()).await
    }

    /// Keeps trying while the server restarts.
    async fn connect(&self) -> Result<Box<PgConnection>> {
        loop {
            match self.options.connect().await.map_err(Error::from) {
                Ok(mut connection) => {
                    connection.execute(sqlx::query(PLANNER_SETTINGS)).await?;
                    return Ok(Box::new(connection));
                }
                Err(Error::Unavailable(_)) => tokio::time::sleep(RECONNECT_PAUSE).await,
                Err(error) => return Err(error),
            }
        }
    }

    /// Refuses further operations, and ends the idle connections politely.
    pub async fn close(&self) {
        self.slots.close();
        let idle = std::mem::take(&mut *self.idle.lock());
        for Idle { connection, .. } in idle {
            // The connection is gone either way.
            let _ = connection.close().await;
        }
    }
}

async fn answers(connection: &mut PgConnection) -> bool {
    matches!(timeout(PING_TIMEOUT, connection.ping()).await, Ok(Ok(())))
}
