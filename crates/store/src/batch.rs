//! Serves many sessions with one statement, since a round trip costs far more than one more row in it.
//!
//! A lone item goes at once. Under load, each batch is whatever gathered while the last one was in flight.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use sqlx::PgConnection;
use tokio::{
    sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    task::yield_now,
    time::timeout,
};

use crate::{Error, Result, database::Database, pool::Share};

/// How long a statement may take before the next batch goes without waiting for it,
const PATIENCE: Duration = Duration::from_millis(25);
/// and how many may then be in flight.
const LANES: usize = 3;
const QUEUE_LENGTH: usize = 1024;
/// An item stays in the queue when its caller gives up, so the callers' own limits do not bound this.
const QUEUE_BYTES: usize = 64 * 1024 * 1024;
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
type Entry<S> = (<S as Statement>::Item, Waiter<S>, OwnedSemaphorePermit);
type Queue<S> = mpsc::Receiver<Entry<S>>;

/// Its lanes end when it is dropped.
pub(crate) struct Batcher<S: Statement> {
    sender: mpsc::Sender<Entry<S>>,
    room: Arc<Semaphore>,
}

impl<S: Statement> Batcher<S> {
    pub fn start(database: &Database, statement: S) -> Self {
        let (batcher, queue) = Self::with_queue();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..LANES {
            tokio::spawn(run_lane(database.clone(), statement.clone(), queue.clone()));
        }
        batcher
    }

    fn with_queue() -> (Self, Queue<S>) {
        let (sender, queue) = mpsc::channel(QUEUE_LENGTH);
        (Self { sender, room: Arc::new(Semaphore::new(QUEUE_BYTES)) }, queue)
    }

    pub async fn submit(&self, item: S::Item) -> Result<S::Answer> {
        let (waiter, answer) = oneshot::channel();
        let bytes = S::bytes(&item).min(QUEUE_BYTES) as u32;
        let room = self.room.clone().acquire_many_owned(bytes).await.expect("nothing closes the semaphore");
        // If the lanes are gone, so is the waiter.
        let _ = self.sender.send((item, waiter, room)).await;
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
    let (first, waiter, _) = queue.recv().await?;
    // Tasks that are ready now get into this batch. With none, this waits for nothing.
    yield_now().await;
    let mut bytes = S::bytes(&first);
    let (mut items, mut waiters) = (vec![first], vec![waiter]);
    while items.len() < BATCH_ITEMS
        && bytes < BATCH_BYTES
        && let Ok((item, waiter, _)) = queue.try_recv()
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
    match database.run_in(Share::Whole, async |db| statement.run(db, items).await).await {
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

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    /// Each item is its own size.
    #[derive(Clone)]
    struct Sizes;

    impl Statement for Sizes {
        type Item = usize;
        type Answer = ();

        fn bytes(item: &usize) -> usize {
            *item
        }

        async fn run(&self, _: &mut PgConnection, _: &[usize]) -> Result<Vec<()>> {
            unreachable!("no lane is started")
        }
    }

    #[tokio::test]
    async fn abandoned_items_fill_the_queue_only_up_to_its_bytes() {
        let (batcher, mut queue) = Batcher::<Sizes>::with_queue();
        let abandon = |bytes| assert!(batcher.submit(bytes).now_or_never().is_none());

        (0..10).for_each(|_| abandon(QUEUE_BYTES / 2));
        assert_eq!(queue.len(), 2);

        while !queue.is_empty() {
            next_batch::<Sizes>(&mut queue).await;
        }
        abandon(QUEUE_BYTES * 2);
        assert_eq!(queue.len(), 1, "an item of any size gets into an empty queue");
    }
}
