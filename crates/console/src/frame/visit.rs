//! One request to the console: who makes it, for which tenant, and the clients that call for them.

use std::{sync::Arc, time::Duration};

use axum::http::StatusCode;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rewake_api::{
    Scope,
    v1::{self, admission_client::AdmissionClient, recovery_client::RecoveryClient},
};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::Channel,
};
use url::form_urlencoded;

use super::{Problem, Result};
use crate::Console;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// For a call's response, or a stream's first. A service that has frozen must not hold a page for ever.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Visit {
    pub console: Arc<Console>,
    pub identity: v1::Identity,
    pub address: Address,
    metadata: Metadata,
}

#[derive(Clone, Default)]
pub struct Address {
    /// As the browser sent it.
    pub path: String,
    pub parameters: Vec<(String, String)>,
    pub query: Vec<(String, String)>,
}

#[derive(Clone)]
pub struct Metadata(Vec<(&'static str, AsciiMetadataValue)>);

impl Interceptor for Metadata {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.set_timeout(CALL_TIMEOUT);
        self.0.iter().for_each(|(name, value)| drop(request.metadata_mut().insert(*name, value.clone())));
        Ok(request)
    }
}

/// An id as one segment of a path. Browsers drop "." and ".." even when they are escaped, so those get a U+0001 in
/// front, which no id has.
pub fn segment(id: &str) -> String {
    let guard = if matches!(id, "." | "..") { "%01" } else { "" };
    format!("{guard}{}", utf8_percent_encode(id, RESERVED))
}

fn value_of<'a>(pairs: &'a [(String, String)], name: &str) -> &'a str {
    pairs.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
}

impl Visit {
    pub(super) async fn begin(console: Arc<Console>, key: Option<&str>, address: Address) -> Result<Self> {
        let tenant = Some(value_of(&address.query, "tenant")).filter(|tenant| !tenant.is_empty());
        let given = [
            ("authorization", key.map(|key| format!("Bearer {key}"))),
            ("rewake-tenant", tenant.map(|tenant| utf8_percent_encode(tenant, RESERVED).to_string())),
            ("rewake-actor", Some("console".into())),
        ];
        let metadata = Metadata(
            given.into_iter().filter_map(|(name, value)| Some((name, value?.parse().ok()?))).collect(),
        );
        let mut visit = Self { console, identity: v1::Identity::default(), address, metadata };
        visit.identity = visit.admission().get_identity(v1::GetIdentityRequest {}).await?.into_inner();
        if !visit.identity.keys_required && !visit.console.may_be_open {
            let why = "Rewake requires no key, so this console must listen on loopback with no --public-url, \
                       or be given --allow-anyone-without-a-key.";
            return Err(Problem::new(StatusCode::FORBIDDEN, why));
        }
        if !visit.identity.subject.is_empty() {
            return Err(Problem::new(
                StatusCode::UNAUTHORIZED,
                "The console takes an API key, and no end user's token.",
            ));
        }
        Ok(visit)
    }

    pub fn admission(&self) -> AdmissionClient<InterceptedService<Channel, Metadata>> {
        AdmissionClient::with_interceptor(self.console.admission.clone(), self.metadata.clone())
    }

    pub fn recovery(&self) -> RecoveryClient<InterceptedService<Channel, Metadata>> {
        RecoveryClient::with_interceptor(self.console.recovery.clone(), self.metadata.clone())
    }

    pub fn may(&self, scope: Scope) -> bool {
        self.identity.scopes.iter().any(|name| name == scope.name())
    }

    /// For what the service would refuse only once a form had been filled in and sent.
    pub fn require(&self, scopes: &[Scope]) -> Result<()> {
        match scopes.iter().find(|scope| !self.may(**scope)) {
            Some(scope) => {
                Err(Problem::new(StatusCode::FORBIDDEN, format!("This needs a key with the scope {scope}.")))
            }
            None => Ok(()),
        }
    }

    /// A `{name}` of the route's path.
    pub fn parameter(&self, name: &str) -> &str {
        value_of(&self.address.parameters, name).trim_start_matches('\u{1}')
    }

    /// Empty if the address has none.
    pub fn query(&self, name: &str) -> &str {
        value_of(&self.address.query, name)
    }

    /// An address within the same tenant. Pairs with an empty value are left out.
    pub fn link(&self, path: &str, query: &[(&str, &str)]) -> String {
        let tenant =
            query.iter().all(|(name, _)| *name != "tenant").then(|| ("tenant", self.query("tenant")));
        let pairs = query.iter().copied().chain(tenant).filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        if query.is_empty() { path.into() } else { format!("{path}?{query}") }
    }

    /// The present address with these changes to its query.
    pub fn here(&self, changes: &[(&str, &str)]) -> String {
        let kept = self.address.query.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let query: Vec<_> = kept
            .filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name))
            .chain(changes.iter().copied())
            .collect();
        self.link(&self.address.path, &query)
    }

    pub fn session_link(&self, id: &str) -> String {
        self.link(&format!("/sessions/{}", segment(id)), &[])
    }
}
