//! Lets in the web pages that the configuration names, and no other.

use std::{sync::Arc, time::Duration};

use rewake_api::v1::ErrorReason;
use tonic::{
    Request, Status,
    codegen::http::{HeaderName, Method},
    service::Interceptor,
};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

const STATUS_HEADERS: [&str; 3] = ["grpc-status", "grpc-message", "grpc-status-details-bin"];

#[derive(Clone)]
pub(crate) struct Origins(pub Arc<[String]>);

impl Origins {
    fn allows(&self, origin: &[u8]) -> bool {
        self.0.iter().any(|allowed| allowed.as_bytes() == origin)
    }

    pub fn check(&self, origin: &[u8]) -> Result<(), Status> {
        let refusal =
            || ErrorReason::PermissionDenied.because("this page's origin is not in allowed_origins").into();
        self.allows(origin).then_some(()).ok_or_else(refusal)
    }

    pub fn cors(&self) -> CorsLayer {
        let origins = self.clone();
        CorsLayer::new()
            .allow_origin(AllowOrigin::predicate(move |origin, _| origins.allows(origin.as_bytes())))
            .allow_methods([Method::GET, Method::POST])
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers(STATUS_HEADERS.map(HeaderName::from_static))
            .max_age(Duration::from_secs(3600))
    }
}

/// CORS leaves the check to the browser, which skips it for a page whose name was rebound to this server.
impl Interceptor for Origins {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata().get("origin").map_or(Ok(()), |origin| self.check(origin.as_bytes()))?;
        Ok(request)
    }
}
