//! One call as one HTTP request.

use std::sync::Arc;

use reqwest::{
    Client, StatusCode,
    header::{CONTENT_TYPE, HeaderMap},
};
use rewake_api::{
    limits::ERROR_MESSAGE_BYTES,
    truncate,
    v1::{ErrorReason, ToolResult},
};
use rewake_config::Tool;
use rewake_outbound::{Clients, Secrets};
use tokio::time::timeout;

use crate::{
    arguments,
    call::{BROKEN, Call, UNREACHABLE, failure},
    ends::Ends,
    kit::Entry,
};

pub struct HttpTool {
    pub entry: Arc<Entry>,
    settings: Tool,
    client: Client,
    headers: HeaderMap,
    secrets: Secrets,
}

impl HttpTool {
    /// The error completes a sentence that begins with the tool's name.
    pub fn new(name: &str, tool: &Tool, clients: &mut Clients) -> Result<Self, String> {
        let entry =
            Entry::http(name, tool).map_err(|problem| format!("has an input_schema that {problem}"))?;
        let mut secrets = Secrets::default();
        let (headers, client) = (secrets.headers(&tool.headers)?, clients.get(&tool.url)?);
        Ok(Self { entry: Arc::new(entry), settings: tool.clone(), client, headers, secrets })
    }

    pub async fn send(&self, call: Call<'_>) -> ToolResult {
        let Tool { url, timeout: patience, max_output_bytes, .. } = &self.settings;
        let limit = call.max_output_bytes.min(*max_output_bytes);
        let request = self.client.post(url.clone()).headers(self.headers.clone());
        let request = (call.headers().fold(request, |request, (name, value)| request.header(name, value)))
            .header(CONTENT_TYPE, "application/json")
            .body(arguments::body(call.arguments).to_owned());
        // With more than is shown, so that a secret that lies across a cut is recognised.
        let (mut status, mut body) = (StatusCode::OK, Ends::new(limit + self.secrets.longest()));
        let exchange = async {
            let mut response = request.send().await?;
            status = response.status();
            while let Some(chunk) = response.chunk().await? {
                body.push(&chunk);
            }
            reqwest::Result::Ok(())
        };
        match timeout(*patience, exchange).await {
            Ok(Ok(())) => self.result(status, body, "", limit),
            Ok(Err(error)) => {
                let unsent = error.is_connect() || error.is_builder();
                // The cause may name the tool's host, so it goes to the operator and not to the model.
                tracing::warn!(tool = call.name, call = call.id, error = ?error.without_url(), "tool call failed");
                if unsent {
                    return call.unsent(ErrorReason::ToolFailed, UNREACHABLE, limit);
                }
                failure(ErrorReason::ToolFailed, BROKEN.into(), limit, true)
            }
            // The tool has answered, with more than can be shown.
            Err(_) if body.total_bytes > (limit + self.secrets.longest()) as u64 => {
                self.result(status, body, &format!("\n[still unfinished after {patience:?}]"), limit)
            }
            Err(_) => {
                let message = format!("The tool did not answer within {patience:?}.");
                failure(ErrorReason::ToolTimeout, message, limit, true)
            }
        }
    }

    fn result(&self, status: StatusCode, body: Ends, unfinished: &str, limit: usize) -> ToolResult {
        let total_bytes = body.total_bytes;
        let mut text = self.secrets.hide(body.into_text());
        if !unfinished.is_empty() {
            // It may break off within a secret.
            text.truncate(text.floor_char_boundary(text.len() - self.secrets.longest()));
            text += unfinished;
        }
        if status.is_success() {
            return ToolResult {
                output: truncate::fit_ends(text, limit, total_bytes),
                ..ToolResult::default()
            };
        }
        let limit = limit.min(ERROR_MESSAGE_BYTES);
        let message = truncate::fit_ends(format!("HTTP {status}: {text}"), limit, total_bytes);
        // These come from a gateway that lost the tool's own answer.
        let outcome_unknown = matches!(status, StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT);
        failure(ErrorReason::ToolFailed, message, limit, outcome_unknown)
    }
}
