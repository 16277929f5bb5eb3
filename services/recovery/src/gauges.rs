//! The cluster's counts, read from the database at each scrape.

use rewake_common::telemetry::{Reading, read_on_scrape};
use rewake_store::{Result, Store};

pub fn report(store: Store) {
    read_on_scrape(move || {
        let store = store.clone();
        // An outage is reported once, by the probe.
        async move { read(&store).await.unwrap_or_default() }
    });
}

async fn read(store: &Store) -> Result<Vec<Reading>> {
    let (status, waiting) = (store.cluster_status().await?, store.waiting().await?);
    let count = |name, help, count: i64| Reading { name, help, value: count as f64 };
    Ok(vec![
        count("rewake_due_sessions", "Sessions that wait for a runner", status.due.into()),
        count("rewake_running_sessions", "Sessions under a live lease", status.running.into()),
        count("rewake_parked_sessions", "Sessions with an open request", waiting.sessions_with_requests),
        count("rewake_quarantined_sessions", "Sessions that wait for an operator", status.quarantined.into()),
        count("rewake_runners", "Runners that are registered", status.runners.into()),
        Reading {
            name: "rewake_oldest_due_seconds",
            help: "How long the oldest due session has waited",
            value: waiting.oldest_due_seconds,
        },
    ])
}
