//! Sorts providers' error responses into reasons, and finds out whether and when to retry.

use std::time::{Duration, SystemTime};

use reqwest::{StatusCode, header::HeaderMap};
use rewake_api::v1::ErrorReason;
use serde_json::Value;

use crate::failure::{Fault, Retry};

const QUOTA: &[&str] = &[
    "insufficient_quota",
    "credit_balance_exhausted",
    "credit balance is too low",
    "spend_limit",
    "spend limit",
    "organization_usage_limit_exceeded",
    "billing_error",
];
const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "exceeds the context window",
    "prompt is too long",
    "exceed context limit",
    "request_too_large",
    "maximum context length is",
    "context length is only",
    "exceed_context_size_error",
    "exceeds the available context size",
    "context size has been exceeded",
];
/// Local servers say these with a 500, though no retry can help.
const UNSUPPORTED_MEDIA: &[&str] = &[
    "image input is not supported",
    "does not support image",
    "unsupported content part type",
    "unsupported content[].type",
    "missing data required for image input",
    "is not a multimodal model",
    "failed to load image",
];
const BAD_KEY: &[&str] =
    &["invalid_api_key", "authentication_error", "permission_error", "api key not valid"];
const RATE_LIMIT: &[&str] = &["rate_limit", "rate limit", "slow_down", "resource_exhausted"];
const REJECTION: &[&str] = &[
    "invalid_request",
    "invalid_argument",
    "badrequest",
    "not_found",
    "content_filter",
    "invalid_prompt",
    "invalid_image",
    "image_parse_error",
    "_policy",
];

/// Classifies a response whose status is not a success.
pub(crate) fn response(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Fault {
    let mut report = Report::parse(body);
    report.status = Some(status.as_u16().into());
    report.wait = retry_after(headers).or(report.wait);

    let mut detail = format!("HTTP {}", status.as_u16());
    if !report.message.is_empty() {
        detail = format!("{detail}: {}", report.message);
    }
    if status.is_redirection() {
        detail.push_str(" (redirects are not followed: set base_url to the final address)");
    } else if status == StatusCode::NOT_FOUND {
        detail.push_str(" (check the model's name and base_url, which usually ends in /v1)");
    }

    let mut fault = Fault::new(report.reason(), detail);
    match headers.get("x-should-retry").map(|value| value.as_bytes()) {
        Some(b"false") => fault.retry = Retry::Never,
        Some(b"true") if fault.reason == ErrorReason::ModelRejected => fault.retry = Retry::Backoff,
        _ => {}
    }
    with_wait(fault, report.wait)
}

/// Classifies an error that came inside a successful response.
pub(crate) fn in_stream(body: &[u8]) -> Fault {
    let report = Report::parse(body);
    let detail = format!("error in the reply: {}", report.message);
    with_wait(Fault::new(report.reason(), detail), report.wait)
}

fn with_wait(mut fault: Fault, wait: Option<Duration>) -> Fault {
    if let (Retry::Backoff, Some(wait)) = (fault.retry, wait) {
        fault.retry = Retry::After(wait);
    }
    fault
}

/// What an error body says, whichever provider shaped it.
#[derive(Default)]
struct Report {
    message: String,
    /// The message and the codes, in lower case. Other fields may echo the conversation, so they stay out.
    clues: String,
    status: Option<u64>,
    wait: Option<Duration>,
    daily_quota: bool,
}

impl Report {
    fn parse(body: &[u8]) -> Self {
        let text = String::from_utf8_lossy(body);
        let text = text.trim();
        let Ok(json) = serde_json::from_str::<Value>(text) else {
            return Self { message: text.into(), clues: text.to_lowercase(), ..Self::default() };
        };
        let outer = json.get(0).unwrap_or(&json);
        let error = outer.get("error").filter(|error| error.is_object()).unwrap_or(outer);

        let candidates = [&error["message"], &error["error"], &error["detail"], error];
        let said = candidates.into_iter().filter_map(Value::as_str).find(|said| !said.is_empty());
        let mut message = said.unwrap_or(text).to_owned();
        // OpenRouter keeps the upstream provider's own words here.
        if let Some(upstream) = error["metadata"]["raw"].as_str() {
            message = format!("{message}: {upstream}");
        }
        let codes = [&error["type"], &error["code"], &error["status"], &error["details"]["error_code"]];
        let clues: Vec<_> = codes.into_iter().filter_map(Value::as_str).chain([message.as_str()]).collect();
        let details = || error["details"].as_array().into_iter().flatten();
        Self {
            clues: clues.join("\n").to_lowercase(),
            status: [&error["code"], &error["status_code"], &error["status"]]
                .into_iter()
                .filter_map(|code| code.as_u64().or_else(|| code.as_str()?.parse().ok()))
                .find(|code| (400..600).contains(code)),
            wait: details()
                .find_map(|detail| duration(detail["retryDelay"].as_str()?.strip_suffix('s')?, 1.0)),
            daily_quota: details()
                .filter_map(|detail| detail["violations"].as_array())
                .flatten()
                .any(|violation| violation["quotaId"].as_str().is_some_and(|id| id.contains("PerDay"))),
            message,
        }
    }

    fn mentions(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.clues.contains(phrase))
    }

    fn is_overflow(&self) -> bool {
        self.mentions(OVERFLOW)
            || (self.clues.contains("input token count") && self.clues.contains("exceeds the maximum"))
    }

    fn reason(&self) -> ErrorReason {
        match self.status {
            Some(402) if self.wait.is_some() => ErrorReason::ModelRateLimited,
            Some(402) => ErrorReason::ModelQuotaExhausted,
            _ if self.daily_quota || self.mentions(QUOTA) => ErrorReason::ModelQuotaExhausted,
            Some(429) => ErrorReason::ModelRateLimited,
            Some(413) => ErrorReason::ModelContextOverflow,
            _ if self.is_overflow() => ErrorReason::ModelContextOverflow,
            _ if self.mentions(UNSUPPORTED_MEDIA) => ErrorReason::ModelRejected,
            Some(401 | 403) => ErrorReason::ModelUnauthorized,
            Some(408 | 409 | 500..) => ErrorReason::ModelUnavailable,
            _ if self.mentions(BAD_KEY) => ErrorReason::ModelUnauthorized,
            Some(_) => ErrorReason::ModelRejected,
            None if self.mentions(RATE_LIMIT) => ErrorReason::ModelRateLimited,
            None if self.mentions(REJECTION) => ErrorReason::ModelRejected,
            // The provider had accepted the request, so the fault is probably its own.
            None => ErrorReason::ModelUnavailable,
        }
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    header("retry-after-ms").and_then(|millis| duration(millis, 1000.0)).or_else(|| {
        let value = header("retry-after")?;
        duration(value, 1.0)
            .or_else(|| httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok())
    })
}

fn duration(number: &str, units_per_second: f64) -> Option<Duration> {
    let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0)?;
    Some(Duration::try_from_secs_f64(number / units_per_second).unwrap_or(Duration::MAX))
}
