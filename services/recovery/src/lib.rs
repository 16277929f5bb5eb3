//! The Recovery service: takes over expired leases, sends lost wakes again, and sets aside what is broken.

mod claims;
mod contact;
mod deaths;
mod gauges;
mod lapses;
mod pass;
mod records;
mod rpc;

use std::sync::Arc;

use rewake_api::v1::recovery_server::RecoveryServer;
use rewake_common::{Courier, Gate, Runners, ServeError, Server, Setup, new_id};
use rewake_config::RecoverySettings;
use rewake_session::RunnerId;
use rewake_store::{Backoff, Moment, Store};
use tokio::sync::{Notify, watch};

struct Recovery {
    /// Who owns the claims that this process takes over.
    id: RunnerId,
    settings: RecoverySettings,
    store: Store,
    runners: Runners,
    courier: Arc<Courier>,
    /// A runner was found dead, so the next pass is due now.
    death: Notify,
}

/// Runs passes until shutdown. A pass that is cut short leaves claims that expire again.
pub async fn serve(setup: Setup) -> Result<(), ServeError> {
    let Setup { config, store, listener, shutdown } = setup;
    store.migrate().await?;
    let recovery = Arc::new(Recovery {
        id: RunnerId::new(new_id("rec_")),
        settings: config.recovery.clone(),
        runners: Runners::new(store.clone(), &config)?,
        courier: Courier::new(&store, &config)?,
        store: store.clone(),
        death: Notify::new(),
    });
    let _delivering = recovery.courier.clone().start();
    gauges::report(store.clone());
    let (cutoff, cutoffs) = watch::channel(None);
    let gate = Gate::api_keys(&config, &store);
    let server = Server {
        listener,
        config,
        store,
        gate,
        origins: Vec::new(),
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

impl Recovery {
    async fn run_passes(&self, cutoffs: watch::Receiver<Option<Moment>>) {
        let mut more_is_due = false;
        loop {
            if !more_is_due {
                let _ = tokio::time::timeout(self.settings.interval, self.death.notified()).await;
            }
            let cutoff = *cutoffs.borrow();
            more_is_due = match self.pass(cutoff, Backoff::Honour).await {
                Ok(pass) => pass.was_full,
                Err(error) => {
                    // An outage is reported once, by the probe.
                    if !matches!(error, rewake_store::Error::Unavailable(_)) {
                        tracing::error!(%error, "a pass failed");
                    }
                    false
                }
            };
        }
    }
}
