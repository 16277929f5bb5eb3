//! Who is calling, as the call's metadata tells.

use percent_encoding::percent_decode;
use rewake_api::{
    Scope, check_id,
    v1::{self, ErrorReason},
};
use rewake_session::{Origin, SessionKey, TenantId};
use tonic::{Request, Status, codegen::http::HeaderMap};

use crate::keys::Credential;

#[derive(Clone)]
pub struct Caller {
    pub tenant: TenantId,
    pub origin: Origin,
    /// `None` where keys are not required.
    credential: Option<Credential>,
}

impl Caller {
    pub(crate) fn new(headers: &HeaderMap, credential: Option<Credential>) -> Result<Self, v1::Error> {
        let key = credential.as_ref().map(|credential| &credential.key);
        let author =
            v1::Author { key_id: key.map(|key| key.id.clone()).unwrap_or_default(), actor: actor(headers)? };
        Ok(Self {
            tenant: key.map(|key| key.tenant.clone()).unwrap_or_default(),
            origin: Origin {
                trace_parent: given_trace_parent(headers).map_or_else(new_trace, String::from),
                author: Some(author).filter(|author| *author != v1::Author::default()),
                idempotency_key: String::new(),
            },
            credential,
        })
    }

    /// The caller that the gate let in, if it has `scope`.
    pub fn of<T>(request: &mut Request<T>, scope: Scope) -> Result<Self, v1::Error> {
        Self::of_either(request, scope, None)
    }

    /// As [`Self::of`], for a request that another scope allows too.
    pub fn of_either<T>(
        request: &mut Request<T>,
        scope: Scope,
        other: Option<Scope>,
    ) -> Result<Self, v1::Error> {
        let caller = request.extensions_mut().remove::<Self>();
        caller
            .filter(|it| it.has(scope) || other.is_some_and(|other| it.has(other)))
            .ok_or_else(|| lacks(scope))
    }

    /// For a request that needs a second scope.
    pub fn require(&self, scope: Scope) -> Result<(), v1::Error> {
        if self.has(scope) { Ok(()) } else { Err(lacks(scope)) }
    }

    fn has(&self, scope: Scope) -> bool {
        self.credential.as_ref().is_none_or(|credential| credential.key.scopes.contains(&scope))
    }

    /// For a long call: returns once the caller's key is revoked, with the status that ends the call.
    pub fn revoked(&self) -> impl Future<Output = Status> + Send + use<> {
        let credential = self.credential.clone();
        async move {
            match credential {
                Some(credential) => Box::pin(credential.revoked()).await,
                None => std::future::pending().await,
            }
        }
    }

    /// The same caller, with the key that its request has for a retry to be known by.
    pub fn with_idempotency_key(&self, key: &str) -> Result<Self, v1::Error> {
        let mut caller = self.clone();
        if !key.is_empty() {
            caller.origin.idempotency_key = check_id("idempotency_key", key)?.into();
        }
        Ok(caller)
    }

    /// Names one of the caller's own sessions.
    pub fn session(&self, id: &str) -> Result<SessionKey, v1::Error> {
        Ok(SessionKey::new(self.tenant.as_str(), check_id("session_id", id)?))
    }
}

fn lacks(scope: Scope) -> v1::Error {
    ErrorReason::PermissionDenied.because(format!("this call needs a key with the scope {scope}"))
}

fn actor(headers: &HeaderMap) -> Result<String, v1::Error> {
    const NAME: &str = "rewake-actor";
    let Some(value) = headers.get(NAME).filter(|value| !value.is_empty()) else { return Ok(String::new()) };
    let invalid = |_| ErrorReason::InvalidArgument.because(format!("{NAME} must be percent-encoded UTF-8"));
    check_id(NAME, &percent_decode(value.as_bytes()).decode_utf8().map_err(invalid)?).map(String::from)
}

pub(crate) fn given_trace_parent(headers: &HeaderMap) -> Option<&str> {
    headers.get("traceparent").and_then(|value| value.to_str().ok()).filter(|it| is_trace_parent(it))
}

fn is_trace_parent(text: &str) -> bool {
    let is_hex = |field: &str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let is_id = |field: &str| field.bytes().any(|byte| byte != b'0');
    let fields = || text.split('-');
    fields().map(str::len).eq([2, 32, 16, 2]) && fields().all(is_hex) && fields().skip(1).take(2).all(is_id)
}

fn new_trace() -> String {
    format!("00-{:032x}-{:016x}-00", rand::random::<u128>(), rand::random::<u64>())
}
