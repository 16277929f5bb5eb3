//! Stands at a runner's advertised address. It passes calls on, and can lose wakes without telling the sender.

use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use axum::{
    Router,
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use rewake_api::v1::{WakeRequest, WakeResponse};
use tokio::task::JoinSet;
use tonic::{
    Status,
    body::Body,
    client::GrpcService,
    server::{Grpc, UnaryService},
    transport::{Server, server::TcpIncoming},
};
use tonic_prost::ProstCodec;

use super::fleet::Address;

pub struct RunnerProxy {
    pub url: String,
    shared: Arc<Shared>,
    _server: JoinSet<()>,
}

struct Shared {
    runner: Address,
    /// How many faults want wakes dropped.
    droppers: AtomicU64,
    dropped: AtomicU64,
}

impl RunnerProxy {
    pub fn start(runner: Address) -> Self {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
        let url = format!("http://{}", incoming.local_addr().unwrap());
        let shared = Arc::new(Shared { runner, droppers: 0.into(), dropped: 0.into() });
        let routes = Router::new().fallback(relay).with_state(shared.clone());
        let serving = Server::builder().add_routes(routes.into()).serve_with_incoming(incoming);
        let mut server = JoinSet::new();
        server.spawn(async { serving.await.unwrap() });
        Self { url, shared, _server: server }
    }

    /// Drops every wake until `period` is over, and returns how many sessions they named.
    pub async fn drop_wakes(&self, period: impl Future<Output = ()>) -> u64 {
        let before = self.shared.dropped.load(Relaxed);
        self.shared.droppers.fetch_add(1, Relaxed);
        period.await;
        self.shared.droppers.fetch_sub(1, Relaxed);
        self.shared.dropped.load(Relaxed) - before
    }
}

async fn relay(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    if request.uri().path() == "/rewake.v1.Runner/Wake" && shared.droppers.load(Relaxed) > 0 {
        return Grpc::new(ProstCodec::default()).unary(Sink(shared), request).await.into_response();
    }
    if let Some(mut runner) = shared.runner.channel()
        && poll_fn(|context| runner.poll_ready(context)).await.is_ok()
        && let Ok(response) = runner.call(request.map(Body::new)).await
    {
        return response.into_response();
    }
    Status::unavailable("the runner is away").into_http::<Body>().into_response()
}

/// Says that every wake was taken.
struct Sink(Arc<Shared>);

impl UnaryService<WakeRequest> for Sink {
    type Response = WakeResponse;
    type Future = std::future::Ready<Result<tonic::Response<WakeResponse>, Status>>;

    fn call(&mut self, request: tonic::Request<WakeRequest>) -> Self::Future {
        self.0.dropped.fetch_add(request.get_ref().sessions.len() as u64, Relaxed);
        std::future::ready(Ok(WakeResponse::default().into()))
    }
}
