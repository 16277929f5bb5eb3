use rewake_api::v1::{ErrorReason, FinishReason, Usage};

use super::{requests::*, *};

fn event(name: &str, mut fields: Value) -> String {
    fields["type"] = format!("response.{name}").into();
    frame(fields)
}

fn item(stage: &str, index: Option<u32>, item: Value) -> String {
    event(&format!("output_item.{stage}"), json!({"output_index": index, "item": item}))
}

fn message(text: &str) -> Value {
    json!({"type": "message", "id": "msg_1", "phase": "commentary", "content": [{"text": text}]})
}

fn completed() -> String {
    event("completed", json!({}))
}

fn read(frames: &[String]) -> Result<Completion, Fault> {
    read_as(Api::OpenAiResponses, frames.iter().map(String::as_bytes))
}

/// A completion with every kind of item, and an emoji that is cut in two.
pub(super) fn sample() -> String {
    let summary = |index: u32, text: &str| {
        event(
            "reasoning_summary_text.delta",
            json!({"output_index": 0, "summary_index": index, "delta": text}),
        )
    };
    let text = |escaped| {
        event("output_text.delta", json!({"output_index": 1, "item_id": "other", "delta": "X"}))
            .replace('X', escaped)
    };
    let summaries = json!([{"text": "a"}, {"text": "b"}]);
    let usage = json!({"input_tokens": 30, "output_tokens": 9, "input_tokens_details": {"cached_tokens": 20}, "output_tokens_details": {"reasoning_tokens": 4}});
    [
        event("created", json!({"response": {"id": "resp_1", "error": null}})),
        item("added", Some(0), json!({"type": "reasoning", "encrypted_content": "early"})),
        summary(0, "a"),
        summary(1, "b"),
        item(
            "done",
            Some(0),
            json!({"type": "reasoning", "id": "rs_1", "summary": summaries, "encrypted_content": "sealed"}),
        ),
        event("novel", json!({"delta": {}})),
        text(r"\ud83e"),
        text(r"\udd80\ud83e"),
        item("done", Some(1), message("X")).replace('X', r"🦀\ud83e"),
        item("added", Some(2), json!({"type": "function_call", "name": "f", "arguments": ""})),
        item("done", Some(2), json!({"type": "function_call", "id": "fc_1", "arguments": "{\"a\":1}"})),
        event("completed", json!({"response": {"usage": usage}})),
    ]
    .concat()
}

#[test]
fn items_become_parts() {
    let completion = read(&[sample()]).unwrap();
    assert_eq!(outline(&completion), ["(a\n\nb)", "🦀\u{fffd}", "f {\"a\":1}"]);
    assert_eq!((completion.finish_reason, &*completion.request_id), (FinishReason::ToolCalls, "resp_1"));
    let usage = Usage {
        input_tokens: Some(30),
        output_tokens: Some(9),
        cache_read_tokens: Some(20),
        cache_write_tokens: None,
        reasoning_tokens: Some(4),
    };
    assert_eq!(completion.usage, Some(usage));
}

#[test]
fn the_finished_item_has_the_last_word() {
    let wrong = event("output_text.delta", json!({"output_index": 0, "delta": "wrong"}));
    let whole = event("completed", json!({"response": {"output": [message("right")]}}));
    for frames in [
        vec![wrong.clone(), item("done", Some(0), message("right")), completed()],
        vec![wrong, whole.clone()],
        vec![whole],
    ] {
        assert_eq!(outline(&read(&frames).unwrap()), ["right"]);
    }
}

#[test]
fn items_without_an_index_are_told_apart_by_id() {
    let call = |stage, id: &str, arguments: &str| {
        item(stage, None, json!({"type": "function_call", "call_id": id, "name": id, "arguments": arguments}))
    };
    let arguments = event("function_call_arguments.delta", json!({"item_id": "f", "delta": "{\"a\""}));
    let frames = [
        call("added", "f", ""),
        call("added", "g", ""),
        arguments,
        call("done", "f", "{\"a\":1}"),
        call("done", "g", ""),
        completed(),
    ];
    assert_eq!(outline(&read(&frames).unwrap()), ["f {\"a\":1}", "g {}"]);
}

#[test]
fn each_ending_has_its_outcome() {
    let call = item("added", Some(0), json!({"type": "function_call", "name": "f"}));
    for (reason, finish) in
        [("max_output_tokens", FinishReason::Length), ("content_filter", FinishReason::ContentFilter)]
    {
        let end = event("incomplete", json!({"response": {"incomplete_details": {"reason": reason}}}));
        let completion = read(&[call.clone(), end]).unwrap();
        assert_eq!((outline(&completion), completion.finish_reason), (vec!["f ".into()], finish));
    }
    let failed = |code| event("failed", json!({"response": {"error": {"code": code, "message": "no"}}}));
    for (last, reason) in [
        (DONE.into(), ErrorReason::ModelStreamBroken),
        (failed("server_error"), ErrorReason::ModelUnavailable),
        (failed("context_length_exceeded"), ErrorReason::ModelContextOverflow),
        (failed("invalid_image"), ErrorReason::ModelRejected),
        (frame(json!({"type": "error", "code": "rate_limit_exceeded"})), ErrorReason::ModelRateLimited),
        (
            frame(json!({"type": "error", "error": {"code": "insufficient_quota"}})),
            ErrorReason::ModelQuotaExhausted,
        ),
    ] {
        assert_eq!(read(&[call.clone(), last]).unwrap_err().reason, reason);
    }
}

#[test]
fn a_step_goes_back_with_its_reasoning_unless_nothing_follows_that() {
    let parts = read(&[sample()]).unwrap().parts;
    let trailing = parts[0].clone();
    let history = [user("go"), assistant([parts, vec![trailing]].concat())];
    let body = Asking::new(Api::OpenAiResponses, "prompt_caching = false").body(&history);
    let id = &body["input"][3]["call_id"];
    let summary = json!([{"type": "summary_text", "text": "a"}, {"type": "summary_text", "text": "b"}]);
    let text = json!([{"type": "output_text", "text": "🦀\u{fffd}", "annotations": []}]);
    let unknown = "The outcome is unknown: the call may or may not have taken effect.";
    let expected = json!({
        "model": "small",
        "instructions": "Be brief.",
        "input": [
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "go"}]},
            {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "sealed"},
            {"type": "message", "id": "msg_1", "role": "assistant", "content": text,
                "phase": "commentary", "status": "completed"},
            {"type": "function_call", "id": "fc_1", "call_id": id, "name": "f", "arguments": "{\"a\":1}"},
            {"type": "function_call_output", "call_id": id, "output": unknown},
        ],
        "include": ["reasoning.encrypted_content"],
        "store": false,
        "stream": true,
    });
    assert_eq!(body, expected);
}
