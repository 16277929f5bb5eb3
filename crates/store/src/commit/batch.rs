//! Sends the commits of many sessions in one statement. A lone commit goes at once; under load, each batch
//! is whatever gathered while the last one was in flight.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Mutex, mpsc, oneshot};

use super::{Rows, write};
use crate::{Error, Fence, database::Database};

/// Statements in flight: one can be prepared while the other waits for the disk.
const LANES: usize = 2;
const QUEUE_LENGTH: usize = 1024;
const BATCH_COMMITS: usize = 256;
const BATCH_BYTES: usize = 4 * 1024 * 1024;

/// What became of a commit.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fate {
    /// With the session's fence, if it has one.
    Written(Option<Fence>),
    NotWritten,
    Unknown,
}

type Submission = (Arc<Rows>, oneshot::Sender<Fate>);

/// The lanes end when this is dropped.
pub(crate) struct Batcher(mpsc::Sender<Submission>);

impl Batcher {
    pub fn start(database: Database, lease: Duration) -> Self {
        let (sender, receiver) = mpsc::channel(QUEUE_LENGTH);
        let queue = Arc::new(Mutex::new(receiver));
        for _ in 0..LANES {
            tokio::spawn(run_lane(database.clone(), queue.clone(), lease));
        }
        Self(sender)
    }

    pub(super) async fn submit(&self, rows: Arc<Rows>) -> Fate {
        let (reply, fate) = oneshot::channel();
        if self.0.send((rows, reply)).await.is_err() {
            return Fate::NotWritten;
        }
        fate.await.unwrap_or(Fate::Unknown)
    }
}

async fn run_lane(database: Database, queue: Arc<Mutex<mpsc::Receiver<Submission>>>, lease: Duration) {
    while let Some(batch) = next_batch(&queue).await {
        let rows: Vec<&Rows> = batch.iter().map(|(rows, _)| &**rows).collect();
        let fates = match database.run(async |db| write(db, &rows, lease).await).await {
            Ok(fates) => fates,
            Err(Error::Unavailable(_)) => vec![Fate::Unknown; batch.len()],
            // One commit spoiled the statement. Each writer now tries alone, and the culprit gets its error.
            Err(_) => vec![Fate::NotWritten; batch.len()],
        };
        for ((_, reply), fate) in batch.into_iter().zip(fates) {
            // A writer that has gone away needs no answer.
            let _ = reply.send(fate);
        }
    }
}

async fn next_batch(queue: &Mutex<mpsc::Receiver<Submission>>) -> Option<Vec<Submission>> {
    let mut queue = queue.lock().await;
    let first = queue.recv().await?;
    let mut bytes = first.0.bytes();
    let mut batch = vec![first];
    while batch.len() < BATCH_COMMITS
        && bytes < BATCH_BYTES
        && let Ok(next) = queue.try_recv()
    {
        bytes += next.0.bytes();
        batch.push(next);
    }
    Some(batch)
}
