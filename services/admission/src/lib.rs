//! The Admission service: records what users say, and serves reads and subscriptions. It never calls a model.

mod agents;
mod budgets;
mod claims;
mod control;
mod creation;
mod end_users;
mod feed;
mod files;
mod inputs;
mod intake;
mod links;
mod mime;
mod notices;
mod overview;
mod reads;
mod requests;
mod rpc;
mod schedules;
mod seats;
mod sessions;
mod subscribe;
mod subscriber;
mod tail;
mod tails;
mod wait;
mod work;

use std::{iter, sync::Arc};

use futures::{StreamExt, stream};
use prost::Message;
use rewake_access::{Caller, Quotas, validate};
use rewake_api::v1::{self, admission_server::AdmissionServer};
use rewake_common::{Catalog, Courier, Gate, Pages, Runners, ServeError, Server, Setup, Wake};
use rewake_config::Config;
use rewake_session::{Change, Hint};
use rewake_store::{Committed, Snapshot, Store, Writer};
use tokio::{sync::mpsc, task::yield_now};
use tokio_util::sync::CancellationToken;
use tonic::{body::Body, codegen::http::Request};
use tower::ServiceExt;

use crate::{feed::Feed, intake::Intake, seats::Seats, tails::Tails};

/// Above every limit on a field, base64 included, so that an oversized field is refused by name.
const REQUEST_BYTES: usize = 48 * 1024 * 1024;
const WAKE_QUEUE_LENGTH: usize = 16 * 1024;
const WAKE_BATCH: usize = 512;
/// A full batch of wakes with this much each stays within a gRPC message.
const WAKE_EVENT_BYTES: usize = 4 * 1024;
const WAKE_BATCHES_IN_FLIGHT: usize = 4;

struct Admission {
    config: Arc<Config>,
    catalog: Arc<Catalog>,
    store: Store,
    runners: Runners,
    tails: Arc<Tails>,
    feed: Arc<Feed>,
    seats: Arc<Seats>,
    quotas: Quotas,
    wakes: mpsc::Sender<Wake>,
    shutdown: CancellationToken,
}

/// Serves applications until shutdown.
pub async fn serve(setup: Setup) -> Result<(), ServeError> {
    let Setup { config, store, listener, shutdown } = setup;
    store.migrate().await?;
    let (wakes, wake_queue) = mpsc::channel(WAKE_QUEUE_LENGTH);
    let admission = Arc::new(Admission {
        runners: Runners::new(store.clone(), &config)?,
        quotas: Quotas::new(&config.admission),
        tails: Arc::new(Tails::new(store.clone())),
        feed: Arc::new(Feed::new(store.clone())),
        seats: Arc::new(Seats::new(store.clone())),
        catalog: Catalog::start(config.clone(), store.clone()),
        shutdown: shutdown.clone(),
        config: config.clone(),
        store: store.clone(),
        wakes,
    });
    admission.feed.report_readers();
    let _delivering = Courier::new(&store, &config)?.start();
    // The set aborts these when the server has closed.
    let mut background = tokio::task::JoinSet::new();
    background.spawn(admission.clone().send_wakes(wake_queue));
    background.spawn(admission.clone().keep_links());
    background.spawn(admission.tails.clone().poll(admission.config.admission.poll_interval));
    background.spawn(admission.feed.clone().poll());
    background.spawn(admission.seats.clone().poll(admission.config.admission.poll_interval));
    background.spawn(admission.seats.clone().keep_registered());

    let service = Arc::new(rpc::Service(admission.clone()));
    let routes = rewake_frontends::routes(service.clone());
    let routes = ServiceExt::<Request<Body>>::map_response(routes, |response| response.map(Body::new));
    let pages = Some(Pages::new(Intake { admission: admission.clone(), service: routes }));
    let service = AdmissionServer::from_arc(service).max_decoding_message_size(REQUEST_BYTES);
    let (gate, origins) = (Gate::credentials(&config, &store)?, config.admission.allowed_origins.clone());
    Server { listener, config, store, gate, origins, pages, draining: shutdown.clone(), closing: shutdown }
        .serve(Intake { admission, service })
        .await
}

impl Admission {
    /// Commits a user's change, and makes it known.
    async fn commit<T: Send>(
        &self,
        caller: &Caller,
        session: &mut Snapshot,
        mut decide: impl FnMut(&mut Change) -> Result<T, v1::Error> + Send,
    ) -> rewake_store::Result<T> {
        let committed = self.store.commit(session, Writer::Unleased, |change| {
            change.attribute_to(&caller.origin);
            decide(change)
        });
        let Committed { value, events, .. } = committed.await?;
        if !events.is_empty() {
            self.announce(session, events).await;
        }
        Ok(value)
    }

    /// Shows a commit to this process's subscribers, and only then calls a runner.
    async fn announce(&self, Snapshot { key, state }: &Snapshot, events: Vec<v1::Event>) {
        let hint = state.hint_after(&events);
        let is_small = events.iter().map(Message::encoded_len).sum::<usize>() <= WAKE_EVENT_BYTES;
        let for_runner = if is_small && state.is_due() { events.clone() } else { Vec::new() };
        if let Some(tail) = self.tails.get(key) {
            tail.publish(state.seq, events, &[]);
        }
        match hint {
            Some(Hint::Interrupt { holder }) => self.runners.interrupt(key, holder).await,
            Some(Hint::Wake { preferred }) => {
                // The session is marked as due in the database, so a wake that finds the queue full can go.
                let _ = self.wakes.try_send(Wake {
                    key: key.clone(),
                    preferred: preferred.cloned(),
                    events: for_runner,
                });
            }
            None => {}
        }
    }

    async fn send_wakes(self: Arc<Self>, queue: mpsc::Receiver<Wake>) {
        let batches = stream::unfold(queue, async |mut queue| {
            let mut batch = vec![queue.recv().await?];
            // The other prompts of the same commit are about to add theirs.
            yield_now().await;
            batch.extend(iter::from_fn(|| queue.try_recv().ok()).take(WAKE_BATCH - 1));
            Some((batch, queue))
        });
        let runners = &self.runners;
        let sending = batches.for_each_concurrent(WAKE_BATCHES_IN_FLIGHT, |batch| async move {
            runners.wake(batch).await;
        });
        sending.await;
    }
}
