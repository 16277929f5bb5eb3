//! Verifies the tokens of identity providers, with the keys that each publishes.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jsonwebtoken::{
    Algorithm, DecodingKey, Validation,
    errors::ErrorKind,
    jwk::{AlgorithmParameters, Jwk, PublicKeyUse},
};
use parking_lot::Mutex;
use rewake_access::{Credential, EndUser, invalid_token, unexpired};
use rewake_api::{
    check_id,
    v1::{Error, ErrorReason},
};
use rewake_config::{Config, Issuer};
use rewake_outbound::{Clients, Requests, root_cause};
use rewake_session::TenantId;
use serde_json::Value;

use crate::ServeError;

/// Keys are fetched again in the background after this long, which is how one that was withdrawn ends.
const FRESH_FOR: Duration = Duration::from_secs(300);
/// While they cannot be fetched, those from before go on for this long.
const GOOD_FOR: Duration = Duration::from_secs(24 * 3600);
/// Made-up key ids must not flood the provider.
const FETCH_PAUSE: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const KEY_SET_BYTES: usize = 1024 * 1024;

pub struct Issuers(Vec<Arc<Provider>>);

struct Provider {
    name: String,
    settings: Issuer,
    client: reqwest::Client,
    keys: Mutex<Option<(Instant, Vec<Jwk>)>>,
    /// When the last fetch began. The lock lets callers share one.
    tried: tokio::sync::Mutex<Option<Instant>>,
}

impl Issuers {
    pub fn new(config: &Config) -> Result<Self, ServeError> {
        let mut clients = Clients::new(Requests::Repeatable);
        let providers = config.auth.issuers.iter().map(|(name, settings)| {
            let client = clients
                .get(&settings.jwks_url)
                .map_err(|why| ServeError::Setup(format!("the issuer {name:?} {why}")))?;
            let (name, settings) = (name.clone(), settings.clone());
            Ok(Arc::new(Provider {
                name,
                settings,
                client,
                keys: Mutex::default(),
                tried: Default::default(),
            }))
        });
        providers.collect::<Result<_, _>>().map(Self)
    }

    /// `claimed` is the token's claims, which only choose the provider until they are verified.
    pub async fn authenticate(&self, token: &str, claimed: &Value) -> Result<Credential, Error> {
        let is_named = |provider: &&Arc<Provider>| {
            let Issuer { issuer, audience, .. } = &provider.settings;
            let audiences =
                claimed["aud"].as_array().map_or(std::slice::from_ref(&claimed["aud"]), Vec::as_slice);
            claimed["iss"] == **issuer && audiences.iter().any(|named| *named == **audience)
        };
        let provider = self
            .0
            .iter()
            .find(is_named)
            .ok_or_else(|| invalid_token("no section of [auth.issuers] has its iss and aud"))?;
        provider.verify(token).await
    }
}

