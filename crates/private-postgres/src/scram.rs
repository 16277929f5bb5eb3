//! The form in which the server stores its password.

use base64::{Engine, engine::general_purpose::STANDARD};
use ring::{digest, hmac};

/// A SCRAM-SHA-256 verifier (RFC 5802) of one iteration.
///
/// Postgres would choose 4,096, which clients repeat for each connection. They slow down the guessing of a weak
/// password, and add nothing to 128 random bits.
pub fn verifier(password: &str) -> String {
    let sign = |key: &[u8], message: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message);
    let salt = rand::random::<[u8; 16]>();
    let salted = sign(password.as_bytes(), &[&salt[..], &1_u32.to_be_bytes()].concat());
    let stored_key = digest::digest(&digest::SHA256, sign(salted.as_ref(), b"Client Key").as_ref());
    let server_key = sign(salted.as_ref(), b"Server Key");
    let [salt, stored_key, server_key] =
        [&salt, stored_key.as_ref(), server_key.as_ref()].map(|bytes| STANDARD.encode(bytes));
    format!("SCRAM-SHA-256$1:{salt}${stored_key}:{server_key}")
}
