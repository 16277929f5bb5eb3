//! Finds the registered runners and calls them. Every call is a hint, so a failure is only logged.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use parking_lot::Mutex;
use rewake_api::v1::{Event, InterruptRunRequest, WakeRequest, WatchUpdate, runner_client::RunnerClient};
use rewake_config::Config;
use rewake_session::{RunnerId, SessionKey};
use rewake_store::{Registration, Store};
use tokio::{sync::watch, time::timeout};
use tonic::{
    Request, Response, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, ClientTlsConfig, Endpoint},
};

use crate::{ServeError, tls};

const LIST_LIFETIME: Duration = Duration::from_secs(1);
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// How much longer a call may take once nobody waits for it. A short pause of either process then loses no hint.
const LATE_CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a runner that failed a call is tried only after the others.
const DOUBT: Duration = Duration::from_secs(3);
const KEEPALIVE: Duration = Duration::from_secs(10);
/// The runners that one wake is offered to. After that, runners with free slots pull the session.
const MAX_OFFERS: usize = 3;

/// A session that is to be woken.
#[derive(Clone, Debug)]
pub struct Wake {
    pub key: SessionKey,
    /// The runner that holds the session or ran it last.
    pub preferred: Option<RunnerId>,
    /// The commit that made the session due, if it is at hand and small.
    pub events: Vec<Event>,
}

impl From<SessionKey> for Wake {
    fn from(key: SessionKey) -> Self {
        Self { key, preferred: None, events: Vec::new() }
    }
}

/// A registered runner.
#[derive(Clone)]
pub struct Peer {
    pub registration: Registration,
    pub client: RunnerClient<InterceptedService<Channel, Token>>,
    failed_at: Arc<Mutex<Option<Instant>>>,
}

/// Shows a runner its own token.
#[derive(Clone)]
pub struct Token(AsciiMetadataValue);

impl Token {
    pub(crate) fn new(secret: &str) -> Option<Self> {
        format!("Bearer {secret}").parse().ok().map(Self)
    }
}

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

pub struct Runners {
    store: Store,
    pub(crate) tls: Option<ClientTlsConfig>,
    peers: watch::Sender<Arc<[Peer]>>,
    /// When the last read of the register began. The lock lets callers share one read.
    read_at: tokio::sync::Mutex<Option<Instant>>,
}

impl Runners {
    pub fn new(store: Store, config: &Config) -> Result<Self, ServeError> {
        let tls = config.tls.as_ref().map(tls::for_calls_to_runners).transpose()?;
        Ok(Self {
            store,
            tls,
            peers: watch::Sender::new(Arc::new([])),
            read_at: tokio::sync::Mutex::default(),
        })
    }

    /// The list as of its last reading.
    pub fn watch(&self) -> watch::Receiver<Arc<[Peer]>> {
        self.peers.subscribe()
    }

    /// The registered runners, as read no more than `max_age` ago if the database answers.
    pub async fn list(&self, max_age: Duration) -> Arc<[Peer]> {
        let asked = Instant::now();
        let mut read_at = self.read_at.lock().await;
        if read_at.is_none_or(|read_at| read_at + max_age < asked) {
            *read_at = Some(Instant::now());
            match self.store.runners().await {
                Ok(registered) => {
                    let known = self.peers.borrow().clone();
                    let peers = registered
                        .into_iter()
                        .filter_map(|runner| Peer::new(runner, &known, self.tls.as_ref()));
                    self.peers.send_replace(peers.collect());
                }
                Err(error) => tracing::debug!(%error, "cannot list the runners"),
            }
        }
        self.peers.borrow().clone()
    }

    /// Offers each session to runners until one takes it. Returns how many were taken by none.
    pub async fn wake(&self, mut wakes: Vec<Wake>) -> usize {
        let mut spent = HashSet::new();
        for round in 0..MAX_OFFERS {
            if wakes.is_empty() {
                break;
            }
            // A refusal may mean that the list is out of date.
            let peers = self.list(if round == 0 { LIST_LIFETIME } else { Duration::ZERO }).await;
            let untried = peers.iter().filter(|peer| !spent.contains(&peer.registration.id));
            let untried: Vec<&Peer> = untried.filter(|peer| !peer.registration.draining).collect();
            if untried.is_empty() && round > 0 {
                break;
            }
            let (shares, mut left) = share_out(wakes, &untried);
            let offers = shares.into_iter().map(async |(peer, share)| (peer, peer.offer(share).await));
            for (peer, refused) in
                join_all(offers).await.into_iter().filter(|(_, refused)| !refused.is_empty())
            {
                spent.insert(peer.registration.id.clone());
                left.extend(refused);
            }
            wakes = left;
        }
        wakes.len()
    }

