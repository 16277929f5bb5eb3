//! Authenticates each call from its headers, before its body is read.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
};

use futures::future::BoxFuture;
use rewake_access::{Credential, Keys, OWN_ISSUER, Visitor, invalid_token};
use rewake_api::v1::{Error, ErrorReason};
use rewake_config::Config;
use rewake_store::{KeyHash, Store};
use serde_json::Value;
use tonic::{
    Status,
    body::Body,
    codegen::http::{self, HeaderMap, header::AUTHORIZATION},
    server::NamedService,
};
use tower::{Service, ServiceExt};

use crate::{ServeError, caller, issuers::Issuers, telemetry::Rpc};

/// What a caller must show.
#[derive(Clone)]
pub enum Gate {
    Nothing,
    /// A key, or an end user's token.
    Credential(Arc<Keys>, Arc<Issuers>),
    Token(KeyHash),
}

impl Gate {
    /// For a service that people and their programs call.
    pub fn credentials(config: &Config, store: &Store) -> Result<Self, ServeError> {
        if !config.auth.required {
            return Ok(Self::Nothing);
        }
        Ok(Self::Credential(Keys::new(store.clone()).into(), Issuers::new(config)?.into()))
    }

    /// For a service that only the other services call.
    pub fn token(config: &Config, token: &str) -> Self {
        if config.auth.required { Self::Token(KeyHash::of(token.as_bytes())) } else { Self::Nothing }
    }

    async fn admit(&self, headers: &HeaderMap) -> Result<Visitor, Error> {
        let credential = match self {
            Self::Nothing => None,
            Self::Credential(keys, issuers) => Some(authenticate(keys, issuers, bearer(headers)?).await?),
            Self::Token(expected) if KeyHash::of(bearer(headers)?.as_bytes()) == *expected => None,
            Self::Token(_) => {
                return Err(ErrorReason::Unauthenticated.because("the token is not this runner's"));
            }
        };
        caller::visitor(headers, credential)
    }
}

async fn authenticate(keys: &Arc<Keys>, issuers: &Issuers, shown: &str) -> Result<Credential, Error> {
    // No key has a dot.
    if !shown.contains('.') {
        return Credential::of_key(keys, shown).await;
    }
    let claimed: Value = jsonwebtoken::dangerous::insecure_decode(shown).map_err(invalid_token)?.claims;
    // Boxed, or every call's future would have room for a fetch.
    match claimed["iss"] == OWN_ISSUER {
        true => Box::pin(Credential::of_token(keys, shown)).await,
        false => Box::pin(issuers.authenticate(shown, &claimed)).await,
    }
}

fn bearer(headers: &HeaderMap) -> Result<&str, Error> {
    let value = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let secret =
        value.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, secret)| secret.trim());
    let missing = || ErrorReason::Unauthenticated.because("send the metadata \"authorization: Bearer KEY\"");
    secret.ok_or_else(missing)
}

/// A service whose every call passes a gate, and carries its [`Visitor`].
#[derive(Clone)]
pub(crate) struct Guarded<S> {
    pub gate: Gate,
    pub service: S,
}

impl<S: NamedService> NamedService for Guarded<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<http::Request<Body>> for Guarded<S>
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible>
        + Clone
        + Send
        + 'static,
    S::Future: Send,
{
    type Response = S::Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<S::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let Self { gate, service } = self.clone();
        Box::pin(async move {
            let mut rpc = Rpc::new(request.uri().path());
            let response = match gate.admit(request.headers()).await {
                Ok(mut visitor) => {
                    rpc.trace(request.headers(), visitor.origin_mut());
                    request.extensions_mut().insert(visitor);
                    service.oneshot(request).await?
                }
                Err(refusal) => Status::from(refusal).into_http(),
            };
            rpc.answered(response.headers());
            Ok(response)
        })
    }
}
