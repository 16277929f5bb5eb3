//! Sends one notice to one webhook, as Standard Webhooks specifies.

use std::time::UNIX_EPOCH;

use reqwest::{Client, header::CONTENT_TYPE};
use rewake_api::v1::Notice;
use rewake_common::ServeError;
use rewake_config::{Config, Webhook};
use rewake_outbound::{Clients, Requests, root_cause};
use standardwebhooks::{HEADER_WEBHOOK_ID, HEADER_WEBHOOK_SIGNATURE, HEADER_WEBHOOK_TIMESTAMP};

/// "whsec_" and 24 bytes in base64, which is the least that the standard allows.
const LEAST_SECRET_BYTES: usize = 6 + 32;
/// Reading an answer lets its connection be used again. A longer one is not worth that.
const ANSWER_BYTES: u64 = 64 * 1024;

pub struct Endpoint {
    pub name: String,
    pub settings: Webhook,
    client: Client,
    signers: Vec<standardwebhooks::Webhook>,
}

/// Fails as Recovery would at its start. It sends nothing.
pub fn check_webhook(name: &str, settings: &Webhook) -> Result<(), ServeError> {
    Endpoint::new(name, settings, &mut Clients::new(Requests::Repeatable)).map(drop)
}

impl Endpoint {
    /// Reads the secrets of all webhooks from the environment.
    pub fn all(config: &Config) -> Result<Vec<Self>, ServeError> {
        let mut clients = Clients::new(Requests::Repeatable);
        config.webhooks.iter().map(|(name, settings)| Self::new(name, settings, &mut clients)).collect()
    }

    fn new(name: &str, settings: &Webhook, clients: &mut Clients) -> Result<Self, ServeError> {
        let unusable = |why: String| ServeError::Setup(format!("the webhook {name:?} {why}"));
        let variables = [&settings.secret_env].into_iter().chain(&settings.old_secret_env);
        let signers =
            variables.map(|variable| signer(variable)).collect::<Result<_, _>>().map_err(unusable)?;
        let client = clients.get(&settings.url).map_err(unusable)?;
        Ok(Self { name: name.into(), settings: settings.clone(), client, signers })
    }

    /// The error says what went wrong. It has neither the URL, which may hold a secret, nor what the endpoint wrote.
    pub async fn send(&self, notice: &Notice) -> Result<(), String> {
        let data = rewake_api::to_brief_json(notice).map_err(|error| error.to_string())?;
        let (kind, time) = (notice.kind().name(), notice.create_time.unwrap_or_default());
        let body = format!(r#"{{"type":"{kind}","timestamp":"{time}","data":{data}}}"#);
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
        let signatures = self.signers.iter().map(|signer| signer.sign(&notice.cursor, now, body.as_bytes()));
        let signatures = signatures.collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?;
        let request = (self.client.post(self.settings.url.clone()).timeout(self.settings.timeout))
            .header(CONTENT_TYPE, "application/json")
            .header(HEADER_WEBHOOK_ID, &notice.cursor)
            .header(HEADER_WEBHOOK_TIMESTAMP, now)
            .header(HEADER_WEBHOOK_SIGNATURE, signatures.join(" "));
        let response = request.body(body).send().await.map_err(|error| match error.is_timeout() {
            true => format!("no answer in {:?}", self.settings.timeout),
            false => root_cause(error),
        })?;
        let status = response.status();
        if response.content_length().is_some_and(|length| length <= ANSWER_BYTES) {
            let _ = response.bytes().await;
        }
        status.is_success().then_some(()).ok_or_else(|| format!("it answered {status}"))
    }
}

fn signer(variable: &str) -> Result<standardwebhooks::Webhook, String> {
    let found = std::env::var(variable).unwrap_or_default();
    let secret = Some(found.trim())
        .filter(|secret| secret.starts_with("whsec_") && secret.len() >= LEAST_SECRET_BYTES);
    secret.and_then(|secret| standardwebhooks::Webhook::new(secret).ok()).ok_or_else(|| {
        format!(
            "needs the environment variable {variable} to hold \"whsec_\" and at least 24 bytes in base64, such as \
             whsec_$(openssl rand -base64 32)"
        )
    })
}
