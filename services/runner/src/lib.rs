//! The Runner service: holds leases, calls models and tools, and streams what they say.

mod activities;
mod agents;
mod asking;
mod breakers;
mod budget;
mod files;
mod leases;
mod live;
mod memory_limit;
mod outage;
mod outbox;
mod output;
mod plan;
mod rpc;
mod run;
mod scheduler;
mod setbacks;
mod slots;
mod spending;
mod summary;
mod telemetry;
mod warm;

use std::sync::Arc;

use rewake_api::v1::runner_server::RunnerServer;
use rewake_common::{Catalog, Courier, Gate, Runners, ServeError, Server, Setup, new_id};
use rewake_config::Config;
use rewake_providers::Providers;
use rewake_session::RunnerId;
use rewake_store::Store;
use rewake_tools::Tools;
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};

use crate::{leases::Leases, live::Topics, memory_limit::memory_limit, slots::Slots, warm::WarmSessions};

/// What all the tasks of one runner share.
struct Runner {
    id: RunnerId,
    config_generation: i64,
    config: Arc<Config>,
    catalog: Arc<Catalog>,
    store: Store,
    providers: Providers,
    breakers: breakers::Breakers,
    tools: Tools,
    peers: Runners,
    leases: Leases,
    slots: Slots,
    topics: Arc<Topics>,
    warm: WarmSessions,
    /// One task for each occupied slot.
    tasks: TaskTracker,
    /// Shutdown has begun: no session is taken and no step is started.
    draining: CancellationToken,
    /// The grace period is over: what still runs is dropped.
    aborting: CancellationToken,
    /// Nothing runs any more.
    closing: CancellationToken,
}

/// Runs sessions until shutdown. `advertise` is the URL that the other services reach this runner at.
pub async fn serve(setup: Setup, advertise: Option<String>) -> Result<(), ServeError> {
    let Setup { config, store, listener, shutdown } = setup;
    let (address, scheme) = (listener.local_addr()?, if config.tls.is_some() { "https" } else { "http" });
    let url = match advertise {
        Some(url) if url.starts_with(&format!("{scheme}://")) => url,
        None if !address.ip().is_unspecified() => format!("{scheme}://{address}"),
        _ => {
            return Err(ServeError::Setup(format!(
                "--advertise must give this runner's {scheme}://HOST:PORT"
            )));
        }
    };
    let peers = Runners::new(store.clone(), &config)?;
    let providers = Providers::new(&config).map_err(|error| ServeError::Setup(error.to_string()))?;
    let tools = Tools::new(&config).map_err(|error| ServeError::Setup(error.to_string()))?;
    store.migrate().await?;
    let registration = store.enlist(RunnerId::new(new_id("run_")), url, config.digest.clone()).await?;
    let gate = Gate::token(&config, &registration.token);
    // The other half is for the program itself, tools' results on their way, and what the allocator has yet to return.
    let budget = config.runner.max_memory_bytes.unwrap_or_else(|| memory_limit() / 2);
    let warm_bytes = WarmSessions::share_of(budget);
    let runner = Arc::new(Runner {
        id: registration.id.clone(),
        config_generation: registration.config_generation,
        catalog: Catalog::start(config.clone(), store.clone()),
        providers,
        breakers: Default::default(),
        tools,
        peers,
        leases: Leases::new(&store, &config.recovery, registration),
        slots: Slots::new(&config.runner, budget - warm_bytes),
        topics: Arc::default(),
        warm: WarmSessions::new(warm_bytes),
        tasks: TaskTracker::new(),
        draining: shutdown.child_token(),
        aborting: CancellationToken::new(),
        closing: CancellationToken::new(),
        config: config.clone(),
        store: store.clone(),
    });

    let _delivering = Courier::new(&store, &config)?.start();
    runner.report_capacity(budget);
    let server = Server {
        listener,
        config,
        store,
        gate,
        origins: Vec::new(),
        pages: None,
        draining: runner.draining.clone(),
        closing: runner.closing.clone(),
    };
    let serving = async {
        let served = server.serve(RunnerServer::new(rpc::Service(runner.clone()))).await;
        runner.draining.cancel();
        served
    };
    tokio::join!(serving, work(&runner)).0
}

async fn work(runner: &Arc<Runner>) {
    let keeper = runner.clone();
    let renewing =
        AbortOnDropHandle::new(tokio::spawn(async move { keeper.leases.keep(&keeper.draining).await }));
    runner.draining.run_until_cancelled(runner.pull_due_work()).await;

    tracing::info!(sessions = runner.tasks.len(), "shutting down once the steps under way have settled");
    runner.tasks.close();
    let grace = runner.config.runner.shutdown_grace;
    let unsettled = match tokio::time::timeout(grace, runner.tasks.wait()).await {
        Ok(()) => Vec::new(),
        Err(_) => runner.leases.fences(),
    };
    runner.aborting.cancel();
    runner.tasks.wait().await;
    if !unsettled.is_empty() {
        let noting = runner.store.note_shutdown(&runner.id);
        if !matches!(tokio::time::timeout(runner.config.recovery.lease / 2, noting).await, Ok(Ok(()))) {
            tracing::warn!("cannot record the shutdown; the unsettled steps will pass for a crash");
        }
    }
    drop(renewing);
    runner.leases.leave(&unsettled).await;
    runner.closing.cancel();
}
