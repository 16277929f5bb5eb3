//! The Runner's gRPC surface.

use std::{
    collections::{HashMap, VecDeque},
    iter,
    sync::Arc,
};

use futures::{FutureExt, StreamExt, stream::BoxStream};
use rewake_api::v1::{self, ErrorReason, runner_server};
use rewake_common::{paging::List, shutting_down};
use rewake_session::SessionKey;
use tokio::sync::broadcast;
use tonic::{Request, Response, Status, Streaming};

use crate::{Runner, live::Topic, outbox::Outbox, slots::Via};

const ACTIVE: List = List("active");
/// The sessions that one stream may watch.
const MAX_WATCHED: usize = 1_000_000;
const OFFERS_PER_RESPONSE: usize = 1000;

pub struct Service(pub(crate) Arc<Runner>);

type Answered<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl runner_server::Runner for Service {
    async fn wake(&self, request: Request<v1::WakeRequest>) -> Answered<v1::WakeResponse> {
        let v1::WakeRequest { sessions: mut refused, commits } = request.into_inner();
        let mut commits: HashMap<_, _> =
            commits.into_iter().filter_map(|commit| Some((commit.session?, commit.events))).collect();
        refused.retain(|session| {
            !self.0.wake(&session.into(), Via::Call, commits.remove(session).unwrap_or_default())
        });
        Ok(Response::new(v1::WakeResponse { refused }))
    }

    async fn interrupt(
        &self,
        request: Request<v1::InterruptRunRequest>,
    ) -> Answered<v1::InterruptRunResponse> {
        if let Some(session) = &request.get_ref().session {
            let key = session.into();
            self.0.slots.nudge(&key);
            // The session may have been deleted, and its content must not linger.
            self.0.warm.take(&key);
        }
        Ok(Response::new(v1::InterruptRunResponse {}))
    }

    type WatchStream = BoxStream<'static, Result<v1::WatchResponse, Status>>;

    async fn watch(&self, request: Request<Streaming<v1::WatchRequest>>) -> Answered<Self::WatchStream> {
        let watcher = Watcher {
            runner: self.0.clone(),
            requests: request.into_inner(),
            outbox: Arc::default(),
            offers: self.0.topics.offers.subscribe(),
            changes: VecDeque::new(),
            watched: HashMap::new(),
        };
        let updates = futures::stream::try_unfold(watcher, async |mut watcher| {
            Ok(watcher.next().await?.map(|response| (response, watcher)))
        });
        Ok(Response::new(updates.boxed()))
    }

    async fn list_active(&self, request: Request<v1::ListActiveRequest>) -> Answered<v1::ListActiveResponse> {
        let page =
            ACTIVE.request::<SessionKey>(request.get_ref().page_size, &request.get_ref().page_token)?;
        let mut keys = self.0.slots.sessions();
        keys.retain(|key| page.after.as_ref().is_none_or(|after| key > after));
        keys.sort_unstable();
        let next = (keys.len() > page.size).then(|| keys[page.size - 1].clone());
        Ok(Response::new(v1::ListActiveResponse {
            runner_id: self.0.id.to_string(),
            sessions: keys.iter().take(page.size).map(Into::into).collect(),
            next_page_token: ACTIVE.token(next),
        }))
    }
}

/// One Watch stream.
struct Watcher {
    runner: Arc<Runner>,
    requests: Streaming<v1::WatchRequest>,
    outbox: Arc<Outbox>,
    offers: broadcast::Receiver<v1::OfferHint>,
    /// What is left of the last request.
    changes: VecDeque<v1::WatchChange>,
    watched: HashMap<SessionKey, Arc<Topic>>,
}

impl Watcher {
    async fn next(&mut self) -> Result<Option<v1::WatchResponse>, Status> {
        loop {
            // Each new session queues its completion so far, so taking many at once could overflow the outbox.
            while let Some(change) = self.changes.pop_front() {
                self.apply(&change)?;
                if self.outbox.has_full_page() {
                    return self.outbox.next().await.map(Some);
                }
            }
            tokio::select! {
                biased;
                request = self.requests.message() => match request? {
                    Some(request) => self.changes = request.changes.into(),
                    None => return Ok(None),
                },
                first = self.offers.recv() => {
                    let offers = first.into_iter().chain(iter::from_fn(|| self.offers.try_recv().ok()).take(OFFERS_PER_RESPONSE));
                    return Ok(Some(v1::WatchResponse { updates: Vec::new(), offers: offers.collect() }));
                }
                response = self.outbox.next() => return response.map(Some),
                () = self.runner.closing.cancelled() => {
                    // A closing runner first sends what it has.
                    return self.outbox.next().now_or_never().unwrap_or_else(|| Err(shutting_down().into())).map(Some);
                }
            }
        }
    }

    fn apply(&mut self, change: &v1::WatchChange) -> Result<(), v1::Error> {
        let Some(key) = change.session.as_ref().map(SessionKey::from) else { return Ok(()) };
        if !change.watch {
            self.watched.remove(&key).inspect(|topic| topic.unwatch(&self.outbox));
        } else if self.watched.len() < MAX_WATCHED {
            let topic = self.runner.topics.open(&key);
            // The run may have ended since the watcher read the log, and taken its topic with it.
            topic.watch(&self.outbox, self.runner.warm.position(&key));
            self.watched.insert(key, topic);
        } else {
            return Err(
                ErrorReason::LimitReached.because(format!("a stream may watch {MAX_WATCHED} sessions"))
            );
        }
        Ok(())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.watched.values().for_each(|topic| topic.unwatch(&self.outbox));
    }
}
