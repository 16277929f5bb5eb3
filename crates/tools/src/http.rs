//! One call as one HTTP request.

use std::time::Duration;

use reqwest::{Client, Response, StatusCode, header::CONTENT_TYPE, redirect, retry};
use rewake_api::{
    limits::ERROR_MESSAGE_BYTES,
    truncate,
    v1::{ErrorReason, ToolResult},
};
use rewake_config::Tool;

use crate::{Call, arguments};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than common servers' keep-alive: a call that meets a closing connection cannot be sent again.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

pub fn client(uses_tls: bool) -> reqwest::Result<Client> {
    // This fails only if a provider is installed already, which serves as well.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = Client::builder()
        .user_agent(concat!("rewake/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .tcp_nodelay(true)
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(POOL_IDLE_TIMEOUT);
    // Loading the system's certificates fails on a machine that has none.
    if uses_tls { builder.build() } else { builder.tls_certs_only([]).build() }
}

/// A response, read to its end or to just past the limit.
struct Answer {
    status: StatusCode,
    text: String,
    total_bytes: Option<u64>,
}

pub async fn send(client: &Client, tool: &Tool, call: Call<'_>) -> ToolResult {
    let limit = call.max_output_bytes.min(tool.max_output_bytes);
    let error_limit = limit.min(ERROR_MESSAGE_BYTES);
    let failure = |reason: ErrorReason, message, outcome_unknown| ToolResult {
        output: String::new(),
        error: Some(reason.because(truncate::fit(message, error_limit))),
        outcome_unknown,
        files: Vec::new(),
    };
    let request = client
        .post(tool.url.clone())
        .header(CONTENT_TYPE, "application/json")
        .header("idempotency-key", call.id)
        .body(arguments::body(call.arguments).to_owned());
    match tokio::time::timeout(tool.timeout, async { read(request.send().await?, limit).await }).await {
        Ok(Ok(Answer { status, text, total_bytes })) if status.is_success() => {
            ToolResult { output: truncate::fit_start(text, limit, total_bytes), ..ToolResult::default() }
        }
        Ok(Ok(Answer { status, text, total_bytes })) => {
            let message = truncate::fit_start(format!("HTTP {status}: {text}"), error_limit, total_bytes);
            // These come from a gateway that lost the tool's own answer.
            let outcome_unknown = matches!(status, StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT);
            failure(ErrorReason::ToolFailed, message, outcome_unknown)
        }
        Ok(Err(error)) => {
            let unsent = error.is_connect() || error.is_builder();
            // The cause may name the tool's host, so it goes to the operator and not to the model.
            tracing::warn!(tool = call.name, call = call.id, error = ?error.without_url(), "tool call failed");
            let message = if unsent {
                "The tool could not be reached. The call was not sent."
            } else {
                "The connection broke before the tool's answer was complete."
            };
            failure(ErrorReason::ToolFailed, message.into(), !unsent)
        }
        Err(_) => failure(
            ErrorReason::ToolTimeout,
            format!("The tool did not answer within {:?}.", tool.timeout),
            true,
        ),
    }
}

async fn read(mut response: Response, limit: usize) -> reqwest::Result<Answer> {
    let (status, total_bytes) = (response.status(), response.content_length());
    let mut body = Vec::new();
    while body.len() <= limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk[..chunk.len().min(limit + 1 - body.len())]);
    }
    Ok(Answer { status, text: String::from_utf8_lossy(&body).into_owned(), total_bytes })
}
