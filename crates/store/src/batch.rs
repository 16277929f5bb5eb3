//! Serves many sessions with one statement, since a round trip costs far more than one more row in it.
//!
//! A lone item goes at once. Under load, each batch is whatever gathered while the last one was in flight.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use sqlx::PgConnection;
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    time::timeout,
};

use crate::{Error, Result, database::Database};

/// How long a statement may take before the next batch goes without waiting for it,
const PATIENCE: Duration = Duration::from_millis(25);
/// and how many may then be in flight.
const LANES: usize = 3;
const QUEUE_LENGTH: usize = 1024;
const BATCH_ITEMS: usize = 256;
const BATCH_BYTES: usize = 4 * 1024 * 1024;

/// A statement that takes many items and has an answer for each.
pub(crate) trait Statement: Clone + Send + Sync + 'static {
    type Item: Send + Sync;
    type Answer: Send;

    /// About how much the item adds to a round trip.
    fn bytes(item: &Self::Item) -> usize;

    /// The answers are in the order of the items.
    fn run(
        &self,
        db: &mut PgConnection,
        items: &[Self::Item],
    ) -> impl Future<Output = Result<Vec<Self::Answer>>> + Send;
}

type Waiter<S> = oneshot::Sender<Result<<S as Statement>::Answer>>;
type Queue<S> = mpsc::Receiver<(<S as Statement>::Item, Waiter<S>)>;

/// Its lanes end when it is dropped.
pub(crate) struct Batcher<S: Statement>(mpsc::Sender<(S::Item, Waiter<S>)>);

impl<S: Statement> Batcher<S> {
    pub fn start(database: &Database, statement: S) -> Self {
        let (sender, queue) = mpsc::channel(QUEUE_LENGTH);
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..LANES {
            tokio::spawn(run_lane(database.clone(), statement.clone(), queue.clone()));
        }
        Self(sender)
    }

    pub async fn submit(&self, item: S::Item) -> Result<S::Answer> {
        let (waiter, answer) = oneshot::channel();
        // If the lanes are gone, so is the waiter.
        let _ = self.0.send((item, waiter)).await;
        answer.await.unwrap_or_else(|_| Err(Error::Unavailable("the store is closed".into())))
    }
}

async fn run_lane<S: Statement>(database: Database, statement: S, queue: Arc<Mutex<Queue<S>>>) {
    let mut turn = queue.lock().await;
    while let Some((items, waiters)) = next_batch::<S>(&mut turn).await {
        let mut answering = pin!(async {
            for (waiter, answer) in waiters.into_iter().zip(answer(&database, &statement, &items).await) {
                // A caller that has gone away needs no answer.
                let _ = waiter.send(answer);
            }
        });
        if timeout(PATIENCE, &mut answering).await.is_err() {
            drop(turn);
            answering.await;
            turn = queue.lock().await;
        }
    }
}

async fn next_batch<S: Statement>(queue: &mut Queue<S>) -> Option<(Vec<S::Item>, Vec<Waiter<S>>)> {
    let (first, waiter) = queue.recv().await?;
    let mut bytes = S::bytes(&first);
    let (mut items, mut waiters) = (vec![first], vec![waiter]);
    while items.len() < BATCH_ITEMS
        && bytes < BATCH_BYTES
        && let Ok((item, waiter)) = queue.try_recv()
    {
        bytes += S::bytes(&item);
        items.push(item);
        waiters.push(waiter);
    }
    Some((items, waiters))
}

async fn answer<S: Statement>(
    database: &Database,
    statement: &S,
    items: &[S::Item],
) -> Vec<Result<S::Answer>> {
    match database.run(async |db| statement.run(db, items).await).await {
        Ok(answers) => answers.into_iter().map(Ok).collect(),
        Err(Error::Unavailable(why)) => items.iter().map(|_| Err(Error::Unavailable(why.clone()))).collect(),
        Err(error) if items.len() == 1 => vec![Err(error)],
        // An item spoiled the statement. Halving finds it, so that it alone gets the error.
        Err(_) => {
            let mut answers = Vec::new();
            for half in items.chunks(items.len().div_ceil(2)) {
                answers.extend(answer_boxed(database, statement, half).await);
            }
            answers
        }
    }
}

fn answer_boxed<'a, S: Statement>(
    database: &'a Database,
    statement: &'a S,
    items: &'a [S::Item],
) -> BoxFuture<'a, Vec<Result<S::Answer>>> {
    Box::pin(answer(database, statement, items))
}