impl Provider {
    async fn verify(self: &Arc<Self>, token: &str) -> Result<Credential, Error> {
        let Issuer { issuer, audience, tenant, subject_claim, subject_prefix, agents, .. } = &self.settings;
        let header = jsonwebtoken::decode_header(token).map_err(invalid_token)?;
        if matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512) {
            return Err(invalid_token("it must be signed with a private key, and not a shared secret"));
        }
        let key = DecodingKey::from_jwk(&self.key(header.kid.as_deref()).await?).map_err(invalid_token)?;
        let mut validation =
            Validation { validate_exp: false, validate_nbf: true, ..Validation::new(header.alg) };
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[issuer]);
        validation.set_audience(&[audience]);
        let claims: Value = jsonwebtoken::decode(token, &key, &validation).map_err(in_words)?.claims;
        let subject = match &claims[subject_claim] {
            Value::String(id) if !id.is_empty() => format!("{subject_prefix}{id}"),
            Value::Number(id) => format!("{subject_prefix}{id}"),
            _ => return Err(invalid_token(format!("its claim {subject_claim:?} is missing or empty"))),
        };
        check_id("its subject", &subject).map_err(invalid_token)?;
        let expires = unexpired(claims["exp"].as_f64().unwrap_or_default() as u64)?;
        let user = EndUser { subject, agents: agents.clone(), session: None, expires };
        Ok(Credential::of_issuer(&self.name, TenantId::new(tenant), user))
    }

    async fn key(self: &Arc<Self>, id: Option<&str>) -> Result<Jwk, Error> {
        let asked = Instant::now();
        let refresh = || tokio::spawn(self.clone().refresh(asked));
        match self.known_key(id) {
            Some((key, age)) => {
                if age > FRESH_FOR && self.tried.try_lock().is_ok() {
                    refresh();
                }
                Ok(key)
            }
            None => {
                let is_fetched = refresh().await.unwrap_or(false);
                self.known_key(id).map(|(key, _)| key).ok_or_else(|| match is_fetched {
                    true => invalid_token("its provider publishes no such key"),
                    false => ErrorReason::IssuerUnavailable
                        .because("the identity provider's keys cannot be fetched; try again"),
                })
            }
        }
    }

    /// A token with no key id needs a provider with one key.
    fn known_key(&self, id: Option<&str>) -> Option<(Jwk, Duration)> {
        let known = self.keys.lock();
        let (fetched, keys) = known.as_ref().filter(|(fetched, _)| fetched.elapsed() < GOOD_FOR)?;
        let key = keys
            .iter()
            .find(|key| id.map_or(keys.len() == 1, |id| key.common.key_id.as_deref() == Some(id)))?;
        Some((key.clone(), fetched.elapsed()))
    }

    /// Returns whether the keys are from a fetch that began after `asked`.
    async fn refresh(self: Arc<Self>, asked: Instant) -> bool {
        let mut tried = self.tried.lock().await;
        if tried.is_none_or(|tried| tried < asked) {
            tokio::time::sleep(
                tried.map_or(Duration::ZERO, |tried| FETCH_PAUSE.saturating_sub(tried.elapsed())),
            )
            .await;
            let began = *tried.insert(Instant::now());
            match self.fetch().await {
                Ok(keys) => *self.keys.lock() = Some((began, keys)),
                Err(why) => {
                    tracing::warn!(issuer = self.name, why, "cannot fetch an identity provider's keys")
                }
            }
        }
        self.keys.lock().as_ref().is_some_and(|(fetched, _)| *fetched >= asked)
    }

    /// A key of an unknown kind costs only itself.
    async fn fetch(&self) -> Result<Vec<Jwk>, String> {
        let request = self.client.get(self.settings.jwks_url.clone()).timeout(FETCH_TIMEOUT);
        let (mut response, mut body) = (request.send().await.map_err(root_cause)?, Vec::new());
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()));
        }
        while let Some(chunk) = response.chunk().await.map_err(root_cause)? {
            body.extend_from_slice(&chunk);
            if body.len() > KEY_SET_BYTES {
                return Err(format!("its answer has more than {KEY_SET_BYTES} bytes"));
            }
        }
        let set: Value =
            serde_json::from_slice(&body).map_err(|error| format!("its answer is not JSON: {error}"))?;
        let keys = set["keys"].as_array().ok_or("its answer has no \"keys\"")?;
        let signs = |key: &Jwk| {
            matches!(key.common.public_key_use, None | Some(PublicKeyUse::Signature))
                && !matches!(key.algorithm, AlgorithmParameters::OctetKey(_))
        };
        Ok(keys.iter().filter_map(|key| serde_json::from_value(key.clone()).ok()).filter(signs).collect())
    }
}

fn in_words(error: jsonwebtoken::errors::Error) -> Error {
    match error.kind() {
        ErrorKind::ImmatureSignature => invalid_token("its nbf is in the future"),
        ErrorKind::InvalidSignature => invalid_token("its signature is not from its provider's key"),
        _ => invalid_token(error),
    }
}
