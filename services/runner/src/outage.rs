//! A run outlasts a database outage: its lease is renewed afterwards if nobody has taken it.

use std::time::Duration;

use rewake_store::{Error, Result};

const PAUSE: Duration = Duration::from_millis(200);

/// Pauses if trying again may help, and else returns the error.
pub async fn sit_out(error: Error) -> Result<()> {
    let Error::Unavailable(_) = error else { return Err(error) };
    tokio::time::sleep(PAUSE).await;
    Ok(())
}

/// Reads until the database answers.
pub async fn outlast<T, F: Future<Output = Result<T>>>(read: impl Fn() -> F) -> Result<T> {
    loop {
        match read().await {
            Ok(value) => return Ok(value),
            Err(error) => sit_out(error).await?,
        }
    }
}
