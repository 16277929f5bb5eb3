//! The tokens that keys make for end users.
//!
//! A token is a JWT, signed with an Ed25519 key that follows from the API key. Only the public half is stored, so a token
//! needs no row, and a copy of the database can make none.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use rewake_api::{
    check_id,
    v1::{self, Error, ErrorReason},
};
use rewake_store::KeyName;
use ring::{
    hmac,
    signature::{Ed25519KeyPair, KeyPair},
};
use serde::{Deserialize, Serialize};

use crate::{
    Credential, EndUser, Keys,
    credential::{Holder, token_expired, token_lost_its_key},
    validate::{self, invalid},
};

/// The `iss` of these tokens.
pub const OWN_ISSUER: &str = "rewake";
const USUAL_LIFETIME: Duration = Duration::from_secs(15 * 60);
const LIFETIMES: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(24 * 3600);
const MAX_AGENTS: usize = 16;
/// What PKCS #8 puts before an Ed25519 seed (RFC 8410).
const PKCS8_HEADER: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

#[derive(Serialize, Deserialize)]
struct Claims {
    iss: String,
    sub: String,
    exp: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    agents: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    session: Option<String>,
}

pub fn invalid_token(why: impl std::fmt::Display) -> Error {
    ErrorReason::Unauthenticated.because(format!("the token is not valid: {why}"))
}

/// The end of a token with this `exp`, unless that has come.
pub fn unexpired(exp: u64) -> Result<SystemTime, Error> {
    let end = UNIX_EPOCH + Duration::from_secs(exp.min(u64::from(u32::MAX) * 4));
    (SystemTime::now() < end).then_some(end).ok_or_else(token_expired)
}

impl Credential {
    pub async fn of_token(keys: &Arc<Keys>, token: &str) -> Result<Self, Error> {
        let id = jsonwebtoken::decode_header(token).map_err(invalid_token)?.kid.unwrap_or_default();
        let name = KeyName::Signer(check_id("kid", &id).map_err(invalid_token)?.into());
        let key = keys.find(&name).await?.ok_or_else(token_lost_its_key)?;
        let public_key = DecodingKey::from_ed_der(key.token_key.as_deref().unwrap_or_default());
        let validation = Validation { validate_exp: false, ..Validation::new(Algorithm::EdDSA) };
        let claims: Claims =
            jsonwebtoken::decode(token, &public_key, &validation).map_err(invalid_token)?.claims;
        // Whoever has the key can sign by themselves, and must get no more that way.
        if !key.scopes.contains(&rewake_api::Scope::Manage) || check_id("sub", &claims.sub).is_err() {
            return Err(invalid_token("its key could not have made it"));
        }
        let user = EndUser {
            subject: claims.sub,
            agents: claims.agents,
            session: claims.session,
            expires: unexpired(claims.exp)?,
        };
        Ok(Self { key, holder: Holder::EndUser(user.into()), source: Some((keys.clone(), name)) })
    }

    pub(crate) async fn make_token(&self, request: v1::CreateTokenRequest) -> Result<v1::Token, Error> {
        let (Holder::Backend(secret), Some((keys, _))) = (&self.holder, &self.source) else {
            return Err(ErrorReason::PermissionDenied.because("only a key can make a token"));
        };
        let mut claims = claims_for(request)?;
        claims.exp = self.key.expires.map_or(claims.exp, |end| claims.exp.min(end.seconds.unsigned_abs()));
        let seed = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), b"rewake token key");
        let unsigned = || ErrorReason::Internal.because("the token could not be signed");
        if self.key.token_key.is_none() {
            let pair = Ed25519KeyPair::from_seed_unchecked(seed.as_ref()).map_err(|_| unsigned())?;
            keys.store.set_token_key(&self.key.id, pair.public_key().as_ref()).await?;
        }
        let header = Header { kid: Some(self.key.id.clone()), ..Header::new(Algorithm::EdDSA) };
        let private_key = EncodingKey::from_ed_der(&[PKCS8_HEADER, seed.as_ref()].concat());
        let token = jsonwebtoken::encode(&header, &claims, &private_key).map_err(|_| unsigned())?;
        Ok(v1::Token { token, expire_time: Some((UNIX_EPOCH + Duration::from_secs(claims.exp)).into()) })
    }
}

fn claims_for(
    v1::CreateTokenRequest { subject, lifetime, agents, session_id }: v1::CreateTokenRequest,
) -> Result<Claims, Error> {
    check_id("subject", &subject)?;
    validate::optional_id("session_id", &session_id)?;
    validate::at_most("agents", agents.len(), MAX_AGENTS, "entries")?;
    agents.iter().try_for_each(|agent| check_id("agents", agent).map(drop))?;
    let lifetime = lifetime
        .map_or(Some(USUAL_LIFETIME), |given| given.try_into().ok())
        .filter(|it| LIFETIMES.contains(it));
    let end = UNIX_EPOCH.elapsed().unwrap_or_default()
        + lifetime.ok_or_else(|| invalid("lifetime must be from a second to a day"))?;
    let session = Some(session_id).filter(|id| !id.is_empty());
    Ok(Claims { iss: OWN_ISSUER.into(), sub: subject, exp: end.as_secs_f64().ceil() as u64, agents, session })
}
