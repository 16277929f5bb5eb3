//! Waiting with a bound, so that a broken rule fails a test instead of hanging it.

use std::{panic::Location, time::Duration};

use tokio::time::{sleep, timeout};

/// Far more than anything needs, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub trait Soon: Future + Sized {
    /// Fails the test, naming the caller's line, if this takes unreasonably long.
    #[track_caller]
    fn soon(self) -> impl Future<Output = Self::Output>;
}

impl<F: Future> Soon for F {
    #[track_caller]
    fn soon(self) -> impl Future<Output = Self::Output> {
        within(format!("the future at {}", Location::caller()), self)
    }
}

pub async fn within<T>(description: impl AsRef<str>, future: impl Future<Output = T>) -> T {
    let outcome = timeout(PATIENCE, future).await;
    outcome.unwrap_or_else(|_| panic!("gave up waiting for {}", description.as_ref()))
}

/// Polls until the condition holds.
pub async fn eventually(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    within(description, async {
        while !condition().await {
            sleep(POLL_INTERVAL).await;
        }
    })
    .await
}
