//! The tokens of an identity provider.

use std::{
    process::Command,
    sync::{Arc, Mutex},
    time::UNIX_EPOCH,
};

use axum::{Json, Router, routing::get};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64},
};
use ring::{
    rand::SystemRandom,
    rsa,
    signature::{
        ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RSA_PKCS1_SHA256,
        RSA_PSS_SHA256, RsaEncoding,
    },
};

use super::*;

type Sign = Box<dyn Fn(&[u8]) -> Vec<u8>>;

/// The public key as its provider publishes it, and what signs with the private one.
struct Signer(Value, Sign);

impl Signer {
    fn new(id: &str) -> Self {
        let document = EcdsaKeyPair::generate_pkcs8(&ES256, &SystemRandom::new()).unwrap();
        let key = EcdsaKeyPair::from_pkcs8(&ES256, document.as_ref(), &SystemRandom::new()).unwrap();
        let (x, y) = key.public_key().as_ref()[1..].split_at(32);
        let jwk = json!({ "kty": "EC", "crv": "P-256", "kid": id, "use": "sig", "x": BASE64.encode(x), "y": BASE64.encode(y) });
        Self(jwk, Box::new(move |bytes| key.sign(&SystemRandom::new(), bytes).unwrap().as_ref().into()))
    }

    fn edwards(id: &str) -> Self {
        let key = Ed25519KeyPair::from_seed_unchecked(&rand::random::<[u8; 32]>()).unwrap();
        let jwk = json!({ "kty": "OKP", "crv": "Ed25519", "kid": id, "x": BASE64.encode(key.public_key()) });
        Self(jwk, Box::new(move |bytes| key.sign(bytes).as_ref().into()))
    }

    fn rsa(id: &str, bits: u32, padding: &'static dyn RsaEncoding) -> Self {
        let size = format!("rsa_keygen_bits:{bits}");
        let output =
            Command::new("openssl").args(["genpkey", "-algorithm", "RSA", "-pkeyopt", &size]).output();
        let pem = String::from_utf8(output.expect("this test needs the openssl command").stdout).unwrap();
        let document: String = pem.lines().filter(|line| !line.starts_with('-')).collect();
        let key = rsa::KeyPair::from_pkcs8(&BASE64_STANDARD.decode(document).unwrap()).unwrap();
        let rsa::PublicKeyComponents::<Vec<u8>> { n, e } = key.public().into();
        let jwk = json!({
            "kty": "RSA", "kid": id, "use": "sig", "n": BASE64.encode(&n), "e": BASE64.encode(e),
            "x5t": id, "x5c": ["AAAA"], "issuer": "https://id.example.com",
        });
        let sign = move |bytes: &[u8]| {
            let mut signature = vec![0; n.len()];
            key.sign(padding, &SystemRandom::new(), bytes, &mut signature).unwrap();
            signature
        };
        Self(jwk, Box::new(sign))
    }

    fn jwk(&self) -> Value {
        self.0.clone()
    }

    /// `changes` replace the claims of a good token.
    fn sign(&self, algorithm: &str, changes: Value) -> String {
        let exp = UNIX_EPOCH.elapsed().unwrap().as_secs() + 600;
        let mut claims =
            json!({ "iss": "https://id.example.com", "aud": ["other", "chat"], "user": "ann", "exp": exp });
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let signed = [json!({ "alg": algorithm, "kid": self.0["kid"] }), claims]
            .map(|part| BASE64.encode(part.to_string()))
            .join(".");
        format!("{signed}.{}", BASE64.encode(self.1(signed.as_bytes())))
    }
}

/// Returns what the provider publishes, for the test to change.
async fn start(first: &Signer, keys_of_issuer: &str) -> (Cluster, Arc<Mutex<Value>>) {
    let published = Arc::new(Mutex::new(json!({ "keys": [{ "kty": "unheard-of" }, first.jwk()] })));
    let (listener, keys) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), published.clone());
    let issuer = format!(
        "[auth.issuers.app]\nissuer = 'https://id.example.com'\naudience = 'chat'\ntenant = 'acme'\n\
         subject_claim = 'user'\njwks_url = 'http://{}/jwks'\n{keys_of_issuer}",
        listener.local_addr().unwrap()
    );
    let router = Router::new().route("/jwks", get(async move || Json(keys.lock().unwrap().clone())));
    tokio::spawn(axum::serve(listener, router).into_future());
    (builder(&Gate::new()).config(REQUIRE_KEYS).config(&issuer).start().await, published)
}

/// A cluster that trusts a provider for the tenant `acme`, and that provider's tokens for these users.
pub async fn with_users<const N: usize>(users: [&str; N], config: &str) -> (Cluster, [String; N]) {
    let signer = Signer::new("key");
    (start(&signer, config).await.0, users.map(|user| signer.sign("ES256", json!({ "user": user }))))
}

#[tokio::test]
async fn its_user_chats_in_the_configured_tenant_through_a_rotation_and_an_outage() {
    let (old, new) = (Signer::new("old"), Signer::new("new"));
    let (cluster, published) = start(&old, "").await;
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
async fn each_usual_kind_of_key_signs_in_the_same_user_under_the_prefix() {
    let signers = [
        ("ES256", Signer::new("ec")),
        ("EdDSA", Signer::edwards("ed")),
        ("RS256", Signer::rsa("rs", 2048, &RSA_PKCS1_SHA256)),
        ("PS256", Signer::rsa("ps", 3072, &RSA_PSS_SHA256)),
    ];
    let (cluster, published) = start(&signers[0].1, "subject_prefix = 'app:'").await;
    *published.lock().unwrap() = json!({ "keys": signers.each_ref().map(|(_, signer)| signer.jwk()) });

    for (algorithm, signer) in &signers {
        let user = client(&cluster).showing(&signer.sign(algorithm, json!({ "user": 7 })));
        assert_eq!(user.call("CreateSession", json!({})).await["subject"], "app:7", "{algorithm}");
    }
}

#[tokio::test]
async fn a_token_that_is_not_for_rewake_or_not_from_the_provider_is_refused() {
    let signer = Signer::new("key");
    let (cluster, _) = start(&signer, "").await;
    for (token, cause) in [
        (signer.sign("ES256", json!({ "aud": "other" })), "aud"),
        (signer.sign("ES256", json!({ "iss": "https://id.example.org" })), "iss"),
        (signer.sign("ES256", json!({ "iss": "rewake" })), "key is unknown"),
        (signer.sign("ES256", json!({ "exp": 1_000_000_000 })), "expired"),
        (signer.sign("ES256", json!({ "exp": null })), "exp"),
        (signer.sign("ES256", json!({ "nbf": 99_000_000_000u64 })), "nbf is in the future"),
        (signer.sign("ES256", json!({ "user": "" })), "user"),
        (signer.sign("ES256", json!({ "user": "a\0b" })), "subject"),
        (signer.sign("HS256", json!({})), "shared secret"),
        (signer.sign("RS256", json!({})), "not valid"),
        (signer.sign("none", json!({})), "not valid"),
        (Signer::new("key").sign("ES256", json!({})), "signature is not from"),
    ] {
        assert_refused(
            client(&cluster).showing(&token).try_call("ListSessions", json!({})).await,
            Code::Unauthenticated,
            cause,
        );
    }
}
