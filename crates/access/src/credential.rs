//! What a caller has proved: a key, a token that a key made, or an identity provider's token.

use std::{future::pending, sync::Arc, time::SystemTime};

use rewake_api::{
    Scope,
    v1::{Error, ErrorReason},
};
use rewake_session::TenantId;
use rewake_store::{ApiKey, KeyHash, KeyName};

use crate::{EndUser, Keys, keys::unknown_key};

/// The most that an end user has. `manage` only lets them delete their own sessions.
const END_USER_SCOPES: [Scope; 4] = [Scope::Read, Scope::Prompt, Scope::Approve, Scope::Manage];

/// It was good when its call began.
#[derive(Clone)]
pub struct Credential {
    /// For a token, the key that made it or a stand-in for its provider.
    pub(crate) key: Arc<ApiKey>,
    pub(crate) holder: Holder,
    /// Where to see whether the key is still good.
    pub(crate) source: Option<(Arc<Keys>, KeyName)>,
}

#[derive(Clone)]
pub(crate) enum Holder {
    /// With the key itself, which its tokens are signed by.
    Backend(Arc<str>),
    EndUser(Arc<EndUser>),
}

pub fn token_expired() -> Error {
    ErrorReason::TokenExpired.because("the token has expired; get another")
}

/// Its holder may well get another, from the key that has taken its key's place.
pub(crate) fn token_lost_its_key() -> Error {
    ErrorReason::TokenExpired
        .because("the token's key is unknown or revoked, or has expired; get another token")
}

impl Credential {
    pub async fn of_key(keys: &Arc<Keys>, secret: &str) -> Result<Self, Error> {
        let name = KeyName::Secret(KeyHash::of(secret.as_bytes()));
        let key = keys.find(&name).await?.ok_or_else(unknown_key)?;
        Ok(Self { key, holder: Holder::Backend(secret.into()), source: Some((keys.clone(), name)) })
    }

    /// For an end user whose identity provider has vouched for them.
    pub fn of_issuer(name: &str, tenant: TenantId, user: EndUser) -> Self {
        let key = ApiKey {
            id: format!("issuer:{name}"),
            tenant,
            scopes: END_USER_SCOPES.into(),
            ..ApiKey::default()
        };
        Self { key: key.into(), holder: Holder::EndUser(user.into()), source: None }
    }

    pub(crate) fn end_user(&self) -> Option<&Arc<EndUser>> {
        if let Holder::EndUser(user) = &self.holder { Some(user) } else { None }
    }

    pub(crate) fn has(&self, scope: &Scope) -> bool {
        self.key.scopes.contains(scope) && (self.end_user().is_none() || END_USER_SCOPES.contains(scope))
    }

    /// Returns once it is no longer good, with the error that ends a long call.
    pub(crate) async fn ended(self) -> Error {
        let expiry = async {
            let Some(user) = self.end_user() else { return pending().await };
            tokio::time::sleep(user.expires.duration_since(SystemTime::now()).unwrap_or_default()).await;
            token_expired()
        };
        let revocation = async {
            let Some((keys, name)) = self.source.clone() else { return pending().await };
            keys.ended(name).await;
            if self.end_user().is_some() { token_lost_its_key() } else { unknown_key() }
        };
        tokio::select! {
            error = expiry => error,
            error = revocation => error,
        }
    }
}
