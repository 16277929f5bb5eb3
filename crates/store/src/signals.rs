//! Signals that wait to be delivered: all of them in a table, and this process's own in a queue as well.

use std::{fmt, time::Duration};

use rewake_session::{CallId, SessionId, Signal, TenantId};
use sqlx::PgConnection;
use tokio::sync::{Mutex, mpsc};

use crate::{
    Backoff, Result, Store,
    wakes::{FIRST_BACKOFF, MAX_BACKOFF},
};

const QUEUE_LENGTH: usize = 16 * 1024;

#[derive(Clone, Debug)]
pub struct StoredSignal {
    pub(crate) id: i64,
    pub tenant: TenantId,
    pub signal: Signal,
    /// It has waited in the table, and does not come straight from its writer.
    pub has_waited: bool,
}

impl StoredSignal {
    pub(crate) fn new(tenant: &TenantId, signal: Signal) -> Self {
        Self { id: rand::random(), tenant: tenant.clone(), signal, has_waited: false }
    }

    /// Its kind, target, caller and call.
    pub(crate) fn columns(&self) -> (&'static str, String, Option<String>, Option<String>) {
        match &self.signal {
            Signal::Task { caller, child, call } => {
                ("task", child.to_string(), Some(caller.to_string()), Some(call.to_string()))
            }
            Signal::Erase(id) => ("erase", id.to_string(), None, None),
            Signal::Recheck(id) => ("recheck", id.to_string(), None, None),
            Signal::Forget(id) => ("forget", id.to_string(), None, None),
            Signal::EraseSubject(subject) => ("erase_subject", subject.clone(), None, None),
        }
    }

    /// For one that no commit causes. Returns false if it is an erasure that has been ordered already.
    pub(crate) async fn insert(&self, db: &mut PgConnection) -> Result<bool> {
        let (kind, target_id, ..) = self.columns();
        let insert = sqlx::query!(
            "INSERT INTO signals (id, tenant, kind, target_id, retry_at) VALUES ($1, $2, $3, $4, now() + interval '1 second')
             ON CONFLICT DO NOTHING",
            self.id,
            self.tenant.as_str(),
            kind,
            target_id,
        );
        Ok(insert.execute(db).await?.rows_affected() == 1)
    }
}

/// For logs, where a subject that is being erased has no place.
impl fmt::Display for StoredSignal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.signal {
            Signal::EraseSubject(_) => formatter.write_str("EraseSubject"),
            signal => write!(formatter, "{signal:?}"),
        }
    }
}

pub(crate) struct Outbox {
    sender: mpsc::Sender<StoredSignal>,
    receiver: Mutex<mpsc::Receiver<StoredSignal>>,
}

impl Outbox {
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::channel(QUEUE_LENGTH);
        Self { sender, receiver: Mutex::new(receiver) }
    }

    /// One that finds the queue full is left to Recovery.
    pub fn post(&self, signal: &StoredSignal) {
        let _ = self.sender.try_send(signal.clone());
    }
}

impl Store {
    /// Waits for a signal that this process has committed.
    pub async fn next_own_signal(&self) -> Option<StoredSignal> {
        self.0.outbox.receiver.lock().await.recv().await
    }

    /// Has this process deliver it in the background.
    pub fn post_signal(&self, signal: &StoredSignal) {
        self.0.outbox.post(signal);
    }

    /// Takes signals to deliver, longest due first. Each is due again later, until it is ended.
    pub async fn take_signals(&self, backoff: Backoff, limit: usize) -> Result<Vec<StoredSignal>> {
        let horizon = if backoff == Backoff::Skip { MAX_BACKOFF } else { Duration::ZERO };
        let rows = sqlx::query!(
            "UPDATE signals
             SET attempts = attempts + 1,
                 retry_at = now() + make_interval(secs => least($3 * 2.0::float8 ^ least(attempts, 30), $4))
             WHERE ctid = ANY (ARRAY (SELECT ctid FROM signals WHERE retry_at <= now() + make_interval(secs => $1)
                                      ORDER BY retry_at LIMIT $2 FOR UPDATE SKIP LOCKED))
             RETURNING id, tenant, kind, target_id, caller_id, call_id",
            horizon.as_secs_f64(),
            limit as i64,
            FIRST_BACKOFF.as_secs_f64(),
            MAX_BACKOFF.as_secs_f64(),
        );
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        let known = rows.into_iter().filter_map(|row| {
            let target = SessionId::new(row.target_id);
            let signal = match row.kind.as_str() {
                "task" => Signal::Task {
                    caller: SessionId::new(row.caller_id?),
                    child: target,
                    call: CallId::new(row.call_id?),
                },
                "erase" => Signal::Erase(target),
                "recheck" => Signal::Recheck(target),
                "forget" => Signal::Forget(target),
                "erase_subject" => Signal::EraseSubject(target.to_string()),
                // A newer release's.
                _ => return None,
            };
            Some(StoredSignal { id: row.id, tenant: TenantId::new(row.tenant), signal, has_waited: true })
        });
        Ok(known.collect())
    }

    /// For a signal whose delivery has done one batch of its work: has this process deliver it again, and Recovery only if
    /// that stalls.
    pub async fn continue_signal(&self, signal: &StoredSignal) -> Result<()> {
        // Under a new id, so that only one of two who have it goes on.
        let next = StoredSignal::new(&signal.tenant, signal.signal.clone());
        let defer = sqlx::query!(
            "UPDATE signals SET id = $2, attempts = 0, retry_at = now() + interval '1 second' WHERE id = $1",
            signal.id,
            next.id,
        );
        if self.database().run(async |db| Ok(defer.execute(db).await?.rows_affected() == 1)).await? {
            self.post_signal(&next);
        }
        Ok(())
    }

    pub async fn end_signal(&self, signal: &StoredSignal) -> Result<()> {
        let delete = sqlx::query!("DELETE FROM signals WHERE id = $1", signal.id);
        self.database().run(async |db| Ok(delete.execute(db).await.map(drop)?)).await
    }
}
