use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use rewake_api::v1::ErrorReason::*;

use super::*;
use crate::{Retry, classify};

fn classified(status: u16, headers: &[(&str, &str)], error: Value) -> Fault {
    let headers =
        headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    let body = json!({"error": error}).to_string();
    classify::response(StatusCode::from_u16(status).unwrap(), &headers, body.as_bytes())
}

#[test]
fn responses_are_sorted_into_reasons() {
    let quota = |id| json!({"status": "RESOURCE_EXHAUSTED", "details": [{"violations": [{"quotaId": id}]}]});
    for (status, error, reason) in [
        (400, json!({"code": "context_length_exceeded"}), ModelContextOverflow),
        (400, json!("The maximum context length is 8"), ModelContextOverflow),
        (400, json!("The input token count (9) exceeds the maximum"), ModelContextOverflow),
        (400, json!({"type": "exceed_context_size_error", "code": 400}), ModelContextOverflow),
        (500, json!({"message": "Context size has been exceeded."}), ModelContextOverflow),
        (413, json!({}), ModelContextOverflow),
        (429, json!({"type": "insufficient_quota"}), ModelQuotaExhausted),
        (429, json!({"code": "project_spend_limit_exceeded"}), ModelQuotaExhausted),
        (429, quota("RequestsPerDay"), ModelQuotaExhausted),
        (402, json!({}), ModelQuotaExhausted),
        (429, quota("RequestsPerMinute"), ModelRateLimited),
        (401, json!({}), ModelUnauthorized),
        (400, json!("API key not valid."), ModelUnauthorized),
        (408, json!({}), ModelUnavailable),
        (409, json!({}), ModelUnavailable),
        (529, json!({}), ModelUnavailable),
        (500, json!({"message": "image input is not supported - hint: mmproj"}), ModelRejected),
        (400, json!("input length and `max_tokens` exceed context limit"), ModelContextOverflow),
        (404, json!({}), ModelRejected),
        (400, json!({"message": "bad field", "input": "my spend limit"}), ModelRejected),
    ] {
        let fault = classified(status, &[], error);
        assert_eq!(fault.reason, reason, "{fault:?}");
        assert_eq!(fault.retry == Retry::Backoff, matches!(reason, ModelRateLimited | ModelUnavailable));
    }
}

#[test]
fn errors_in_a_stream_are_sorted_by_their_body() {
    for (error, reason) in [
        (json!({"code": "429"}), ModelRateLimited),
        (json!({"code": "rate_limit_exceeded"}), ModelRateLimited),
        (json!({"type": "invalid_request_error"}), ModelRejected),
        (json!({"status_code": 400}), ModelRejected),
        (json!({"code": 400, "message": "it exceeds the available context size"}), ModelContextOverflow),
    ] {
        assert_eq!(read(&[frame(json!({"error": error}))]).unwrap_err().reason, reason);
    }
}

#[test]
fn the_providers_advice_on_retrying_is_read() {
    let retry = |status, headers: &[(&str, &str)]| classified(status, headers, json!({})).retry;
    let after = |millis| Retry::After(Duration::from_millis(millis));
    assert_eq!(retry(429, &[("retry-after", "1.5")]), after(1500));
    assert_eq!(retry(429, &[("retry-after", "9"), ("retry-after-ms", "250")]), after(250));
    assert_eq!(retry(402, &[("retry-after", "2")]), after(2000));
    assert_eq!(retry(401, &[("retry-after", "2")]), Retry::Never);
    assert_eq!(retry(503, &[("x-should-retry", "false")]), Retry::Never);
    assert_eq!(retry(400, &[("x-should-retry", "true")]), Retry::Backoff);
    for nonsense in ["-1", "NaN", "soon"] {
        assert_eq!(retry(503, &[("retry-after", nonsense)]), Retry::Backoff);
    }
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(7200));
    assert!(matches!(retry(503, &[("retry-after", &date)]), Retry::After(wait) if wait.as_secs() > 3600));
    assert_eq!(classified(429, &[], json!({"details": [{"retryDelay": "7s"}]})).retry, after(7000));
}