    /// Tells the holder of a session that it was interrupted. Its next lease renewal would tell it too.
    pub async fn interrupt(&self, key: &SessionKey, holder: &RunnerId) {
        for max_age in [LIST_LIFETIME, Duration::ZERO] {
            if let Some(peer) = self.list(max_age).await.iter().find(|peer| peer.registration.id == *holder) {
                peer.interrupt(key).await;
                return;
            }
        }
    }

    /// Has every runner drop a session that was deleted. Returns whether all have answered.
    pub async fn forget(&self, key: &SessionKey) -> bool {
        let peers = self.list(Duration::ZERO).await;
        !join_all(peers.iter().map(|peer| peer.interrupt(key))).await.contains(&false)
    }
}

pub(crate) fn endpoint(url: &str, tls: Option<&ClientTlsConfig>) -> Option<Endpoint> {
    let endpoint = Endpoint::from_shared(url.to_owned()).ok()?;
    let Some(tls) = tls else { return Some(endpoint) };
    let secured = endpoint.tls_config(tls.clone());
    secured.inspect_err(|error| tracing::warn!(?error, "cannot call a runner over TLS")).ok()
}

/// Gives each wake to its preferred runner, or else to the next in turn. With no runner, all are left over.
fn share_out<'a>(wakes: Vec<Wake>, peers: &[&'a Peer]) -> (Vec<(&'a Peer, Vec<Wake>)>, Vec<Wake>) {
    let trusted: Vec<&Peer> = peers.iter().copied().filter(|peer| !peer.is_in_doubt()).collect();
    let peers = if trusted.is_empty() { peers } else { &trusted };
    if peers.is_empty() {
        return (Vec::new(), wakes);
    }
    let mut shares = BTreeMap::<usize, Vec<Wake>>::new();
    for (wake, turn) in wakes.into_iter().zip(rand::random_range(0..peers.len())..) {
        let preferred = peers.iter().position(|peer| Some(&peer.registration.id) == wake.preferred.as_ref());
        shares.entry(preferred.unwrap_or(turn % peers.len())).or_default().push(wake);
    }
    (shares.into_iter().map(|(index, share)| (peers[index], share)).collect(), Vec::new())
}

impl Peer {
    /// Keeps the connection of a runner that is known already.
    fn new(registration: Registration, known: &[Peer], tls: Option<&ClientTlsConfig>) -> Option<Self> {
        if let Some(peer) = known.iter().find(|peer| peer.registration.id == registration.id) {
            return Some(Self { registration, ..peer.clone() });
        }
        let (endpoint, token) = (endpoint(&registration.url, tls)?, Token::new(&registration.token)?);
        let channel =
            endpoint.connect_timeout(LATE_CALL_TIMEOUT).http2_keep_alive_interval(KEEPALIVE).connect_lazy();
        Some(Self {
            registration,
            client: RunnerClient::with_interceptor(channel, token),
            failed_at: Arc::default(),
        })
    }

    fn is_in_doubt(&self) -> bool {
        self.failed_at.lock().is_some_and(|failed_at| failed_at.elapsed() < DOUBT)
    }

    /// Returns the wakes that this runner did not take.
    pub async fn offer(&self, mut wakes: Vec<Wake>) -> Vec<Wake> {
        let sessions = wakes.iter().map(|wake| (&wake.key).into()).collect();
        let commits = wakes.iter_mut().filter_map(|wake| {
            let (session, seq) = (Some((&wake.key).into()), wake.events.last()?.seq);
            Some(WatchUpdate { session, seq, events: std::mem::take(&mut wake.events), deltas: Vec::new() })
        });
        let request = WakeRequest { sessions, commits: commits.collect() };
        let mut client = self.client.clone();
        if let Some(response) = self.call(async move { client.wake(request).await }).await {
            let refused: HashSet<SessionKey> = response.refused.iter().map(SessionKey::from).collect();
            wakes.retain(|wake| refused.contains(&wake.key));
        }
        wakes
    }

    /// Returns whether the runner has answered.
    async fn interrupt(&self, key: &SessionKey) -> bool {
        let (mut client, request) = (self.client.clone(), InterruptRunRequest { session: Some(key.into()) });
        self.call(async move { client.interrupt(request).await }).await.is_some()
    }

    async fn call<T: Send + 'static>(
        &self,
        call: impl Future<Output = Result<Response<T>, Status>> + Send + 'static,
    ) -> Option<T> {
        let mut call = Box::pin(call);
        let problem = match timeout(CALL_TIMEOUT, &mut call).await {
            Ok(Ok(response)) => return Some(response.into_inner()),
            Ok(Err(status)) => status.message().to_owned(),
            Err(_) => {
                tokio::spawn(timeout(LATE_CALL_TIMEOUT, call));
                format!("no answer in {CALL_TIMEOUT:?}")
            }
        };
        if !self.is_in_doubt() {
            let Registration { id, url, .. } = &self.registration;
            tracing::warn!(runner = %id, url, problem, "cannot reach a runner; if it is alive, check its --advertise");
        }
        *self.failed_at.lock() = Some(Instant::now());
        None
    }
}
