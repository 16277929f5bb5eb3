//! One server's secrets, which are kept out of what that server says.

use std::{cmp::Reverse, collections::BTreeMap, env};

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use rewake_config::Header;

/// Shorter values are placeholders, and hiding them would garble ordinary words.
const MIN_SECRET_BYTES: usize = 4;

/// Longest first, as one may hold another.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Adds the secret as it is, and as a JSON string would hold it.
    pub fn add(&mut self, secret: &str) {
        if secret.len() >= MIN_SECRET_BYTES {
            let quoted = serde_json::Value::from(secret).to_string();
            self.0.extend([secret.into(), quoted[1..quoted.len() - 1].into()]);
            self.0.sort_by_key(|secret| Reverse(secret.len()));
            self.0.dedup();
        }
    }

    /// Reads a value from the environment, if it is a secret. The error completes a sentence that begins with
    /// the server's name.
    pub fn resolve(&mut self, value: &Header) -> Result<String, String> {
        let (variable, prefix) = match value {
            Header::Text(text) => return Ok(text.clone()),
            Header::Env { variable, prefix } => (variable, prefix),
        };
        let found = env::var(variable).unwrap_or_default();
        let secret = found.trim();
        if secret.is_empty() {
            return Err(format!("needs the environment variable {variable}, which is unset or empty"));
        }
        self.add(secret);
        Ok(format!("{prefix}{secret}"))
    }

    pub fn headers(&mut self, configured: &BTreeMap<String, Header>) -> Result<HeaderMap, String> {
        let mut headers = HeaderMap::new();
        for (name, header) in configured {
            let invalid = || format!("has a value for the header {name:?} that HTTP cannot carry");
            let mut value = HeaderValue::try_from(self.resolve(header)?).map_err(|_| invalid())?;
            value.set_sensitive(true);
            let name = HeaderName::try_from(name).map_err(|_| invalid())?;
            headers.try_insert(name, value).map_err(|_| invalid())?;
        }
        Ok(headers)
    }

    /// How far past a cut to read, so that a secret that lies across the cut is recognised.
    pub fn longest(&self) -> usize {
        self.0.first().map_or(0, String::len)
    }

    /// Keeps the length, so that nothing from past a cut moves before it.
    pub fn hide(&self, text: String) -> String {
        self.0.iter().fold(text, |text, secret| text.replace(secret, &"*".repeat(secret.len())))
    }
}
