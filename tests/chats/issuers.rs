//! The tokens of an identity provider.

use std::{
    sync::{Arc, Mutex},
    time::UNIX_EPOCH,
};

use axum::{Json, Router, routing::get};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use ring::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair},
};

use super::*;

struct Signer(&'static str, EcdsaKeyPair);

impl Signer {
    fn new(id: &'static str) -> Self {
        let document = EcdsaKeyPair::generate_pkcs8(&ES256, &SystemRandom::new()).unwrap();
        Self(id, EcdsaKeyPair::from_pkcs8(&ES256, document.as_ref(), &SystemRandom::new()).unwrap())
    }

    fn jwk(&self) -> Value {
        let (x, y) = self.1.public_key().as_ref()[1..].split_at(32);
        json!({ "kty": "EC", "crv": "P-256", "kid": self.0, "use": "sig", "x": BASE64.encode(x), "y": BASE64.encode(y) })
    }

    /// `changes` replace the claims of a good token.
    fn sign(&self, algorithm: &str, changes: Value) -> String {
        let exp = UNIX_EPOCH.elapsed().unwrap().as_secs() + 600;
        let mut claims =
            json!({ "iss": "https://id.example.com", "aud": ["other", "chat"], "user": "ann", "exp": exp });
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let signed = [json!({ "alg": algorithm, "kid": self.0 }), claims]
            .map(|part| BASE64.encode(part.to_string()))
            .join(".");
        format!("{signed}.{}", BASE64.encode(self.1.sign(&SystemRandom::new(), signed.as_bytes()).unwrap()))
    }
}

/// Returns what the provider publishes, for the test to change.
async fn start(first: &Signer) -> (Cluster, Arc<Mutex<Value>>) {
    let published = Arc::new(Mutex::new(json!({ "keys": [{ "kty": "unheard-of" }, first.jwk()] })));
    let (listener, keys) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), published.clone());
    let issuer = format!(
        "[auth.issuers.app]\nissuer = 'https://id.example.com'\naudience = 'chat'\ntenant = 'acme'\n\
         subject_claim = 'user'\njwks_url = 'http://{}/jwks'",
        listener.local_addr().unwrap()
    );
    let router = Router::new().route("/jwks", get(async move || Json(keys.lock().unwrap().clone())));
    tokio::spawn(axum::serve(listener, router).into_future());
    (builder(&Gate::new()).config(REQUIRE_KEYS).config(&issuer).start().await, published)
}

#[tokio::test]
async fn its_user_chats_in_the_configured_tenant_through_a_rotation_and_an_outage() {
    let (old, new) = (Signer::new("old"), Signer::new("new"));
    let (cluster, published) = start(&old).await;
    let user = |signer: &Signer| client(&cluster).showing(&signer.sign("ES256", json!({})));
    assert_eq!(answer(&turn(&user(&old), "s", "hi").await), "hi");
    assert_eq!(cluster.db.count("sessions WHERE tenant = 'acme' AND subject = 'ann'").await, 1);
    let internal = user(&old).try_call("CreateSession", json!({ "agent": "internal" })).await;
    assert_refused(internal, Code::PermissionDenied, "internal");

    *published.lock().unwrap() = json!("down for maintenance");
    assert_refused(user(&new).try_call("ListSessions", json!({})).await, Code::Unavailable, "keys");
    user(&old).call("ListSessions", json!({})).await;

    *published.lock().unwrap() = json!({ "keys": [new.jwk()] });
    assert_eq!(user(&new).call("ListSessions", json!({})).await["sessions"][0]["id"], "s");
    assert_refused(
        user(&old).try_call("ListSessions", json!({})).await,
        Code::Unauthenticated,
        "no such key",
    );
}

#[tokio::test]
async fn a_token_that_is_not_for_rewake_or_not_from_the_provider_is_refused() {
    let signer = Signer::new("key");
    let (cluster, _) = start(&signer).await;
    for (token, cause) in [
        (signer.sign("ES256", json!({ "aud": "other" })), "aud"),
        (signer.sign("ES256", json!({ "iss": "https://id.example.org" })), "iss"),
        (signer.sign("ES256", json!({ "iss": "rewake" })), "not valid"),
        (signer.sign("ES256", json!({ "exp": 1_000_000_000 })), "expired"),
        (signer.sign("ES256", json!({ "exp": null })), "exp"),
        (signer.sign("ES256", json!({ "nbf": 99_000_000_000u64 })), "not valid"),
        (signer.sign("ES256", json!({ "user": "" })), "user"),
        (signer.sign("ES256", json!({ "user": "a\0b" })), "subject"),
        (signer.sign("HS256", json!({})), "shared secret"),
        (signer.sign("RS256", json!({})), "not valid"),
        (signer.sign("none", json!({})), "not valid"),
        (Signer::new("key").sign("ES256", json!({})), "not valid"),
    ] {
        assert_refused(
            client(&cluster).showing(&token).try_call("ListSessions", json!({})).await,
            Code::Unauthenticated,
            cause,
        );
    }
}
