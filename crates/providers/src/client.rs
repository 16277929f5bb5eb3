//! Sends a request over HTTP and follows its response.

use std::{collections::BTreeMap, env, error::Error, iter, time::Duration};

use reqwest::{Client, Response, redirect};
use rewake_api::v1::{ErrorReason, ModelRef};
use rewake_config::Config;
use tokio::time::{Instant, timeout};

use crate::{
    Failure, Fragment, Reply, Request, Retry,
    assembly::Assembly,
    classify,
    endpoint::Endpoint,
    failure::Fault,
    format::Flow,
    reader::{ERROR_BODY_BYTES, Reader},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a finished reply waits for the end of its body, without which the connection cannot be reused.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(50);
const REQUEST_ID_HEADERS: [&str; 2] = ["x-request-id", "request-id"];

/// The configured providers, with one pool of connections.
pub struct Providers {
    client: Client,
    endpoints: BTreeMap<String, Endpoint>,
}

/// The HTTP client could not be built.
#[derive(Debug, thiserror::Error)]
#[error("cannot set up connections to model providers: {0} (check that CA certificates are installed)")]
pub struct SetupError(String);

impl Providers {
    /// Reads keys from the environment. A missing key fails only its own provider's requests.
    pub fn new(config: &Config) -> Result<Self, SetupError> {
        Self::with_keys(config, |variable| env::var(variable).ok())
    }

    pub(crate) fn with_keys(
        config: &Config,
        key_in: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, SetupError> {
        // This fails only when the process already has a provider, which serves as well.
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds with only a C compiler"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = Client::builder()
            .user_agent(concat!("rewake/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .tcp_nodelay(true)
            .connect_timeout(CONNECT_TIMEOUT);
        if config.providers.values().all(|provider| provider.base_url.scheme() == "http") {
            // Loading the system's certificates is slow, and fails where there are none.
            builder = builder.tls_certs_only([]);
        }
        let endpoints = config.providers.iter().map(|(name, provider)| {
            let key = provider.api_key_env.as_deref().and_then(&key_in);
            (name.clone(), Endpoint::new(name, provider, key.as_deref()))
        });
        let client = builder.build().map_err(|error| SetupError(root_cause(error)))?;
        Ok(Self { client, endpoints: endpoints.collect() })
    }

    /// Makes one attempt, with no retry. Dropping the future stops the request.
    pub async fn reply(
        &self,
        request: &Request<'_>,
        on_delta: &mut (dyn FnMut(Fragment<'_>) + Send),
    ) -> Result<Reply, Failure> {
        let Some(endpoint) = self.endpoints.get(&request.model.provider) else {
            return Err(self.unknown_provider(request.model));
        };
        let mut reader = Reader::new(endpoint.format.decoder(), Assembly::new(request.model, on_delta));
        let outcome = self.exchange(endpoint, request, &mut reader).await;
        outcome.map_err(|fault| endpoint.failure(fault, &reader.reply))
    }

    async fn exchange(
        &self,
        endpoint: &Endpoint,
        request: &Request<'_>,
        reader: &mut Reader<'_>,
    ) -> Result<Reply, Fault> {
        let headers = endpoint.headers()?;
        let body = endpoint.format.body(request).map_err(|error| {
            Fault::new(ErrorReason::Internal, format!("the request cannot be encoded: {error}"))
        })?;
        let sending = self.client.post(endpoint.url.clone()).headers(headers).body(body).send();
        let mut response = timeout(endpoint.idle_timeout, sending)
            .await
            .map_err(|_| stalled(endpoint))?
            .map_err(|error| unreachable(endpoint, error))?;

        if let Some(id) = REQUEST_ID_HEADERS.into_iter().find_map(|name| response.headers().get(name)) {
            reader.reply.identify(id.as_bytes());
        }
        if !response.status().is_success() {
            let body = read_rest(&mut response, ERROR_BODY_TIMEOUT.min(endpoint.idle_timeout)).await;
            return Err(classify::response(response.status(), response.headers(), &body));
        }
        follow(endpoint, &mut response, reader).await?;
        reader.finish()
    }

    fn unknown_provider(&self, model: &ModelRef) -> Failure {
        let known: Vec<_> = self.endpoints.keys().collect();
        let message =
            format!("unknown provider {:?}; the runner's configuration has {known:?}", model.provider);
        let error = ErrorReason::UnknownModel.because(message);
        Failure { error, retry: Retry::Never, usage: None, request_id: String::new() }
    }
}

/// Feeds the body to the reader. Only a growing reply holds off the idle timeout: keep-alives do not.
async fn follow(endpoint: &Endpoint, response: &mut Response, reader: &mut Reader<'_>) -> Result<(), Fault> {
    let mut last_progress = Instant::now();
    loop {
        let patience = endpoint.idle_timeout.checked_sub(last_progress.elapsed());
        let piece = timeout(patience.ok_or_else(|| stalled(endpoint))?, response.chunk())
            .await
            .map_err(|_| stalled(endpoint))?
            .map_err(|error| Fault::broken(format!("the reply broke off: {}", root_cause(error))))?;
        let Some(piece) = piece else { return Ok(()) };
        let before = reader.reply.progress();
        if reader.feed(&piece)? == Flow::Done {
            read_rest(response, DRAIN_TIMEOUT).await;
            return Ok(());
        }
        if reader.reply.progress() > before {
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

/// The innermost error says what happened, such as "Connection refused".
fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let outermost: &dyn Error = &error;
    iter::successors(Some(outermost), |&error| error.source()).last().unwrap_or(outermost).to_string()
}
