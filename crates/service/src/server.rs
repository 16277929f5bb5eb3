//! Serves one gRPC service, with health and reflection beside it.

use std::{convert::Infallible, time::Duration};

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::{
    body::Body,
    codegen::{Service, http},
    server::NamedService,
    transport::server::TcpIncoming,
};
use tonic_health::ServingStatus;

use crate::ServeError;

/// How long open calls have to end once the server closes. A client that never reads must not hold it up.
const CLOSING_TIME: Duration = Duration::from_secs(3);
const KEEPALIVE: Duration = Duration::from_secs(30);

pub struct Server {
    pub listener: TcpListener,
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
        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_serving::<S>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(rewake_api::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .with_service_name(S::NAME)
                .with_service_name("grpc.health.v1.Health")
        };
        let unreadable = |error| ServeError::Setup(format!("cannot serve reflection: {error}"));
        let router = tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(KEEPALIVE))
            .add_service(service)
            .add_service(health_service)
            .add_service(reflection().build_v1().map_err(unreadable)?)
            .add_service(reflection().build_v1alpha().map_err(unreadable)?);

        tracing::info!("{} is listening on http://{}", short_name(S::NAME), self.listener.local_addr()?);
        let incoming = TcpIncoming::from(self.listener).with_nodelay(Some(true));
        let wind_down = async {
            self.draining.cancelled().await;
            for name in ["", S::NAME] {
                health.set_service_status(name, ServingStatus::NotServing).await;
            }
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
