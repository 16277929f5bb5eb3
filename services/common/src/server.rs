//! Serves one gRPC service, also as gRPC-Web, with health and reflection beside it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::TryStreamExt;
use rewake_config::Config;
use rewake_store::Store;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::{
    body::Body,
    codegen::{Service, http},
    server::NamedService,
    service::InterceptorLayer,
    transport::server::TcpIncoming,
};
use tonic_web::GrpcWebLayer;
use tower::layer::layer_fn;

use crate::{
    Gate, Pages, ServeError, gate::Guarded, health::Readiness, pages::BesideGrpc, socket::Gathering, tls,
    web::Origins,
};

/// How long open calls have to end once the server closes. A client that never reads must not hold it up.
const CLOSING_TIME: Duration = Duration::from_secs(3);
const KEEPALIVE: Duration = Duration::from_secs(30);

pub struct Server {
    pub listener: TcpListener,
    pub config: Arc<Config>,
    pub store: Store,
    pub gate: Gate,
    /// The web pages that may call.
    pub origins: Vec<String>,
    pub pages: Option<Pages>,
    /// From here on, health checks say that the service is not serving.
    pub draining: CancellationToken,
    /// From here on, no new call is taken.
    pub closing: CancellationToken,
}

impl Server {
    pub async fn serve<S>(self, service: S) -> Result<(), ServeError>
    where
        S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible>,
        S: NamedService + Clone + Send + Sync + 'static,
        S::Future: Send + 'static,
    {
        let (reporter, health_service) = tonic_health::server::health_reporter();
        let readiness = Readiness { reporter, service: S::NAME };
        readiness.report(true).await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(rewake_api::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .with_service_name(S::NAME)
                .with_service_name("grpc.health.v1.Health")
        };
        let unreadable = |error| ServeError::Setup(format!("cannot serve reflection: {error}"));
        let (mut builder, mut scheme) = (tonic::transport::Server::builder(), "http");
        if let Some(settings) = &self.config.tls {
            (builder, scheme) = (tls::server(settings)?, "https");
        }
        let origins = Origins(self.origins.into());
        let pages = self.pages.map(|service| Guarded { gate: self.gate.clone(), service });
        let of_pages = origins.clone();
        let router = builder
            .accept_http1(true)
            .http2_keepalive_interval(Some(KEEPALIVE))
            .layer(origins.cors())
            .layer(layer_fn(move |grpc| BesideGrpc { grpc, pages: pages.clone(), origins: of_pages.clone() }))
            .layer(GrpcWebLayer::new())
            .layer(InterceptorLayer::new(origins))
            .add_service(Guarded { gate: self.gate, service })
            .add_service(health_service)
            .add_service(reflection().build_v1().map_err(unreadable)?)
            .add_service(reflection().build_v1alpha().map_err(unreadable)?);

        tracing::info!("{} is listening on {scheme}://{}", short_name(S::NAME), self.listener.local_addr()?);
        // HTTP/1.1 has no pings, and a caller that vanished must not hold its request's bytes for ever.
        let incoming = TcpIncoming::from(self.listener).with_keepalive(Some(KEEPALIVE));
        let incoming = incoming.with_nodelay(Some(true)).map_ok(Gathering::new);
        let wind_down = async {
            readiness.follow(self.store.probe(), &self.draining).await;
            self.closing.cancelled().await;
            tokio::time::sleep(CLOSING_TIME).await;
        };
        tokio::select! {
            served = router.serve_with_incoming_shutdown(incoming, self.closing.cancelled()) => Ok(served?),
            () = wind_down => Ok(()),
        }
    }
}

fn short_name(service: &str) -> &str {
    service.rsplit('.').next().unwrap_or(service)
}
