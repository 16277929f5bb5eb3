//! What a server was sent, and what became of it.

use std::sync::Arc;

use tokio::sync::watch;

/// Requests in order of arrival. It keeps them all, so it suits runs that end.
#[derive(Debug)]
pub struct Ledger<T>(watch::Sender<Vec<Arc<T>>>);

impl<T> Default for Ledger<T> {
    fn default() -> Self {
        Self(watch::Sender::default())
    }
}

impl<T> Ledger<T> {
    pub fn count(&self) -> usize {
        self.0.borrow().len()
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.0.borrow().clone()
    }

    /// Waits for the request with this index, counted from 0.
    pub async fn nth(&self, index: usize) -> Arc<T> {
        self.until(|entries| entries.get(index).cloned()).await
    }

    /// Waits for the first request that matches.
    pub async fn find(&self, matches: impl Fn(&T) -> bool) -> Arc<T> {
        self.until(|entries| entries.iter().find(|entry| matches(entry)).cloned()).await
    }

    async fn until(&self, pick: impl Fn(&[Arc<T>]) -> Option<Arc<T>>) -> Arc<T> {
        let mut entries = self.0.subscribe();
        loop {
            if let Some(entry) = pick(&entries.borrow_and_update()) {
                return entry;
            }
            // The only error is a dropped sender, and `self` is one.
            let _ = entries.changed().await;
        }
    }

    /// Adds the entry that `build` makes from its index.
    pub(crate) fn record(&self, build: impl FnOnce(usize) -> T) -> Arc<T> {
        let mut index = 0;
        self.0.send_modify(|entries| {
            index = entries.len();
            entries.push(Arc::new(build(index)));
        });
        self.0.borrow()[index].clone()
    }
}

/// Whether the client left before its answer was complete.
#[derive(Clone, Debug, Default)]
pub struct Hangup(watch::Sender<bool>);

impl Hangup {
    pub fn happened(&self) -> bool {
        *self.0.borrow()
    }

    /// Returns once the client has hung up.
    pub async fn wait(&self) {
        let _ = self.0.subscribe().wait_for(|happened| *happened).await;
    }

    /// Runs `answer`. The server drops an answer whose connection closes, and that is the hangup.
    pub(crate) async fn observe<T>(&self, answer: impl Future<Output = T>) -> T {
        struct Guard<'a>(Option<&'a Hangup>);
        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                if let Some(hangup) = self.0 {
                    hangup.0.send_replace(true);
                }
            }
        }

        let mut guard = Guard(Some(self));
        let output = answer.await;
        guard.0.take();
        output
    }
}
