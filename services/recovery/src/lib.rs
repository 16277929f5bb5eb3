//! The Recovery service: takes over expired leases, sends lost wakes again, and sets aside what is broken.
//! Beside that it does the work that nobody calls for: schedules, webhooks and retention.

mod claims;
mod contact;
mod deaths;
mod endpoint;
mod gauges;
mod lapses;
mod pass;
mod records;
mod retention;
mod rpc;
mod schedules;
mod webhooks;

use std::{sync::Arc, time::Duration};

use rewake_api::v1::recovery_server::RecoveryServer;
use rewake_common::{Catalog, Courier, Gate, Runners, ServeError, Server, Setup, new_id};
use rewake_config::{Config, RecoverySettings};
use rewake_session::RunnerId;
use rewake_store::{Backoff, Error, FeedCursor, Moment, Store};
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
};

use crate::endpoint::Endpoint;
pub use crate::endpoint::check_webhook;

struct Recovery {
    /// Who owns the claims that this process takes over.
    id: RunnerId,
    settings: RecoverySettings,
    config: Arc<Config>,
    store: Store,
    catalog: Arc<Catalog>,
    runners: Runners,
    courier: Arc<Courier>,
    /// A runner was found dead, so the next pass is due now.
    death: Notify,
}

/// Runs passes until shutdown. A pass that is cut short leaves claims that expire again.
pub async fn serve(setup: Setup) -> Result<(), ServeError> {
    let Setup { config, store, listener, shutdown } = setup;
    let endpoints = Endpoint::all(&config)?;
    store.migrate().await?;
    if !endpoints.is_empty() {
        // Before it listens, so that a new webhook gets all that happens from then on.
        let names: Vec<String> = config.webhooks.keys().cloned().collect();
        store.register_webhooks(&names, store.feed_end(FeedCursor::default()).await?).await?;
    }
    let recovery = Arc::new(Recovery {
        id: RunnerId::new(new_id("rec_")),
        settings: config.recovery.clone(),
        runners: Runners::new(store.clone(), &config)?,
        courier: Courier::new(&store, &config)?,
        config: config.clone(),
        store: store.clone(),
        catalog: Catalog::start(config.clone(), store.clone()),
        death: Notify::new(),
    });
    let _delivering = recovery.courier.clone().start();
    let _chores = recovery.start_chores(endpoints);
    gauges::report(store.clone());
    let (cutoff, cutoffs) = watch::channel(None);
    let gate = Gate::credentials(&config, &store)?;
    let server = Server {
        listener,
        config,
        store,
        gate,
        origins: Vec::new(),
        pages: None,
        draining: shutdown.clone(),
        closing: shutdown,
    };
    tokio::select! {
        served = server.serve(RecoveryServer::new(rpc::Service(recovery.clone()))) => served,
        () = recovery.keep_contact(cutoff) => Ok(()),
        () = recovery.watch_for_deaths() => Ok(()),
        () = recovery.run_passes(cutoffs) => Ok(()),
    }
}

/// Logs why a round of work failed. An outage is reported once, by the probe.
fn report(error: &Error) {
    if !matches!(error, Error::Unavailable(_)) {
        tracing::error!(%error, "a pass failed");
    }
}

impl Recovery {
    /// They run until the set is dropped.
    fn start_chores(self: &Arc<Self>, endpoints: Vec<Endpoint>) -> JoinSet<()> {
        let (mut chores, interval, sweeps) =
            (JoinSet::new(), self.settings.interval, self.config.retention.sweep_interval());
        chores.spawn(self.clone().repeat(interval, |this| async move { this.fire_schedules().await }));
        chores.spawn(self.clone().repeat(sweeps, |this| async move { this.sweep_traces().await }));
        chores.spawn(self.clone().repeat(sweeps, |this| async move { this.sweep_tenants().await }));
        if !endpoints.is_empty() {
            chores.spawn(self.clone().repeat(interval, |this| async move { this.queue_deliveries().await }));
        }
        for endpoint in endpoints {
            chores.spawn(self.clone().keep_sending(Arc::new(endpoint)));
        }
        chores
    }

    /// `round` returns whether more is due at once.
    async fn repeat<F: Future<Output = Result<bool, Error>>>(
        self: Arc<Self>,
        pause: Duration,
        round: impl Fn(Arc<Self>) -> F,
    ) {
        loop {
            if !round(self.clone()).await.inspect_err(report).unwrap_or(false) {
                tokio::time::sleep(pause).await;
            }
        }
    }

    async fn run_passes(&self, cutoffs: watch::Receiver<Option<Moment>>) {
        let mut more_is_due = false;
        loop {
            if !more_is_due {
                let _ = tokio::time::timeout(self.settings.interval, self.death.notified()).await;
            }
            let cutoff = *cutoffs.borrow();
            more_is_due =
                self.pass(cutoff, Backoff::Honour).await.inspect_err(report).is_ok_and(|pass| pass.was_full);
        }
    }
}
