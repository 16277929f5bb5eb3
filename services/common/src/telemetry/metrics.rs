//! Every metric, and its text for Prometheus. No label holds a value that a client chose.

use std::{fmt, sync::LazyLock, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use parking_lot::Mutex;
use prometheus_client::{
    encoding::prometheus_text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::ConstGauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use rewake_api::v1::FiringResult;

/// Stands for every value that may not become a label.
pub(super) const OTHER: &str = "other";
const READING_TIME: Duration = Duration::from_secs(3);

type Labels = Vec<(&'static str, String)>;
type Source = Box<dyn Fn() -> BoxFuture<'static, Vec<Reading>> + Send>;

pub(super) struct Metrics {
    pub rpcs: Family<[(&'static str, &'static str); 2], Counter>,
    pub takeovers: Counter,
    pub dead_runners: Counter,
    pub lapsed_claims: Counter,
    pub feed_notices: Counter,
    pub firings: Family<Labels, Counter>,
    pub webhook_attempts: Family<Labels, Counter>,
    pub expired_sessions: Counter,
    pub model_requests: Family<Labels, Counter>,
    pub model_failures: Family<Labels, Counter>,
    pub first_token: Family<Labels, Histogram>,
    pub tokens: Family<Labels, Counter>,
    pub tool_calls: Family<Labels, Counter>,
}

pub(super) static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    rpcs: Family::default(),
    takeovers: Counter::default(),
    dead_runners: Counter::default(),
    lapsed_claims: Counter::default(),
    feed_notices: Counter::default(),
    firings: Family::default(),
    webhook_attempts: Family::default(),
    expired_sessions: Counter::default(),
    model_requests: Family::default(),
    model_failures: Family::default(),
    first_token: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.0625, 2.0, 12))),
    tokens: Family::default(),
    tool_calls: Family::default(),
});

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let (mut registry, all) = (Registry::with_prefix("rewake"), &*METRICS);
    registry.register("rpcs", "gRPC calls, by the code that they began with", all.rpcs.clone());
    registry.register("takeovers", "Expired leases that this process took over", all.takeovers.clone());
    registry.register("dead_runners", "Runners that this process found dead", all.dead_runners.clone());
    registry.register(
        "lapsed_claims",
        "Claims on calls that this process found lapsed",
        all.lapsed_claims.clone(),
    );
    registry.register("feed_notices", "Notices that were given to readers", all.feed_notices.clone());
    registry.register("schedule_firings", "Firings that this process recorded", all.firings.clone());
    registry.register(
        "webhook_attempts",
        "Tries at a delivery that have ended",
        all.webhook_attempts.clone(),
    );
    registry.register("expired_sessions", "Sessions that retention removed", all.expired_sessions.clone());
    registry.register("model_requests", "Model requests that have ended", all.model_requests.clone());
    registry.register("model_failures", "Model requests that failed", all.model_failures.clone());
    registry.register(
        "time_to_first_token_seconds",
        "From sending a model request to its first output",
        all.first_token.clone(),
    );
    registry.register("tokens", "Tokens that providers reported", all.tokens.clone());
    registry.register("tool_calls", "Calls that were sent to tools and have ended", all.tool_calls.clone());
    registry
});

pub fn found_dead_runner() {
    METRICS.dead_runners.inc();
}

pub fn claim_lapsed() {
    METRICS.lapsed_claims.inc();
}

pub fn notices_given(count: usize) {
    METRICS.feed_notices.inc_by(count as u64);
}

pub(crate) fn schedule_fired(result: FiringResult) {
    let result = result.as_str_name().trim_start_matches("FIRING_RESULT_").to_ascii_lowercase();
    METRICS.firings.get_or_create(&vec![("result", result)]).inc();
}

pub fn webhook_tried(webhook: &str, result: &str) {
    METRICS
        .webhook_attempts
        .get_or_create(&vec![("webhook", webhook.into()), ("result", result.into())])
        .inc();
}

pub fn sessions_expired(count: usize) {
    METRICS.expired_sessions.inc_by(count as u64);
}

static SOURCES: Mutex<Vec<Source>> = Mutex::new(Vec::new());

/// A gauge's value at the time of a scrape.
pub struct Reading {
    pub name: &'static str,
    pub help: &'static str,
    pub value: f64,
}

/// Adds gauges to each scrape. What cannot be read in time is left out, since an old value would mislead.
pub fn read_on_scrape<F>(read: impl Fn() -> F + Send + 'static)
where
    F: Future<Output = Vec<Reading>> + Send + 'static,
{
    SOURCES.lock().push(Box::new(move || read().boxed()));
}

pub(super) async fn scrape() -> Result<String, fmt::Error> {
    // However many scrapes come, they take one database connection.
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let reads: Vec<_> = SOURCES.lock().iter().map(|read| read()).collect();
    let readings = tokio::time::timeout(READING_TIME, async {
        let _turn = TURN.lock().await;
        join_all(reads).await
    });
    let readings = readings.await.unwrap_or_default();

    let (mut text, mut gauges) = (String::new(), Registry::default());
    prometheus_text::encode(&mut text, &REGISTRY)?;
    for Reading { name, help, value } in readings.into_iter().flatten() {
        gauges.register(name, help, ConstGauge::new(value));
    }
    prometheus_text::encode(&mut text, &gauges)?;
    Ok(text)
}
