//! Who is calling.

use rewake_api::{
    Scope, check_id,
    v1::{self, ErrorReason},
};
use rewake_session::{Origin, SessionKey, TenantId};

use crate::{Credential, Operation, operations::to_handle};

/// Someone who is known, and not yet allowed anything.
#[derive(Clone)]
pub struct Visitor(Caller);

/// Someone who may do what they ask.
#[derive(Clone)]
pub struct Caller {
    pub tenant: TenantId,
    pub origin: Origin,
    /// `None` where keys are not required.
    credential: Option<Credential>,
}

impl Visitor {
    /// `actor` is whom they say that they act for, and may be empty.
    pub fn new(credential: Option<Credential>, actor: String, trace_parent: String) -> Self {
        let key = credential.as_ref().map(|credential| &credential.key);
        let author = v1::Author { key_id: key.map(|key| key.id.clone()).unwrap_or_default(), actor };
        Self(Caller {
            tenant: key.map(|key| key.tenant.clone()).unwrap_or_default(),
            origin: Origin {
                trace_parent,
                author: Some(author).filter(|author| *author != v1::Author::default()),
                idempotency_key: String::new(),
            },
            credential,
        })
    }

    pub fn tenant(&self) -> &TenantId {
        &self.0.tenant
    }

    pub fn origin_mut(&mut self) -> &mut Origin {
        &mut self.0.origin
    }

    pub fn authorize<R: Operation>(self, request: &R) -> Result<Caller, v1::Error> {
        if let Some(Credential { key, .. }) = &self.0.credential
            && !request.lesser_scopes().iter().any(|scope| key.scopes.contains(scope))
            && let Some(missing) = R::SCOPES.iter().find(|scope| !key.scopes.contains(scope))
        {
            return Err(lacks(*missing));
        }
        Ok(self.0)
    }
}

impl Caller {
    /// The part of a claim's or a reply's authorization that depends on what the request turns out to be.
    pub fn may_handle(&self, kind: v1::RequestKind, is_claimant: bool) -> Result<(), v1::Error> {
        let scopes = to_handle(kind, is_claimant);
        match &self.credential {
            Some(Credential { key, .. }) if !scopes.iter().any(|scope| key.scopes.contains(scope)) => {
                Err(lacks(scopes[0]))
            }
            _ => Ok(()),
        }
    }

    /// The tenant whose budget the caller may change so. Only the operator may name one, or change a whole tenant's.
    pub fn tenant_of_budget(&self, budget: &v1::Budget, named: &str) -> Result<TenantId, v1::Error> {
        let is_operator = self.credential.as_ref().is_none_or(|it| it.key.scopes.contains(&Scope::Operator));
        match (budget.scope() == v1::BudgetScope::Tenant, named) {
            (true, _) if !is_operator => Err(lacks(Scope::Operator)),
            (_, "") => Ok(self.tenant.clone()),
            (true, named) => Ok(TenantId::new(check_id("tenant", named)?)),
            (false, _) => {
                Err(ErrorReason::InvalidArgument.because("tenant is only for a whole tenant's budget"))
            }
        }
    }

    /// For a long call: returns once the caller's key is revoked, with the error that ends the call.
    pub fn revoked(&self) -> impl Future<Output = v1::Error> + Send + use<> {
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
