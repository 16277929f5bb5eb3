//! What the words of a refusal are taken to mean.

use reqwest::{StatusCode, header::HeaderMap};
use rewake_api::v1::ErrorReason::{self, *};

use super::*;
use crate::{Blame, Retry, classify};

fn refused(status: u16, error: Value) -> Fault {
    let body = json!({"error": error}).to_string();
    classify::response(StatusCode::from_u16(status).unwrap(), &HeaderMap::new(), body.as_bytes())
}

#[track_caller]
fn assert_all(reason: ErrorReason, blame: Blame, cases: &[(u16, &str)]) {
    let faults = cases.iter().map(|(status, message)| {
        refused(*status, json!({"type": "invalid_request_error", "message": message}))
    });
    let wrong: Vec<_> = faults.filter(|fault| (fault.reason, fault.blame) != (reason, blame)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn an_overflow_is_known_by_what_it_says_of_size() {
    assert_all(
        ModelContextOverflow,
        Blame::Unclear,
        &[
            (400, "Prompt has 9000 tokens, too large for a model with 8192 maximum context length"),
            (400, "Please reduce the length of the messages."),
            (400, "The input (9000 tokens) is longer than the model's context length"),
            (400, "Range of input length should be [1, 8192]"),
            (400, "The maximum prompt length is 8192 but the request contains 9000 tokens"),
            (400, "Your request exceeded model token limit: 8192"),
            (
                400,
                "The maximum context length is 8192 tokens. You sent 9000 (8000 of text, 1000 of image input)",
            ),
            (400, "Invalid 'messages[1].content': string too long"),
            (400, "max_tokens must be at least 1, got -512."),
            (400, "The conversation does not fit"),
            (400, "输入超过最大长度"),
            (422, "`inputs` tokens + `max_new_tokens` must be <= 4096"),
            (413, "Prompt exceeds max length"),
            (413, "Too large for tokens per minute: Limit 6000, Requested 9000"),
            (500, "Input is too long for this model"),
        ],
    );
    assert_all(
        ModelContextOverflow,
        Blame::Bytes,
        &[
            (413, ""),
            (413, "Request exceeds the maximum allowed number of bytes"),
            (400, "Request payload size exceeds the limit: 20971520 bytes"),
        ],
    );
}

#[test]
fn what_only_looks_like_an_overflow_is_none() {
    assert_all(
        ModelRateLimited,
        Blame::Unclear,
        &[
            (429, "Request too large: the input tokens must be reduced"),
            (400, "Too many tokens, please wait"),
            (413, "Too many tokens per minute: Limit 6000, Used 5000, Requested 2000"),
        ],
    );
    assert_all(
        ModelUnavailable,
        Blame::Unclear,
        &[(500, "context deadline exceeded"), (503, "no such file")],
    );
    assert_all(
        ModelRejected,
        Blame::Unclear,
        &[
            (400, "Invalid 'input[3].call_id': string too long"),
            (400, "Invalid 'messages[2].name': string too long"),
            (400, "messages.1: invalid tool call arguments"),
            (400, "Roles must alternate"),
        ],
    );
}

#[test]
fn a_rejection_says_what_it_blames() {
    assert_all(
        ModelRejected,
        Blame::Setting,
        &[
            (400, "max_tokens is too large: the model supports at most 4096 completion tokens"),
            (400, "`max_tokens` must be less than the `context_window`"),
            (400, "max_tokens must be at least 16, got 5"),
            (400, "Invalid 'tools': array too long"),
            (400, "Invalid 'tools[0].function.name': string too long"),
            (400, "Invalid schema for function 'read_file'"),
            (400, "`temperature` is deprecated"),
            (400, "The model image-writer does not exist"),
            (404, "Nothing here"),
            (405, ""),
        ],
    );
    assert_all(
        ModelRejected,
        Blame::File,
        &[
            (400, "messages.0.content.1.image.source.base64: image exceeds 5 MB maximum"),
            (400, "At most 100 PDF pages may be provided"),
            (400, "Too many images in the prompt"),
            (400, "The file exceeds the limit of 10000 tokens"),
            (404, "No endpoints found that support image input"),
            (413, "The document is too large"),
            (500, "failed to load image"),
        ],
    );
    assert_all(
        ModelRejected,
        Blame::Reasoning,
        &[
            (400, "messages.1.content.0: Invalid `signature` in `thinking` block"),
            (400, "The encrypted content could not be verified"),
            (400, "Item 'msg_1' lacks its required 'reasoning' item"),
            (400, "Function call is missing a thought_signature"),
            (404, "Item with id 'rs_1' not found"),
        ],
    );
}

#[test]
fn filters_and_spend_limits_have_reasons_of_their_own() {
    assert_all(
        ModelFiltered,
        Blame::Unclear,
        &[
            (400, "Content Exists Risk"),
            (400, "The request was considered high risk"),
            (400, "The prompt was blocked: PROHIBITED_CONTENT"),
            (403, "This model requires moderation, and your input was flagged"),
        ],
    );
    for code in ["content_filter", "invalid_prompt", "data_inspection_failed", "1301"] {
        let error = json!({"code": code, "message": "No."});
        assert_eq!(refused(400, error.clone()).reason, ModelFiltered, "{code}");
        assert_eq!(read(&[frame(json!({"error": error}))]).unwrap_err().reason, ModelFiltered, "{code}");
    }
    assert_all(
        ModelQuotaExhausted,
        Blame::Unclear,
        &[
            (400, "You have reached your specified API usage limits."),
            (400, "You have reached your specified workspace API usage limits."),
        ],
    );
}

#[test]
fn a_complaint_about_a_call_is_kept_without_what_the_model_wrote() {
    let groq = json!({"code": "tool_use_failed", "message": "Bad call.", "failed_generation": "secret"});
    let quoting =
        json!({"message": "Provider error", "metadata": {"raw": json!({"error": groq}).to_string()}});
    for (fault, detail) in [
        (refused(400, groq.clone()), "HTTP 400: Bad call."),
        (refused(400, quoting), "HTTP 400: Provider error: Bad call."),
        (read(&[frame(json!({"error": groq}))]).unwrap_err(), "error in the reply: Bad call."),
        (
            refused(500, json!("error parsing tool call: raw='spend limit'")),
            "HTTP 500: error parsing tool call",
        ),
        (refused(500, json!("Failed to parse input at pos 3: secret")), "HTTP 500: Failed to parse input"),
    ] {
        assert_eq!((fault.reason, fault.retry, &*fault.detail), (ModelMalformedCall, Retry::Never, detail));
    }
}

#[test]
fn the_parameter_is_named_once() {
    let fault = refused(400, json!({"message": "Not supported.", "param": "seed"}));
    assert_eq!((&*fault.detail, fault.blame), ("HTTP 400: Not supported. (param: seed)", Blame::Setting));
    assert_eq!(refused(400, json!({"message": "No seed.", "param": "seed"})).detail, "HTTP 400: No seed.");
}

#[test]
fn a_validators_echo_of_the_conversation_is_not_read() {
    let detail =
        json!([{"loc": ["body", "messages", 2, "extra"], "msg": "Not permitted", "input": "rate limit"}]);
    for body in [json!({"detail": detail}), json!({"message": {"detail": detail}})] {
        let fault = classify::response(
            StatusCode::UNPROCESSABLE_ENTITY,
            &HeaderMap::new(),
            body.to_string().as_bytes(),
        );
        assert_eq!(
            (fault.reason, &*fault.detail),
            (ModelRejected, "HTTP 422: body.messages.2.extra: Not permitted")
        );
    }
}
