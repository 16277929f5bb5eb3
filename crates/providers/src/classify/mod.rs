//! Sorts providers' error responses into reasons, and finds out whether and when to retry.

mod wording;

use std::time::{Duration, SystemTime};

use reqwest::{StatusCode, header::HeaderMap};
use rewake_api::v1::ErrorReason;
use serde_json::Value;

use self::wording::{Excess, Wording};
use crate::{
    failure::{Blame, Fault, Retry},
    words::Words,
};

/// Where servers start to quote what the model wrote.
const QUOTATIONS: [&str; 8] =
    ["raw=", "last read", " at pos ", "diff: ", "failed_generation\"", "{", "<", "\n"];

/// Classifies a response whose status is not a success.
pub(crate) fn response(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Fault {
    let mut report = Report::parse(body);
    report.status = Some(status.as_u16().into());
    report.wait = retry_after(headers).or(report.wait);

    let mut fault = report.fault(&format!("HTTP {}", status.as_u16()));
    if status.is_redirection() {
        fault.detail.push_str(" (redirects are not followed: set base_url to the final address)");
    } else if status == StatusCode::NOT_FOUND && fault.blame == Blame::Setting {
        fault.detail.push_str(" (check the model's name and base_url, which usually ends in /v1)");
    }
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
    with_wait(report.fault("error in the reply"), report.wait)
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
    wording: Wording,
    status: Option<u64>,
    wait: Option<Duration>,
    daily_quota: bool,
}

impl Report {
    fn parse(body: &[u8]) -> Self {
        let text = String::from_utf8_lossy(body);
        let text = text.trim();
        let json = serde_json::from_str::<Value>(text).unwrap_or_default();
        let error = error_in(&json);
        let mut message = said(error).unwrap_or_else(|| text.into());
        // Gateways quote the error of the provider behind them: OpenRouter in a field, others as their message.
        let upstream = error["metadata"]["raw"].as_str();
        let quoted = serde_json::from_str::<Value>(upstream.unwrap_or(&message)).unwrap_or_default();
        let errors = [error, error_in(&quoted)];
        if let Some(upstream) = upstream {
            message = format!("{message}: {}", said(errors[1]).as_deref().unwrap_or(upstream));
        } else if let Some(inner) = said(errors[1]) {
            message = inner;
        }
        let codes = errors.into_iter().flat_map(|it| {
            [&it["type"], &it["code"], &it["status"], &it["details"]["error_code"], &it["innererror"]["code"]]
        });
        let codes: Vec<_> = codes.filter(|code| !code.is_null()).map(Value::to_string).collect();
        let param = errors.into_iter().find_map(|error| error["param"].as_str()).unwrap_or_default();
        let details = || error["details"].as_array().into_iter().flatten();
        Self {
            wording: Wording {
                codes: Words::of(&codes.join(" ")),
                message: Words::of(&message),
                param: param.into(),
                has_negative: message.split([' ', '=', '(']).any(is_negative),
            },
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

    fn fault(&self, preface: &str) -> Fault {
        let (reason, blame) = self.verdict();
        let mut message = self.message.as_str();
        if reason == ErrorReason::ModelMalformedCall {
            // Messages are logged, so they hold no content.
            let end = QUOTATIONS.iter().filter_map(|mark| message.find(mark)).min().unwrap_or(message.len());
            message = message[..end].trim_end_matches([' ', ':', ';', ',', '\'']);
        }
        let mut detail = if message.is_empty() { preface.into() } else { format!("{preface}: {message}") };
        if !message.contains(&self.wording.param) {
            detail = format!("{detail} (param: {})", self.wording.param);
        }
        Fault { blame, ..Fault::new(reason, detail) }
    }

    fn verdict(&self) -> (ErrorReason, Blame) {
        let wording = &self.wording;
        let reason = match self.status {
            Some(402) if self.wait.is_some() => ErrorReason::ModelRateLimited,
            Some(402) => ErrorReason::ModelQuotaExhausted,
            // Before all that goes by words, since this one may quote the model.
            status if wording.is_malformed_call(status.is_none_or(|status| status >= 500)) => {
                ErrorReason::ModelMalformedCall
            }
            _ if self.daily_quota || wording.is_quota() => ErrorReason::ModelQuotaExhausted,
            Some(429) => ErrorReason::ModelRateLimited,
            Some(401) => ErrorReason::ModelUnauthorized,
            Some(413) if wording.outweighs_rate_limit() => ErrorReason::ModelContextOverflow,
            Some(500..) if wording.is_rate_limit() => ErrorReason::ModelUnavailable,
            _ if wording.is_rate_limit() => ErrorReason::ModelRateLimited,
            _ if wording.exceeds_window() => ErrorReason::ModelContextOverflow,
            _ if wording.has_filter_code() => ErrorReason::ModelFiltered,
            _ if wording.is_unusable_file() => return (ErrorReason::ModelRejected, Blame::File),
            Some(403) if wording.is_filtered() => ErrorReason::ModelFiltered,
            Some(403) => ErrorReason::ModelUnauthorized,
            Some(408 | 409 | 500..) => ErrorReason::ModelUnavailable,
            _ if wording.is_bad_key() => ErrorReason::ModelUnauthorized,
            _ => return self.refusal(),
        };
        let is_about_file = reason == ErrorReason::ModelFiltered && wording.names_file();
        (reason, if is_about_file { Blame::File } else { Blame::Unclear })
    }

    /// What is wrong with the request itself.
    fn refusal(&self) -> (ErrorReason, Blame) {
        let wording = &self.wording;
        match (self.status, wording.excess()) {
            (Some(404 | 405), _) => match wording.blame() {
                Blame::Unclear => (ErrorReason::ModelRejected, Blame::Setting),
                blame => (ErrorReason::ModelRejected, blame),
            },
            (_, Some(Excess::Context)) => (ErrorReason::ModelContextOverflow, Blame::Unclear),
            (_, Some(Excess::File)) => (ErrorReason::ModelRejected, Blame::File),
            (Some(413), _) if wording.names_file() => (ErrorReason::ModelRejected, Blame::File),
            (Some(413), _) | (_, Some(Excess::Bytes)) => (ErrorReason::ModelContextOverflow, Blame::Bytes),
            _ if wording.is_filtered() => {
                (ErrorReason::ModelFiltered, if wording.names_file() { Blame::File } else { Blame::Unclear })
            }
            (Some(300..400), _) => (ErrorReason::ModelRejected, Blame::Setting),
            // The provider had accepted the request, so the fault is probably its own.
            (None, _) if !wording.is_rejection() => (ErrorReason::ModelUnavailable, Blame::Unclear),
            _ => (ErrorReason::ModelRejected, wording.blame()),
        }
    }
}

/// Google wraps errors in an array, and older vLLM in nothing.
fn error_in(json: &Value) -> &Value {
    let outer = json.get(0).unwrap_or(json);
    outer.get("error").filter(|error| error.is_object()).unwrap_or(outer)
}

fn said(error: &Value) -> Option<String> {
    let candidates =
        [&error["message"], &error["error"], &error["detail"], &error["message"]["detail"], error];
    let text = |said: &Value| match said {
        Value::Array(complaints) => {
            Some(complaints.iter().filter_map(complaint).collect::<Vec<_>>().join("; "))
        }
        _ => said.as_str().map(String::from),
    };
    candidates.into_iter().filter_map(text).find(|said| !said.is_empty())
}

/// One entry of a validator's list. Its other fields quote the request.
fn complaint(entry: &Value) -> Option<String> {
    let steps = entry["loc"].as_array().into_iter().flatten();
    let path: Vec<_> =
        steps.map(|step| step.as_str().map_or_else(|| step.to_string(), String::from)).collect();
    Some(format!("{}: {}", path.join("."), entry["msg"].as_str()?))
}

fn is_negative(word: &str) -> bool {
    word.strip_prefix('-').is_some_and(|rest| rest.starts_with(|letter: char| letter.is_ascii_digit()))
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
