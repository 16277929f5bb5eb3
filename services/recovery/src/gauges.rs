//! The cluster's counts, read from the database at each scrape.

use rewake_api::v1::{PoolStatus, WebhookStatus};
use rewake_common::telemetry::{Reading, read_on_scrape};
use rewake_store::{ClusterStatus, Result, Store};

pub fn report(store: Store) {
    read_on_scrape(move || {
        let store = store.clone();
        // An outage is reported once, by the probe.
        async move { read(&store).await.unwrap_or_default() }
    });
}

async fn read(store: &Store) -> Result<Vec<Reading>> {
    let ClusterStatus {
        counts: status,
        oldest_due_seconds,
        oldest_waiting_seconds,
        oldest_pool_call_seconds,
        oldest_delivery_seconds,
        oldest_schedule_seconds,
    } = store.cluster_status().await?;
    let count = |name, help, count: i64| Reading { name, help, value: count as f64 };
    let over_pools = |field: fn(&PoolStatus) -> i32| status.pools.iter().map(field).map(i64::from).sum();
    let over_webhooks =
        |field: fn(&WebhookStatus) -> i32| status.webhooks.iter().map(field).map(i64::from).sum();
    Ok(vec![
        count(
            "rewake_waiting_deliveries",
            "Deliveries to webhooks that are being tried",
            over_webhooks(|it| it.waiting),
        ),
        count(
            "rewake_failed_deliveries",
            "Deliveries to webhooks that were given up",
            over_webhooks(|it| it.failed),
        ),
        Reading {
            name: "rewake_oldest_delivery_seconds",
            help: "The longest that a delivery has been tried for",
            value: oldest_delivery_seconds,
        },
        count("rewake_due_schedules", "Schedules that wait to fire", status.due_schedules.into()),
        Reading {
            name: "rewake_oldest_due_schedule_seconds",
            help: "How long the oldest of them has waited",
            value: oldest_schedule_seconds,
        },
        count("rewake_erasures", "Subjects whose erasure is under way", status.erasures.into()),
        count("rewake_due_sessions", "Sessions that wait for a runner", status.due.into()),
        count("rewake_running_sessions", "Sessions under a live lease", status.running.into()),
        count(
            "rewake_parked_sessions",
            "Sessions that wait for someone or something, with no lease",
            status.parked.into(),
        ),
        count("rewake_waiting_sessions", "Parked sessions that wait for a provider", status.waiting.into()),
        count("rewake_quarantined_sessions", "Sessions that wait for an operator", status.quarantined.into()),
        count("rewake_runners", "Runners that are registered", status.runners.into()),
        count(
            "rewake_over_budget_sessions",
            "Parked sessions that wait for a budget",
            status.over_budget.into(),
        ),
        count("rewake_signals", "Signals between sessions that wait to be delivered", status.signals.into()),
        count("rewake_workers", "Workers that are connected", over_pools(|pool| pool.workers)),
        count(
            "rewake_running_pool_calls",
            "Calls that workers have claimed",
            over_pools(|pool| pool.running_calls),
        ),
        count(
            "rewake_waiting_pool_calls",
            "Calls that wait for a worker",
            over_pools(|pool| pool.waiting_calls),
        ),
        Reading {
            name: "rewake_oldest_pool_call_seconds",
            help: "The longest that a call has waited for a worker",
            value: oldest_pool_call_seconds,
        },
        Reading {
            name: "rewake_oldest_due_seconds",
            help: "How long the oldest due session has waited",
            value: oldest_due_seconds,
        },
        Reading {
            name: "rewake_oldest_waiting_seconds",
            help: "The longest that a parked session has waited for its provider",
            value: oldest_waiting_seconds,
        },
    ])
}
