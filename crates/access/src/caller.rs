//! Who is calling.

use std::sync::Arc;

use rewake_api::{
    Scope, check_id,
    v1::{self, ErrorReason},
};
use rewake_session::{Origin, SessionKey, TenantId};

use crate::{
    Account, Credential, EndUser, Operation, Reach, Shown, end_user::denied, operations::to_handle, shown,
};

/// Someone who is known, and not yet allowed anything.
#[derive(Clone)]
pub struct Visitor(Caller);

/// Someone who may do what they ask.
#[derive(Clone)]
pub struct Caller {
    pub tenant: TenantId,
    pub origin: Origin,
    /// For an end user: what the service must check before it serves the request.
    pub reach: Reach,
    /// `None` where keys are not required.
    credential: Option<Credential>,
}

impl Visitor {
    /// `actor` is whom they say that they act for, and may be empty. An end user acts for nobody else.
    pub fn new(credential: Option<Credential>, actor: String, trace_parent: String) -> Self {
        let key = credential.as_ref().map(|credential| &credential.key);
        let actor =
            credential.as_ref().and_then(Credential::end_user).map_or(actor, |user| user.subject.clone());
        let author = v1::Author { key_id: key.map(|key| key.id.clone()).unwrap_or_default(), actor };
        Self(Caller {
            tenant: key.map(|key| key.tenant.clone()).unwrap_or_default(),
            origin: Origin {
                trace_parent,
                author: Some(author).filter(|author| *author != v1::Author::default()),
                idempotency_key: String::new(),
            },
            reach: Reach::Nothing,
            credential,
        })
    }

    /// Has them act in another tenant than their own, if they may.
    pub fn in_tenant(mut self, tenant: TenantId) -> Result<Self, v1::Error> {
        if tenant != self.0.tenant && self.0.credential.as_ref().is_some_and(|it| !it.has(&Scope::AnyTenant))
        {
            return Err(lacks(Scope::AnyTenant));
        }
        self.0.tenant = tenant;
        Ok(self)
    }

    /// For counting them against their limits.
    pub fn account(&self) -> Account<'_> {
        self.0.account()
    }

    pub fn origin_mut(&mut self) -> &mut Origin {
        &mut self.0.origin
    }

    pub fn authorize<R: Operation>(mut self, request: &mut R) -> Result<Caller, v1::Error> {
        let Some(credential) = &self.0.credential else { return Ok(self.0) };
        if let Some(user) = credential.end_user() {
            self.0.reach = request.confine(user)?;
        }
        if !request.lesser_scopes().iter().any(|scope| credential.has(scope))
            && let Some(missing) = R::SCOPES.iter().find(|scope| !credential.has(scope))
        {
            return Err(lacks(*missing));
        }
        Ok(self.0)
    }
}

impl Caller {
    pub fn end_user(&self) -> Option<&Arc<EndUser>> {
        self.credential.as_ref()?.end_user()
    }

    pub fn account(&self) -> Account<'_> {
        Account { tenant: &self.tenant, subject: self.end_user().map(|user| user.subject.as_str()) }
    }

    pub fn identity(&self) -> v1::Identity {
        let (credential, key) = (self.credential.as_ref(), self.credential.as_ref().map(|it| &it.key));
        let scopes = Scope::ALL.into_iter().filter(|scope| credential.is_none_or(|it| it.has(scope)));
        v1::Identity {
            keys_required: credential.is_some(),
            tenant: self.tenant.to_string(),
            key_id: key.map(|key| key.id.clone()).unwrap_or_default(),
            key_name: key.map(|key| key.name.clone()).unwrap_or_default(),
            scopes: scopes.map(|scope| scope.name().into()).collect(),
            subject: self.end_user().map(|user| user.subject.clone()).unwrap_or_default(),
        }
    }

    /// Leaves out of a response or an error what this caller must not see.
    pub fn show<T: Shown>(&self, mut result: Result<T, v1::Error>) -> Result<T, v1::Error> {
        let Some(user) = self.end_user() else { return result };
        result.iter_mut().for_each(|response| response.hide_from(user));
        result.map_err(shown::refusal)
    }

    pub fn show_error(&self, error: v1::Error) -> v1::Error {
        if self.end_user().is_some() { shown::refusal(error) } else { error }
    }

    pub async fn make_token(&self, request: v1::CreateTokenRequest) -> Result<v1::Token, v1::Error> {
        let keyless =
            || ErrorReason::PermissionDenied.because("tokens need keys: set required = true under [auth]");
        let credential = self.credential.as_ref().ok_or_else(keyless)?;
        if credential.key.tenant != self.tenant {
            return Err(ErrorReason::PermissionDenied.because("a key makes tokens only for its own tenant"));
        }
        credential.make_token(request).await
    }

    /// The part of a claim's or a reply's authorization that depends on what the request turns out to be.
    pub fn may_handle(&self, request: &v1::Request, is_claimant: bool) -> Result<(), v1::Error> {
        let Some(credential) = &self.credential else { return Ok(()) };
        let is_for_end_user = request.end_user_approves
            || matches!(request.kind(), v1::RequestKind::Question | v1::RequestKind::ClientTool);
        if credential.end_user().is_some() && !is_for_end_user {
            return Err(denied(format!("a reply for the tool {:?}", request.tool)));
        }
        let scopes = to_handle(request.kind(), is_claimant);
        scopes.iter().any(|scope| credential.has(scope)).then_some(()).ok_or_else(|| lacks(scopes[0]))
    }

    /// The tenant whose budget the caller may change so. Only the operator may name one, or change a whole tenant's.
    pub fn tenant_of_budget(&self, budget: &v1::Budget, named: &str) -> Result<TenantId, v1::Error> {
        let is_operator = self.credential.as_ref().is_none_or(|it| it.has(&Scope::Operator));
        match (budget.scope() == v1::BudgetScope::Tenant, named) {
            (true, _) if !is_operator => Err(lacks(Scope::Operator)),
            (_, "") => Ok(self.tenant.clone()),
            (true, named) => Ok(TenantId::new(check_id("tenant", named)?)),
            (false, _) => {
                Err(ErrorReason::InvalidArgument.because("tenant is only for a whole tenant's budget"))
            }
        }
    }

    /// For a long call: returns once the caller's key or token has ended, with the error that ends the call.
    pub fn revoked(&self) -> impl Future<Output = v1::Error> + Send + use<> {
        let credential = self.credential.clone();
        async move {
            match credential {
                Some(credential) => Box::pin(credential.ended()).await,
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
