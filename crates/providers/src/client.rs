//! Sends a request over HTTP and follows its response.

use std::{collections::BTreeMap, env, pin::pin, time::Duration};

use reqwest::{Body, Response};
use rewake_api::v1::{DeltaKind, ErrorReason};
use rewake_config::{Config, ModelSettings};
use rewake_outbound::{Clients, Requests, root_cause};
use tokio::{
    sync::Mutex,
    task::yield_now,
    time::{Instant, sleep, timeout},
};

use crate::{
    assembly::Assembly,
    classify,
    completion::{Completion, Fragment},
    dialect::{Dialect, Feature, Memory, Negotiation},
    endpoint::Endpoint,
    failure::{Blame, Failure, Fault, Retry},
    options::Options,
    reader::{ERROR_BODY_BYTES, Reader},
    request::Request,
    sse::Flow,
};

const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a finished completion waits for the end of its body, without which the connection cannot be reused.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(50);
const MAX_KEPT_BODY_BYTES: usize = 256 * 1024;
const REQUEST_ID_HEADERS: [&str; 2] = ["x-request-id", "request-id"];

/// The configured providers, with their pools of connections.
pub struct Providers {
    config: Config,
    endpoints: BTreeMap<String, Endpoint>,
    dialects: Memory,
    /// Files are encoded for one request at a time, or a burst of them would keep every thread from other work.
    file_encoding: Mutex<()>,
}

/// The HTTP client could not be built.
#[derive(Debug, thiserror::Error)]
#[error("the provider {name:?} {problem}")]
pub struct SetupError {
    name: String,
    problem: String,
}

impl Providers {
    /// Reads keys from the environment. A missing key fails only its own provider's requests.
    pub fn new(config: &Config) -> Result<Self, SetupError> {
        Self::with_keys(config, |variable| env::var(variable).ok())
    }

