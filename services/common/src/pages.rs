//! Serves the plain HTTP routes beside gRPC, behind the same gate and the same check of origins.

use std::{
    convert::Infallible,
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use rewake_api::{http_status_of, reason_of, v1::ErrorReason};
use tonic::{
    Status,
    body::Body,
    codegen::http::{Request, Response, StatusCode, header, uri::Authority},
};
use tower::{Service, ServiceExt, util::BoxCloneSyncService};

use crate::{Gate, gate::Guarded, web::Origins};

const PREFIX: &str = "/v1/";

/// A route refuses a request as gRPC does, with a status in the headers.
pub type Pages = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;

#[derive(Clone)]
pub(crate) struct BesideGrpc<S> {
    pub grpc: S,
    pub pages: Option<Guarded<Pages>>,
    pub origins: Origins,
}

impl<S> Service<Request<Body>> for BesideGrpc<S>
where
    S: Service<Request<Body>, Response = Response<Body>>,
    S::Future: Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = futures::future::Either<S::Future, BoxFuture<'static, Result<Response<Body>, S::Error>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.grpc.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let Some(pages) = self.pages.as_ref().filter(|_| request.uri().path().starts_with(PREFIX)).cloned()
        else {
            return self.grpc.call(request).left_future();
        };
        let checked = match request.headers().get(header::ORIGIN) {
            Some(origin) => self.origins.check(origin.as_bytes()),
            None if matches!(pages.gate, Gate::Nothing) && !is_addressed_directly(&request) => {
                Err(ErrorReason::PermissionDenied
                    .because("with no keys, use an IP address or localhost as the host")
                    .into())
            }
            None => Ok(()),
        };
        let answering = async move {
            let Ok(response) = match checked {
                Ok(()) => pages.oneshot(request).await,
                Err(status) => Ok(status.into_http()),
            };
            Ok(Status::from_header_map(response.headers()).map_or(response, |status| refusal(&status)))
        };
        answering.boxed().right_future()
    }
}

/// A page whose name was rebound to this server sends no origin with a GET, but it does send that name.
fn is_addressed_directly(request: &Request<Body>) -> bool {
    let named = || request.headers().get(header::HOST)?.to_str().ok()?.parse::<Authority>().ok();
    request.uri().authority().cloned().or_else(named).is_none_or(|authority| {
        authority.host() == "localhost"
            || authority.host().trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok()
    })
}

fn refusal(status: &Status) -> Response<Body> {
    let reason = reason_of(status);
    let code = StatusCode::from_u16(http_status_of(status)).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let body = serde_json::json!({ "error": status.message(), "reason": reason.map(ErrorReason::name) });
    axum::response::IntoResponse::into_response((code, axum::Json(body))).map(Body::new)
}
