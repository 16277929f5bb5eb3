//! One configured provider: where it is, its key, and how its failures are worded.

use std::time::Duration;

use reqwest::{
    Url,
    header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue},
};
use rewake_api::v1::ErrorReason;
use rewake_config::Provider;

use crate::{
    Failure,
    assembly::Assembly,
    failure::Fault,
    format::{self, Format},
};

/// Shorter values are placeholders, and removing them would garble ordinary words.
const MIN_SECRET_BYTES: usize = 4;

pub(crate) struct Endpoint {
    pub format: &'static dyn Format,
    pub url: Url,
    pub idle_timeout: Duration,
    name: String,
    key_variable: Option<String>,
    /// `None` when the key's variable holds no usable key.
    headers: Option<HeaderMap>,
    secrets: Vec<String>,
}

impl Endpoint {
    /// `key` is the value of the provider's key variable.
    pub fn new(name: &str, provider: &Provider, key: Option<&str>) -> Self {
        let format = format::of(provider.api);
        let mut url = provider.base_url.clone();
        url.set_path(&format!("{}/{}", provider.base_url.path().trim_end_matches('/'), format.path()));

        let key = key.map(str::trim).filter(|key| !key.is_empty());
        let usable = key.is_some() || provider.api_key_env.is_none();
        let in_url = url.query_pairs().map(|(_, value)| value.into_owned());
        let mut secrets: Vec<_> =
            key.into_iter().chain(url.password()).map(String::from).chain(in_url).collect();
        secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
        Self {
            format,
            url,
            idle_timeout: provider.idle_timeout,
            name: name.into(),
            key_variable: provider.api_key_env.clone(),
            headers: headers(format, key).filter(|_| usable),
            secrets,
        }
    }

    pub fn headers(&self) -> Result<HeaderMap, Fault> {
        let no_key = || Fault::new(ErrorReason::ModelUnauthorized, "the key is unset, empty or malformed");
        self.headers.clone().ok_or_else(no_key)
    }

    /// The URL without the places where credentials can be.
    pub fn public_url(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }

    pub fn failure(&self, fault: Fault, reply: &Assembly<'_>) -> Failure {
        let detail =
            self.secrets.iter().fold(fault.detail, |text, secret| text.replace(secret, "[redacted]"));
        let advice = match (fault.reason, &self.key_variable) {
            (ErrorReason::ModelUnauthorized, Some(variable)) => {
                format!(" (check the environment variable {variable} where the runner runs)")
            }
            (ErrorReason::ModelUnauthorized, None) => " (no key was sent: set api_key_env)".into(),
            _ => String::new(),
        };
        Failure {
            error: fault.reason.because(format!("provider {:?}: {detail}{advice}", self.name)),
            retry: fault.retry,
            usage: reply.usage,
            request_id: reply.request_id().into(),
        }
    }
}

fn headers(format: &dyn Format, key: Option<&str>) -> Option<HeaderMap> {
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
    if let Some(key) = key {
        let (name, value) = format.key_header(key);
        let mut value = HeaderValue::try_from(value).ok()?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Some(headers)
}
