//! Waiting and summarising.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

pub const PATIENCE: Duration = Duration::from_secs(300);

pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !condition().await? {
        ensure!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

pub async fn patiently<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, work).await.with_context(|| format!("gave up waiting for {what}"))?
}

/// The time that `percent` of the samples do not exceed, in milliseconds.
pub fn percentile_ms(samples: &mut [Duration], percent: usize) -> f64 {
    samples.sort_unstable();
    let rank = (samples.len() * percent).div_ceil(100).saturating_sub(1);
    samples.get(rank).map_or(f64::NAN, |sample| sample.as_secs_f64() * 1000.0)
}
