//! A pool that pings a connection only where it has a reason to doubt it.
//!
//! The driver's own pool pings each connection that is returned. That costs a round trip for every query, and
//! holds the slot without limit when a cancelled call leaves a connection whose server has gone silent.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use sqlx::{ConnectOptions, Connection, PgConnection, postgres::PgConnectOptions};
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, timeout, timeout_at},
};

use crate::{Error, Result, settings::Settings};

const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// A connection that has been idle for longer is pinged before use.
const TRUSTED_IDLE: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(1);

/// How much of a pool an operation may draw on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Share {
    /// For commits, and the loads that they are decided on.
    Whole,
    /// All but a third, which stays free for commits.
    Most,
}

pub(crate) struct Pool {
    pub options: PgConnectOptions,
    time_limit: Duration,
    slots: Semaphore,
    unreserved_slots: Semaphore,
    idle: Mutex<Vec<Pooled>>,
    returned: Notify,
    /// Set from a failure to connect until a success.
    refusal: Mutex<Option<Refusal>>,
    /// While connecting fails, operations take turns at the connections that come back.
    line: tokio::sync::Mutex<()>,
    /// Lends a connection for one operation while this pool can make none.
    pub lender: Option<Arc<Pool>>,
}

struct Pooled {
    connection: Box<PgConnection>,
    settings: Settings,
    trusted_until: Instant,
}

/// A connection in use. If its caller is cancelled, it goes back to be pinged: making a new one takes longer than most
/// queries, so on a busy server each missed deadline would cause further ones.
struct InUse<'a> {
    pooled: Option<Pooled>,
    owner: &'a Pool,
}

impl Drop for InUse<'_> {
    fn drop(&mut self) {
        // A transaction's locks must not wait for the next use.
        let is_clean = |it: &Pooled| !it.connection.should_flush() && !it.connection.is_in_transaction();
        if let Some(pooled) = self.pooled.take().filter(is_clean) {
            // It is taken last, since its statement may still be running.
            self.owner.idle.lock().insert(0, Pooled { trusted_until: Instant::now(), ..pooled });
            self.owner.returned.notify_one();
        }
    }
}

struct Refusal {
    why: String,
    retry_at: Instant,
}

impl Pool {
    pub fn new(options: PgConnectOptions, size: u32, time_limit: Duration) -> Self {
        let size = size as usize;
        Self {
            options,
            time_limit,
            slots: Semaphore::new(size),
            unreserved_slots: Semaphore::new((size - (size / 3).max(1)).max(1)),
            idle: Mutex::default(),
            returned: Notify::new(),
            refusal: Mutex::default(),
            line: tokio::sync::Mutex::default(),
            lender: None,
        }
    }

    pub async fn run<T>(
        &self,
        share: Share,
        operation: impl AsyncFnOnce(&mut PgConnection) -> Result<T>,
    ) -> Result<T> {
        let acquire = async {
            let closed = |_| sqlx::Error::PoolClosed;
            let unreserved = match share {
                Share::Most => Some(self.unreserved_slots.acquire().await.map_err(closed)?),
                Share::Whole => None,
            };
            let slot = self.slots.acquire().await.map_err(closed)?;
            Ok::<_, Error>(((slot, unreserved), self.take_connection().await?))
        };
        let (_slots, (pooled, owner)) =
            timeout(ACQUIRE_TIMEOUT, acquire).await.map_err(|_| self.exhausted())??;
        let mut in_use = InUse { pooled: None, owner };
        let Pooled { connection, settings, .. } = in_use.pooled.insert(pooled);
        let answer = timeout(self.time_limit, settings.run(connection, operation)).await;
        let is_sound = match &answer {
            // It may only have waited for a lock, and a full server would give no other in its place.
            Ok(Err(Error::Unavailable(_))) => reaches_primary(connection).await,
            // The ping sends the rollback of a transaction that was dropped, which frees its locks.
            Ok(_) => !connection.should_flush() || answers(connection).await,
            Err(_) => false,
        };
        if let Some(pooled) = in_use.pooled.take().filter(|_| is_sound) {
            owner.idle.lock().push(Pooled { trusted_until: Instant::now() + TRUSTED_IDLE, ..pooled });
            owner.returned.notify_one();
        } else {
            // What broke this connection has probably broken the others.
            owner.idle.lock().iter_mut().for_each(|idle| idle.trusted_until = Instant::now());
        }
        answer.unwrap_or_else(|_| Err(Error::Unavailable(format!("no answer in {:?}", self.time_limit))))
    }

    fn exhausted(&self) -> Error {
        Error::Unavailable(match &*self.refusal.lock() {
            Some(refusal) => format!("no connection was free in time, and none can be made: {}", refusal.why),
            None => "no connection could be made or was free in time".into(),
        })
    }

    /// Keeps trying while the server restarts or is full. Also returns the pool that the connection goes back to.
    async fn take_connection(&self) -> Result<(Pooled, &Self)> {
        let mut turn = None;
        loop {
            if turn.is_none() && self.retry_at().is_some() {
                turn = Some(self.line.lock().await);
            }
            if let Some(pooled) = self.take_idle().await {
                return Ok((pooled, self));
            }
            let Some(time) = self.retry_at().filter(|time| Instant::now() < *time) else {
                // Boxed, or every query's future would have room for a TLS handshake.
                match Box::pin(self.connect()).await {
                    Err(Error::Unavailable(why)) => self.note_refusal(why),
                    result => return Ok((result?, self)),
                }
                continue;
            };
            if let Some(lender) = &self.lender
                && let Some(pooled) = lender.take_idle().await
            {
                return Ok((pooled, lender));
            }
            let _ = timeout_at(time, self.lender.as_deref().unwrap_or(self).returned.notified()).await;
        }
    }

    fn retry_at(&self) -> Option<Instant> {
        self.refusal.lock().as_ref().map(|refusal| refusal.retry_at)
    }

    async fn take_idle(&self) -> Option<Pooled> {
        let next_idle = || self.idle.lock().pop();
        while let Some(mut pooled) = next_idle() {
            if Instant::now() < pooled.trusted_until || answers(&mut pooled.connection).await {
                return Some(pooled);
            }
        }
        None
    }

    async fn connect(&self) -> Result<Pooled> {
        let mut connection = Box::new(self.options.connect().await?);
        let settings = Settings::apply(&mut connection).await?;
        *self.refusal.lock() = None;
        Ok(Pooled { connection, settings, trusted_until: Instant::now() })
    }

    fn note_refusal(&self, why: String) {
        let mut refusal = self.refusal.lock();
        if refusal.as_ref().is_none_or(|earlier| earlier.why != why) {
            tracing::warn!(reason = why, "cannot open another connection to Postgres");
        }
        *refusal = Some(Refusal { why, retry_at: Instant::now() + RECONNECT_PAUSE });
    }

    /// Refuses further operations, and ends the idle connections politely.
    pub async fn close(&self) {
        self.slots.close();
        let idle = std::mem::take(&mut *self.idle.lock());
        for Pooled { connection, .. } in idle {
            // The connection is gone either way.
            let _ = connection.close().await;
        }
    }
}

async fn answers(connection: &mut PgConnection) -> bool {
    matches!(timeout(PING_TIMEOUT, connection.ping()).await, Ok(Ok(())))
}

async fn reaches_primary(connection: &mut PgConnection) -> bool {
    let query = sqlx::raw_sql("SELECT 1 WHERE current_setting('transaction_read_only') = 'off'");
    matches!(timeout(PING_TIMEOUT, query.execute(connection)).await, Ok(Ok(done)) if done.rows_affected() == 1)
}
