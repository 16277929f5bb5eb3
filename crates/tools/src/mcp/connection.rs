//! One MCP session, over either transport.

use std::{
    error::Error,
    io, mem,
    pin::pin,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use reqwest::{Client, Url, header::HeaderMap};
use rewake_config::McpTransport;
use rewake_outbound::{Clients, Secrets};
use rmcp::{
    ClientHandler, Peer, RoleClient, ServiceError,
    model::{
        CallToolRequest, CallToolRequestParams, ClientConfig, ClientRequest, ErrorCode, Implementation,
        JsonObject, ListToolsRequest, ListToolsResult, PaginatedRequestParams, ProtocolVersion, ServerResult,
        SubscriptionFilter,
    },
    service::{
        ClientLifecycleMode, ClientServiceExt, NotificationContext, PeerRequestOptions, RequestHandle,
        RunningService,
    },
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
    http::Lenient,
    program::{self, Program, Running},
};

const MAX_CONCURRENT_REQUESTS: usize = 1024;
/// How often a broken event stream is picked up again, which sends no call again.
const STREAM_RESUMES: usize = 2;
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);
/// Some older servers leave a method that they do not know unanswered.
const DISCOVER_TIMEOUT: Duration = Duration::from_secs(15);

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

    /// Tries `initialize` first: a server that lacks it says so, while an older one may hang or end if anything
    /// else comes first.
    pub async fn connect(&self, name: &str, secrets: &Secrets) -> Result<Connection, Failure> {
        let refusal = match self.open(name, secrets, ClientLifecycleMode::Initialize).await {
            // The program did not start, so nothing was refused.
            Err(refusal) if !refusal.is::<io::Error>() => refusal,
            settled => return settled,
        };
        let discover =
            ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
        match timeout(DISCOVER_TIMEOUT, self.open(name, secrets, discover)).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(second)) => Err(NoHandshake { initialize: refusal, discover: second }.into()),
            Err(_) => Err(refusal),
        }
    }

    async fn open(
        &self,
        name: &str,
        secrets: &Secrets,
        mode: ClientLifecycleMode,
    ) -> Result<Connection, Failure> {
        let (handler, mut handshake) = (Handler::default(), JoinSet::new());
        let program = match self {
            Self::Stdio(program) => {
                let (running, (stdout, stdin)) = program.start(name, secrets)?;
                let serving =
                    async { handler.serve_with_lifecycle((program::messages(stdout), stdin), mode).await };
                handshake.spawn_on(serving, PROTOCOL.handle());
                Some(running)
            }
            Self::Http { client, url, headers } => {
                let (client, config) = (Lenient(client.clone()), http_config(url, headers));
                let serving = async {
                    let transport = StreamableHttpClientTransport::with_client(client, config);
                    handler.serve_with_lifecycle(transport, mode).await
                };
                handshake.spawn_on(serving, PROTOCOL.handle());
                None
            }
        };
        let service = handshake.join_next().await.ok_or("the handshake did not start")???;
        Ok(Connection::new(service, program))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("server/discover failed ({discover}), and so did initialize")]
struct NoHandshake {
    #[source]
    initialize: Failure,
    discover: Failure,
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
    tools_changed: Arc<Notify>,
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
    answers_pings: AtomicBool,
    _listening: JoinSet<Result<(), ServiceError>>,
    _program: Option<Running>,
}

impl Connection {
    fn new(service: RunningService<RoleClient, Handler>, program: Option<Running>) -> Self {
        // From 2026-07-28 on there is no ping, and changes are announced only to those who ask.
        let modern = service.peer_info().filter(|server| !server.protocol_version.has_initialize());
        let tools = modern.as_ref().and_then(|server| server.capabilities.tools.as_ref());
        let mut listening = JoinSet::new();
        if tools.is_some_and(|tools| tools.list_changed == Some(true)) {
            let listen = listen(service.peer().clone(), service.service().tools_changed.clone());
            listening.spawn_on(listen, PROTOCOL.handle());
        }
        Self { answers_pings: modern.is_none().into(), service, _listening: listening, _program: program }
    }

    pub async fn tools_changed(&self) {
        self.service.service().tools_changed.notified().await;
    }

    /// Always asks the server. The library's own `list_tools` may answer from its cache.
    pub async fn list(self: &Arc<Self>, cursor: Option<String>) -> Result<ListToolsResult, ServiceError> {
        let page = ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
        match self.request(ClientRequest::ListToolsRequest(page), PeerRequestOptions::no_options()).await? {
            ServerResult::ListToolsResult(page) => Ok(page),
            _ => Err(ServiceError::UnexpectedResponse),
        }
    }

    /// Finds out whether the server still serves this session.
    ///
    /// A ping that is refused or ignored looks the same from a server that lacks pings as from one that has lost
    /// the session. Asking for the tools tells them apart.
    pub async fn probe(self: &Arc<Self>, ping_wait: Duration) -> Result<(), ServiceError> {
        if !self.answers_pings.load(Relaxed) {
            return self.list(None).await.map(drop);
        }
        let mut ping = pin!(self.ping());
        let is_pending = match timeout(ping_wait, &mut ping).await {
            Ok(true) => return Ok(()),
            Ok(false) => false,
            Err(_) => true,
        };
        tokio::select! {
            biased;
            true = ping, if is_pending => Ok(()),
            listed = self.list(None) => listed.map(|_| self.answers_pings.store(false, Relaxed)),
        }
    }

    async fn ping(self: &Arc<Self>) -> bool {
        let ping = ClientRequest::PingRequest(Default::default());
        match self.request(ping, PeerRequestOptions::no_options()).await {
            Err(ServiceError::McpError(error)) => error.code == ErrorCode::METHOD_NOT_FOUND,
            answer => answer.is_ok(),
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

/// If the subscription ends early, the periodic listing still finds each change.
async fn listen(server: Peer<RoleClient>, tools_changed: Arc<Notify>) -> Result<(), ServiceError> {
    let mut filter = SubscriptionFilter::default();
    filter.tools_list_changed = Some(true);
    let mut subscription = server.listen(filter).await?;
    while subscription.next().await?.is_some() {
        tools_changed.notify_one();
    }
    Ok(())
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
