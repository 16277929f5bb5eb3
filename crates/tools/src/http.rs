//! One call as one HTTP request.

use std::sync::Arc;

use reqwest::{
    Client, Response, StatusCode,
    header::{CONTENT_TYPE, HeaderMap},
};
use rewake_api::{
    limits::ERROR_MESSAGE_BYTES,
    truncate,
    v1::{ErrorReason, ToolResult},
};
use rewake_config::Tool;
use rewake_outbound::{Clients, Secrets};

use crate::{
    Call, arguments,
    call::{BROKEN, UNREACHABLE, failure},
    kit::Entry,
};

pub struct HttpTool {
    pub entry: Arc<Entry>,
    settings: Tool,
    client: Client,
    headers: HeaderMap,
    secrets: Secrets,
}

/// A response, read to its end or to just past the limit.
struct Answer {
    status: StatusCode,
    text: String,
    total_bytes: Option<u64>,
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
        let Tool { url, timeout, max_output_bytes, .. } = &self.settings;
        let limit = call.max_output_bytes.min(*max_output_bytes);
        let request = self.client.post(url.clone()).headers(self.headers.clone());
        let request = (call.headers().fold(request, |request, (name, value)| request.header(name, value)))
            .header(CONTENT_TYPE, "application/json")
            .body(arguments::body(call.arguments).to_owned());
        match tokio::time::timeout(*timeout, async { self.read(request.send().await?, limit).await }).await {
            Ok(Ok(Answer { status, text, total_bytes })) if status.is_success() => {
                ToolResult { output: truncate::fit_start(text, limit, total_bytes), ..ToolResult::default() }
            }
            Ok(Ok(Answer { status, text, total_bytes })) => {
                let limit = limit.min(ERROR_MESSAGE_BYTES);
                let message = truncate::fit_start(format!("HTTP {status}: {text}"), limit, total_bytes);
                // These come from a gateway that lost the tool's own answer.
                let outcome_unknown = matches!(status, StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT);
                failure(ErrorReason::ToolFailed, message, limit, outcome_unknown)
            }
            Ok(Err(error)) => {
                let unsent = error.is_connect() || error.is_builder();
                // The cause may name the tool's host, so it goes to the operator and not to the model.
                tracing::warn!(tool = call.name, call = call.id, error = ?error.without_url(), "tool call failed");
                failure(
                    ErrorReason::ToolFailed,
                    if unsent { UNREACHABLE } else { BROKEN }.into(),
                    limit,
                    !unsent,
                )
            }
            Err(_) => {
                let message = format!("The tool did not answer within {timeout:?}.");
                failure(ErrorReason::ToolTimeout, message, limit, true)
            }
        }
    }

    async fn read(&self, mut response: Response, limit: usize) -> reqwest::Result<Answer> {
        let (status, total_bytes) = (response.status(), response.content_length());
        let limit = limit + self.secrets.longest();
        let mut body = Vec::new();
        while body.len() <= limit
            && let Some(chunk) = response.chunk().await?
        {
            body.extend_from_slice(&chunk[..chunk.len().min(limit + 1 - body.len())]);
        }
        Ok(Answer {
            status,
            text: self.secrets.hide(String::from_utf8_lossy(&body).into_owned()),
            total_bytes,
        })
    }
}
