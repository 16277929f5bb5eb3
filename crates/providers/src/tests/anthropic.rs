use rewake_api::v1::{ErrorReason, FinishReason, Usage};

use super::{requests::*, *};

fn start(index: u32, block: Value) -> String {
    frame(json!({"type": "content_block_start", "index": index, "content_block": block}))
}

fn more(index: u32, delta: Value) -> String {
    frame(json!({"type": "content_block_delta", "index": index, "delta": delta}))
}

fn stop(reason: &str) -> String {
    frame(json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 9}}))
        + &frame(json!({"type": "message_stop"}))
}

fn read(frames: &[String]) -> Result<Completion, Fault> {
    read_as(Api::Anthropic, frames.iter().map(String::as_bytes))
}

/// A completion with every kind of block, and an emoji that is cut in two.
pub(super) fn sample() -> String {
    let usage = json!({"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300});
    [
        frame(json!({"type": "message_start", "message": {"id": "msg_1", "usage": usage}})),
        start(0, json!({"type": "thinking", "thinking": "", "signature": ""})),
        more(0, json!({"type": "thinking_delta", "thinking": "é"})),
        more(0, json!({"type": "signature_delta", "signature": "signed"})),
        start(1, json!({"type": "redacted_thinking", "data": "sealed"})),
        frame(json!({"type": "novel", "index": "x", "delta": 3})),
        start(2, json!({"type": "text", "text": ""})),
        more(2, json!({"type": "text_delta", "text": "HIGH"})).replace("HIGH", r"\ud83e"),
        more(2, json!({"type": "text_delta", "text": "LOW"})).replace("LOW", r"\udd80\ud83e"),
        start(3, json!({"type": "server_tool_use", "name": "search"})),
        more(3, json!({"type": "input_json_delta", "partial_json": "{}"})),
        start(4, json!({"type": "tool_use", "id": "call_0", "name": "f", "input": {}})),
        more(4, json!({"type": "input_json_delta", "partial_json": "{\"a\":1}"})),
        stop("tool_use"),
    ]
    .concat()
}

fn asked(settings: &str, history: &History) -> Value {
    Asking::new(Api::Anthropic, settings).body(history)
}

#[test]
fn blocks_become_parts_and_input_includes_the_cache() {
    let completion = read(&[sample()]).unwrap();
    assert_eq!(outline(&completion), ["(é)", "()", "🦀\u{fffd}", "f {\"a\":1}"]);
    assert_eq!((completion.finish_reason, &*completion.request_id), (FinishReason::ToolCalls, "msg_1"));
    let usage = Usage {
        input_tokens: Some(321),
        output_tokens: Some(9),
        cache_read_tokens: Some(20),
        cache_write_tokens: Some(300),
        reasoning_tokens: None,
    };
    assert_eq!(completion.usage, Some(usage));
}

#[test]
fn only_a_whole_call_gains_empty_arguments() {
    let call = start(0, json!({"type": "tool_use", "name": "f", "input": {}}));
    for (reason, part, finish) in [
        ("end_turn", "f {}", FinishReason::ToolCalls),
        ("max_tokens", "f ", FinishReason::Length),
        ("model_context_window_exceeded", "f ", FinishReason::Length),
        ("refusal", "f ", FinishReason::ContentFilter),
    ] {
        let completion = read(&[call.clone(), stop(reason)]).unwrap();
        assert_eq!((outline(&completion), completion.finish_reason), (vec![part.into()], finish));
    }
}

#[test]
fn errors_and_truncation_fail_the_completion() {
    let text = start(0, json!({"type": "text", "text": "Hel"}));
    let error = |kind| frame(json!({"type": "error", "error": {"type": kind, "message": "no"}}));
    for (last, reason) in [
        (String::new(), ErrorReason::ModelStreamBroken),
        (error("overloaded_error"), ErrorReason::ModelUnavailable),
        (error("rate_limit_error"), ErrorReason::ModelRateLimited),
        (error("invalid_request_error"), ErrorReason::ModelRejected),
    ] {
        assert_eq!(read(&[text.clone(), last]).unwrap_err().reason, reason);
    }
}

#[test]
fn a_step_goes_back_with_its_signatures_and_results_lead_the_next_message() {
    let mut parts = read(&[sample()]).unwrap().parts;
    parts.extend([part(Kind::Text("late".into())), part(Kind::Text(" ".into()))]);
    let body = asked("prompt_caching = false", &[user("go"), assistant(parts), user("and")]);
    let id = &body["messages"][1]["content"][4]["id"];
    let unknown = "The outcome is unknown: the call may or may not have taken effect.";
    let expected = json!({
        "model": "small",
        "max_tokens": 32000,
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "go"}]},
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "é", "signature": "signed"},
                {"type": "redacted_thinking", "data": "sealed"},
                {"type": "text", "text": "🦀\u{fffd}"},
                {"type": "text", "text": "late"},
                {"type": "tool_use", "id": id, "name": "f", "input": {"a": 1}},
            ]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": id, "content": unknown, "is_error": true},
                {"type": "text", "text": "and"},
            ]},
        ],
        "tools": [{"name": "f", "description": "No longer available.", "input_schema": {"type": "object", "properties": {}}}],
        "tool_choice": {"type": "none"},
        "stream": true,
    });
    assert_eq!(body, expected);
}

#[test]
fn a_budget_is_off_for_a_turn_that_began_without_signed_thinking() {
    let thinking = |history: &History| asked("reasoning_budget = 2000", history)["thinking"].take();
    let on = json!({"type": "enabled", "budget_tokens": 2000, "display": "summarized"});
    let own = assistant(read(&[sample()]).unwrap().parts);
    let foreign = assistant(vec![part(Kind::Reasoning("hm".into())), call("1", "f", "{}", None)]);
    let answer = assistant(vec![part(Kind::Text("a".into()))]);
    assert_eq!(thinking(&[user("go"), own.clone(), foreign.clone()]), on);
    assert_eq!(thinking(&[user("go"), foreign.clone(), user("steer")]), Value::Null);
    assert_eq!(thinking(&[user("go"), foreign.clone(), answer, user("next")]), on);
    assert!(!asked("reasoning_budget = 2000", &[user("go"), foreign, own]).to_string().contains("thinking"));
}

#[test]
fn a_model_that_takes_no_budget_thinks_adaptively() {
    use crate::dialect::{Dialect, Feature, Negotiation, Vendor};
    let dialect = Dialect::guess(Api::Anthropic, Vendor::Anthropic, "m");
    let asking = Asking::new(Api::Anthropic, "reasoning_budget = 2000");
    let encode = |dialect| Ok(asking.bytes(&[], dialect));
    let refusal =
        Fault::new(ErrorReason::ModelRejected, "thinking.type.enabled is gone: use thinking.type.adaptive");
    let (mended, body) =
        Negotiation::default().next((dialect, &encode(dialect).unwrap(), None), refusal, encode).unwrap();
    assert!(mended == dialect.with(Feature::Budget, false));
    assert_eq!(serde_json::from_slice::<Value>(&body).unwrap()["thinking"]["type"], "adaptive");
}

#[test]
fn the_system_prompt_and_the_last_two_requests_are_marked_for_caching() {
    let answer = assistant(vec![part(Kind::Text("a".into()))]);
    let body = asked("", &[user("1"), answer.clone(), user("2"), answer, user("3")]);
    assert_eq!(body.to_string().matches("cache_control").count(), 3);
    for blocks in [&body["system"], &body["messages"][2]["content"], &body["messages"][4]["content"]] {
        assert_eq!(blocks[0]["cache_control"], json!({"type": "ephemeral"}));
    }
}