    pub(crate) fn with_keys(
        config: &Config,
        key_in: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, SetupError> {
        let (mut clients, mut endpoints) = (Clients::new(Requests::Repeatable), BTreeMap::new());
        for (name, provider) in &config.providers {
            let endpoint = Endpoint::new(name, provider, &mut clients, &key_in)
                .map_err(|problem| SetupError { name: name.clone(), problem })?;
            endpoints.insert(name.clone(), endpoint);
        }
        Ok(Self { config: config.clone(), endpoints, dialects: Memory::new(), file_encoding: Mutex::new(()) })
    }

    /// Makes one attempt. Its request is sent again only in another dialect, after a refusal before any output.
    /// Dropping the future stops the request.
    pub async fn completion(
        &self,
        request: &Request<'_>,
        on_delta: &mut (dyn FnMut(Fragment<'_>) + Send),
    ) -> Result<Completion, Failure> {
        let settings = self.config.model(request.model).map_err(|error| Failure {
            error,
            retry: Retry::Never,
            blame: Blame::Setting,
            usage: None,
            request_id: String::new(),
        })?;
        let endpoint = &self.endpoints[&request.model.provider];
        let encode = |dialect| {
            endpoint.format.body(request, &Options::new(request, settings, dialect)).map_err(|error| {
                Fault::new(ErrorReason::Internal, format!("the request cannot be encoded: {error}"))
            })
        };
        let guess = Dialect::guess(endpoint.api, endpoint.vendor, &request.model.model);
        let known = self.dialects.recall(request, guess);
        let first = if request.attachments.is_empty() {
            encode(known)
        } else {
            let _turn = self.file_encoding.lock().await;
            yield_now().await;
            encode(known)
        };
        let (mut next, mut negotiation) = (first.map(|body| (known, body)), Negotiation::default());
        let mut request_id = String::new();
        loop {
            let (dialect, body) = next.map_err(|fault| endpoint.failure(fault, None, &request_id))?;
            let mut newest = None;
            let mut on_delta = |fragment: Fragment<'_>| {
                newest = Some((fragment.kind, fragment.text.is_empty()));
                on_delta(fragment);
            };
            let mut reader =
                Reader::new(endpoint.format.decoder(), Assembly::new(request.model, &mut on_delta));
            let fault = match self.exchange(endpoint, settings, sendable(body), &mut reader).await {
                Ok(completion) => {
                    self.learn(request, known, dialect);
                    return Ok(Completion {
                        request_id: endpoint.secrets.hide(completion.request_id),
                        ..completion
                    });
                }
                Err(fault) => fault,
            };
            let usage = reader.completion.usage;
            request_id = reader.completion.request_id().into();
            drop(reader);
            if newest.is_some() || usage.is_some() {
                let thought_silently =
                    fault.reason == ErrorReason::ModelTimeout && newest == Some((DeltaKind::Reasoning, true));
                let taken =
                    if thought_silently { dialect.with(Feature::UnaskedThinking, true) } else { dialect };
                self.learn(request, known, if newest.is_some() { taken } else { known });
                return Err(endpoint.failure(fault, usage, &request_id));
            }
            let cap = endpoint.format.cap(&Options::new(request, settings, dialect));
            // A body is not kept while its answer is awaited, so one that was refused is made again.
            next = match fault.reason {
                ErrorReason::ModelRejected | ErrorReason::ModelContextOverflow => {
                    encode(dialect).and_then(|body| negotiation.next((dialect, &body, cap), fault, encode))
                }
                _ => Err(fault),
            };
        }
    }

    /// Keeps a dialect that the server has taken. The refusals are not logged: they may quote the conversation.
    fn learn(&self, request: &Request<'_>, known: Dialect, taken: Dialect) {
        if taken != known {
            let (provider, model, changes) =
                (&request.model.provider, &request.model.model, taken.changes_from(known));
            tracing::warn!(provider, model, ?changes, "adjusted requests to what the model's server takes");
            self.dialects.keep(request, taken);
        }
    }

    async fn exchange(
        &self,
        endpoint: &Endpoint,
        settings: &ModelSettings,
        body: Body,
        reader: &mut Reader<'_>,
    ) -> Result<Completion, Fault> {
        let headers = endpoint.headers(settings)?;
        let sending = endpoint.client.post(endpoint.url.clone()).headers(headers).body(body).send();
        let mut response = timeout(endpoint.idle_timeout, sending)
            .await
            .map_err(|_| stalled(endpoint))?
            .map_err(|error| unreachable(endpoint, error))?;

        if let Some(id) = REQUEST_ID_HEADERS.into_iter().find_map(|name| response.headers().get(name)) {
            reader.completion.identify(id.as_bytes());
        }
        if !response.status().is_success() {
            let body = read_rest(&mut response, ERROR_BODY_TIMEOUT.min(endpoint.idle_timeout)).await;
            let fault = classify::response(response.status(), response.headers(), &body);
            return Err(endpoint.advise(fault, settings));
        }
        follow(endpoint, &mut response, reader).await?;
        reader.finish()
    }
}

/// The HTTP client keeps a plain body until the response begins, to send it again if the connection turns it away. A
/// wrapped one is freed as soon as it is sent.
fn sendable(json: Vec<u8>) -> Body {
    if json.len() > MAX_KEPT_BODY_BYTES { Body::wrap(Body::from(json)) } else { json.into() }
}

/// Feeds the body to the reader. Only a growing completion holds off the idle timeout: keep-alives do not.
async fn follow(endpoint: &Endpoint, response: &mut Response, reader: &mut Reader<'_>) -> Result<(), Fault> {
    let mut last_progress = Instant::now();
    // One timer, moved only when it fires, costs less than one for each piece.
    let mut idle = pin!(sleep(endpoint.idle_timeout));
    loop {
        let piece = tokio::select! {
            biased;
            () = &mut idle => {
                let patience = endpoint.idle_timeout.checked_sub(last_progress.elapsed());
                idle.as_mut().reset(Instant::now() + patience.ok_or_else(|| stalled(endpoint))?);
                continue;
            }
            piece = response.chunk() => piece,
        };
        let piece =
            piece.map_err(|error| Fault::broken(format!("the reply broke off: {}", root_cause(error))))?;
        let Some(piece) = piece else { return Ok(()) };
        let before = reader.completion.progress();
        if reader.feed(&piece)? == Flow::Done {
            read_rest(response, DRAIN_TIMEOUT).await;
            return Ok(());
        }
        if reader.completion.progress() > before {
            last_progress = Instant::now();
        }
    }
}

/// As much of the body as arrives in time and fits the bound.
async fn read_rest(response: &mut Response, patience: Duration) -> Vec<u8> {
    let mut body = Vec::new();
    let reading = async {
        while body.len() < ERROR_BODY_BYTES
            && let Ok(Some(piece)) = response.chunk().await
        {
            body.extend(piece.iter().take(ERROR_BODY_BYTES - body.len()));
        }
    };
    let _ = timeout(patience, reading).await;
    body
}

fn stalled(endpoint: &Endpoint) -> Fault {
    let detail = format!(
        "no progress from {} for {:?} (check the server, or raise idle_timeout for a slow model)",
        endpoint.public_url(),
        endpoint.idle_timeout
    );
    Fault::new(ErrorReason::ModelTimeout, detail)
}

fn unreachable(endpoint: &Endpoint, error: reqwest::Error) -> Fault {
    let detail = format!(
        "cannot reach {}: {} (check that the model server is running and that base_url is right)",
        endpoint.public_url(),
        root_cause(error)
    );
    Fault::new(ErrorReason::ModelUnavailable, detail)
}
