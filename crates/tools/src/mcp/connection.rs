//! One MCP session, over either transport.

use std::{
    error::Error,
    mem,
    sync::{Arc, LazyLock},
    time::Duration,
};

use reqwest::{Client, Url, header::HeaderMap};
use rewake_config::McpTransport;
use rewake_outbound::{Clients, Secrets};
use rmcp::{
    ClientHandler, RoleClient, ServiceError, ServiceExt,
    model::{
        CallToolRequest, CallToolRequestParams, ClientConfig, ClientRequest, ErrorCode, Implementation,
        JsonObject, ListToolsResult, PaginatedRequestParams, ProtocolVersion, ServerResult,
    },
    service::{NotificationContext, PeerRequestOptions, RequestHandle, RunningService},
    transport::{
        StreamableHttpClientTransport, common::client_side_sse::ExponentialBackoff,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use tokio::{
    runtime::{self, Runtime},
    sync::Notify,
    task::JoinSet,
    time::timeout,
};
use tracing::subscriber::{self, NoSubscriber};

use super::{
    program::{Program, Running},
    refusals::{Noticing, Refusals},
};

const MAX_CONCURRENT_REQUESTS: usize = 1024;
/// How often a broken event stream is picked up again, which sends no call again.
const STREAM_RESUMES: usize = 2;
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs the protocol library, with logging off: it logs what servers say, and they may echo a secret.
static PROTOCOL: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = runtime::Builder::new_multi_thread();
    builder.on_thread_start(|| mem::forget(subscriber::set_default(NoSubscriber::new())));
    builder.worker_threads(1).thread_name("mcp").enable_all().build().expect("a thread can be started")
});

pub type Failure = Box<dyn Error + Send + Sync>;

/// Where a server is, with its secrets filled in.
pub enum Target {
    Stdio(Program),
    Http { client: Client, url: Url, headers: HeaderMap },
}

impl Target {
    pub fn new(
        transport: &McpTransport,
        secrets: &mut Secrets,
        clients: &mut Clients,
    ) -> Result<Self, String> {
        Ok(match transport {
            McpTransport::Stdio(program) => Self::Stdio(Program::new(program, secrets)?),
            McpTransport::Http { url, headers } => {
                Self::Http { client: clients.get(url)?, url: url.clone(), headers: secrets.headers(headers)? }
            }
        })
    }

    /// Some servers take their key in the URL.
    pub fn hide_query(&self, text: String) -> String {
        match self {
            Self::Http { url, .. } if let Some(query) = url.query() => text.replace(&format!("?{query}"), ""),
            _ => text,
        }
    }

    pub async fn connect(&self, name: &str, secrets: &Secrets) -> Result<Connection, Failure> {
        let (handler, mut handshake) = (Handler::default(), JoinSet::new());
        let refusals = Refusals::default();
        let program = match self {
            Self::Stdio(program) => {
                let (running, pipes) = program.start(name, secrets)?;
                handshake.spawn_on(handler.serve(pipes), PROTOCOL.handle());
                Some(running)
            }
            Self::Http { client, url, headers } => {
                let (client, config) = (client.clone(), http_config(url, headers));
                let refusals = refusals.clone();
                let serving = async {
                    let transport = StreamableHttpClientTransport::with_client(client, config);
                    handler.serve(Noticing(transport, refusals)).await
                };
                handshake.spawn_on(serving, PROTOCOL.handle());
                None
            }
        };
        let service = handshake.join_next().await.ok_or("the handshake did not start")???;
        Ok(Connection { service, refusals, _program: program })
    }
}

fn http_config(url: &Url, headers: &HeaderMap) -> StreamableHttpClientTransportConfig {
    let mut resumes = ExponentialBackoff::default();
    resumes.max_times = Some(STREAM_RESUMES);
    let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
    config.custom_headers = headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
    config.max_concurrent_requests = MAX_CONCURRENT_REQUESTS;
    config.retry_config = Arc::new(resumes);
    // With this on, the library sends a call again after a 404, which may have come from anywhere on the way.
    config.reinit_on_expired_session = false;
    config
}

#[derive(Default)]
struct Handler {
    tools_changed: Notify,
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let mut config = ClientConfig::default();
        config.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        config.client_info = Implementation::new("rewake", env!("CARGO_PKG_VERSION"));
        config
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.tools_changed.notify_one();
    }
}

/// Dropping it ends the session, and the program if there is one.
pub struct Connection {
    service: RunningService<RoleClient, Handler>,
    refusals: Refusals,
    _program: Option<Running>,
}

impl Connection {
    pub async fn tools_changed(&self) {
        self.service.service().tools_changed.notified().await;
    }

    pub async fn list(&self, cursor: Option<String>) -> Result<ListToolsResult, ServiceError> {
        let page = PaginatedRequestParams::default().with_cursor(cursor);
        self.unless_refused(self.service.list_tools(Some(page))).await
    }

    pub async fn ping(self: &Arc<Self>) -> Result<(), ServiceError> {
        let ping =
            self.request(ClientRequest::PingRequest(Default::default()), PeerRequestOptions::no_options());
        match self.unless_refused(ping).await {
            Err(ServiceError::McpError(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => Ok(()),
            answer => answer.map(drop),
        }
    }

    /// Takes an error that names no request as this one's. That is a guess, so a call does not use it.
    async fn unless_refused<T>(
        &self,
        request: impl Future<Output = Result<T, ServiceError>>,
    ) -> Result<T, ServiceError> {
        let mut refusals = self.refusals.subscribe();
        tokio::select! {
            answer = request => answer,
            _ = refusals.changed() => {
                Err(refusals.borrow().clone().map_or(ServiceError::TransportClosed, ServiceError::McpError))
            }
        }
    }

    /// Sends one request. The library's own `call_tool` may send further rounds.
    pub async fn call(
        self: &Arc<Self>,
        params: CallToolRequestParams,
        meta: JsonObject,
    ) -> Result<ServerResult, ServiceError> {
        let request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
        self.request(request, PeerRequestOptions::no_options().with_meta(meta.into())).await
    }

    async fn request(
        self: &Arc<Self>,
        request: ClientRequest,
        options: PeerRequestOptions,
    ) -> Result<ServerResult, ServiceError> {
        let handle = self.service.send_cancellable_request(request, options).await?;
        let mut pending = Pending { handle: None, connection: self.clone() };
        let answer = (&mut pending.handle.insert(handle).rx).await;
        pending.handle = None;
        answer.unwrap_or(Err(ServiceError::TransportClosed))
    }
}

/// Cancels a request that is dropped before its answer.
struct Pending {
    handle: Option<RequestHandle<RoleClient>>,
    connection: Arc<Connection>,
}

impl Drop for Pending {
    fn drop(&mut self) {
        let Some(handle) = self.handle.take() else { return };
        let connection = self.connection.clone();
        PROTOCOL.spawn(async move {
            let _ = timeout(CANCEL_TIMEOUT, handle.cancel(None)).await;
            drop(connection);
        });
    }
}
