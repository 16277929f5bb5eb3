use rewake_api::{
    limits::{COMPLETION_BYTES, COMPLETION_PARTS},
    v1::{ErrorReason, FinishReason, Usage},
};

use super::*;
use crate::sse::FRAME_BYTES;

fn call(index: Option<i64>, id: Option<&str>, name: Option<&str>, arguments: &str) -> String {
    delta(
        json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}),
    )
}

fn raw_text(escaped: &str) -> String {
    format!("data: {{\"choices\":[{{\"delta\":{{\"content\":\"{escaped}\"}}}}]}}\n\n")
}

#[test]
fn text_comes_back_unchanged() {
    let completion = completion(&[say("a\0\"b\"\n"), say(" 🦀"), finish("stop")]);
    assert_eq!(outline(&completion), ["a\0\"b\"\n 🦀"]);
    assert_eq!((completion.finish_reason, completion.usage), (FinishReason::Stop, None));
}

#[test]
fn a_chunk_that_only_begins_and_ends_like_the_one_before_is_read_whole() {
    let with_more = raw_text(r#"b","reasoning":"r"#);
    assert_eq!(outline(&completion(&[raw_text("a"), with_more, raw_text("c")])).len(), 2);
    let escaped = raw_text(r#"b\",\"reasoning\":\"r"#);
    assert_eq!(outline(&completion(&[raw_text("a"), escaped, raw_text("")])), [r#"ab","reasoning":"r"#]);
    assert!(read(&[raw_text("a"), raw_text("b\\"), finish("stop")]).is_err());
    let bare_string = "data: \"a\"\n\n".to_owned();
    assert!(read(&[bare_string, finish("stop")]).is_err());
}

#[test]
fn noise_between_chunks_is_skipped() {
    let noise =
        ": alive\n\ndata:\n\nevent: ping\ndata: pong\n\nid: 4\nretry: 9\n\ndata: {\"choices\":[]}\n\n";
    let nulls = delta(json!({"content": null, "tool_calls": null, "refusal": null, "novel": [1]}));
    assert_eq!(outline(&completion(&[noise.into(), say("a"), noise.into(), nulls, say("b")])), ["ab"]);
}

#[test]
fn every_standard_framing_is_read() {
    let body = "\u{feff}data:{\"choices\":\ndata: [{\"delta\":{\"content\":\"a\"}}]}\n\ndata: [DONE]";
    for newline in ["\n", "\r\n", "\r"] {
        assert_eq!(outline(&read(&[body.replace('\n', newline)]).unwrap()), ["a"]);
    }
}

#[test]
fn split_surrogate_pairs_are_joined_and_lone_halves_replaced() {
    assert_eq!(outline(&completion(&[raw_text(r"a\ud83e"), raw_text(""), raw_text(r"\udd80b")])), ["a🦀b"]);
    let lone = [raw_text(r"\udd80a\ud83e\n\ud83e\ud83e\udd80\ud83e"), raw_text(r"b\ud83e")];
    assert_eq!(outline(&completion(&lone)), ["\u{fffd}a\u{fffd}\n\u{fffd}🦀\u{fffd}b\u{fffd}"]);
    let in_arguments = [call(Some(0), None, Some("f"), "HIGH"), call(Some(0), None, None, "LOW")];
    assert_eq!(
        outline(&completion(&[
            in_arguments.concat().replace("HIGH", r"\ud83e").replace("LOW", r"\udd80"),
            finish("stop")
        ])),
        ["f 🦀"]
    );
}

#[test]
fn pieces_find_their_calls_in_every_dialect() {
    let (f, g, x, y) = (Some("f"), Some("g"), Some("x"), Some("y"));
    let (zero, one, two, blank) = (Some(0), Some(1), Some(2), Some(""));
    let dialects = [
        ("interleaved", [(zero, x, f), (one, y, g), (zero, None, None)]),
        ("index from one, no ids", [(one, None, f), (two, None, g), (one, None, None)]),
        ("blank id and name", [(zero, x, f), (one, y, g), (zero, blank, blank)]),
        ("id and name repeated", [(zero, x, f), (one, y, g), (zero, x, f)]),
        ("name repeated, no ids", [(zero, None, f), (one, None, g), (zero, None, f)]),
        ("index always zero", [(zero, x, f), (zero, y, g), (zero, x, None)]),
        ("no index", [(None, x, f), (None, y, g), (None, x, None)]),
        ("one id for all", [(zero, x, f), (one, x, g), (zero, x, None)]),
        ("late name", [(zero, x, None), (one, y, g), (zero, None, f)]),
    ];
    for (dialect, pieces) in dialects {
        let pieces = pieces.into_iter().zip(["{\"a\":", "{}", "1}"]);
        let frames: Vec<_> = pieces.map(|((index, id, name), text)| call(index, id, name, text)).collect();
        assert_eq!(outline(&completion(&frames)), ["f {\"a\":1}", "g {}"], "{dialect}");
    }
}

#[test]
fn whole_calls_without_ids_stay_apart() {
    for index in [None, Some(0)] {
        let whole = call(index, None, Some("f"), "{}");
        let frames = [whole.clone(), whole, call(index, None, Some("g"), "{"), call(None, None, None, "}")];
        assert_eq!(outline(&completion(&frames)), ["f {}", "f {}", "g {}"]);
    }
}

#[test]
fn calls_are_trusted_over_the_finish_reason() {
    let calls = json!([{"function": {"name": "f", "arguments": {"a": 1}}}, {"function": {"name": "g"}}]);
    let called =
        completion(&[frame(json!({"choices": [{"delta": {"tool_calls": calls}, "finish_reason": "stop"}]}))]);
    assert_eq!(outline(&called), ["f {\"a\":1}", "g {}"]);
    assert_eq!(called.finish_reason, FinishReason::ToolCalls);
}

#[test]
fn a_call_cut_by_the_output_cap_gains_no_arguments() {
    let calls = [call(Some(0), None, Some("f"), ""), call(Some(1), None, Some("g"), "")];
    let completion = completion(&[calls.concat(), finish("length"), finish("stop")]);
    assert_eq!(outline(&completion), ["f {}", "g "]);
    assert_eq!(completion.finish_reason, FinishReason::Length);
}

#[test]
fn refusals_and_filters_are_reported() {
    let refusal = completion(&[delta(json!({"refusal": "No."})), finish("stop")]);
    assert_eq!((outline(&refusal), refusal.finish_reason), (vec!["No.".into()], FinishReason::ContentFilter));
    assert_eq!(completion(&[finish("content_filter")]).finish_reason, FinishReason::ContentFilter);
}

#[test]
fn reasoning_is_read_once_from_any_field() {
    for thought in [
        json!({"reasoning_content": "hm"}),
        json!({"reasoning": "hm", "reasoning_content": ""}),
        json!({"reasoning": "hm", "reasoning_content": "hm"}),
        json!({"reasoning": "hm", "reasoning_details": [{"text": "hm"}]}),
        json!({"reasoning_details": [{"summary": "hm"}]}),
        json!({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]}),
    ] {
        let answer = delta(json!({"content": [{"type": "text", "text": "yes"}]}));
        assert_eq!(outline(&completion(&[delta(thought), answer])), ["(hm)", "yes"]);
    }
}

#[test]
fn usage_is_read_and_unknown_is_not_zero() {
    let counts = |usage: Value| {
        let completion =
            completion(&[say("a"), finish("stop"), frame(json!({"choices": [], "usage": usage})), say("")]);
        completion.usage.map(
            |Usage {
                 input_tokens,
                 output_tokens,
                 cache_read_tokens,
                 cache_write_tokens,
                 reasoning_tokens,
             }| {
                [input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens]
            },
        )
    };
    let mut full = json!({
        "prompt_tokens": 20, "completion_tokens": 9, "total_tokens": 29,
        "prompt_tokens_details": {"cached_tokens": 8, "cache_write_tokens": 4},
        "completion_tokens_details": {"reasoning_tokens": 5},
    });
    assert_eq!(counts(full.clone()), Some([20, 9, 8, 4, 5].map(Some)));
    full["total_tokens"] = json!(34);
    assert_eq!(counts(full), Some([20, 14, 8, 4, 5].map(Some)), "reasoning counted beside the output");
    assert_eq!(counts(json!({"prompt_cache_hit_tokens": 0})), Some([None, None, Some(0), None, None]));
    assert_eq!(counts(json!({"prompt_tokens": -1})), None);
}

#[test]
fn a_stream_needs_one_end_marker() {
    assert_eq!(outline(&read(&[say("a"), finish("stop")]).unwrap()), ["a"]);
    for body in
        [String::new(), DONE.into(), say("a"), say("a") + "data: {\"cho", format!("data: ?\n\n{DONE}")]
    {
        assert_eq!(read(&[body]).unwrap_err().reason, ErrorReason::ModelStreamBroken);
    }
}

#[test]
fn errors_inside_a_stream_fail_the_completion() {
    for error in [
        frame(json!({"error": {"message": "on fire", "code": null}})),
        frame(json!({"error": "on fire"})),
        frame(json!({"choices": [{"delta": {}}], "error": {"message": "on fire", "code": 502}})),
        frame(json!({"choices": [{"error": {"message": "on fire"}}]})),
        frame(json!({"object": "error", "message": "on fire", "code": 500})),
        frame(json!([{"error": {"message": "on fire"}}])),
        "event: error\ndata: {\"message\":\"on fire\"}\n\n".into(),
        "error: {\"message\":\"on fire\"}\n\n".into(),
    ] {
        let fault = read(&[say("a"), finish("stop"), error, DONE.into()]).unwrap_err();
        assert_eq!(fault, Fault::new(ErrorReason::ModelUnavailable, "error in the reply: on fire"));
    }
    for reason in ["insufficient_system_resource", "error"] {
        assert_eq!(read(&[say("a"), finish(reason)]).unwrap_err().reason, ErrorReason::ModelUnavailable);
    }
}

#[test]
fn a_body_that_is_no_stream_is_explained() {
    let error = json!({"error": {"code": "insufficient_quota"}}).to_string();
    assert_eq!(read(&[error]).unwrap_err().reason, ErrorReason::ModelQuotaExhausted);
    assert!(read(&["<html>".into()]).unwrap_err().detail.contains("not an event stream"));
}

#[test]
fn completions_and_frames_are_bounded() {
    let half = "a".repeat(COMPLETION_BYTES / 2);
    let signed = |index| delta(json!({"reasoning_details": [{"index": index, "data": half}]}));
    for frames in [
        vec![say(&half), say(&half), say("a")],
        vec![signed(0), signed(1), signed(2)],
        vec![call(None, None, Some("f"), "{}"); COMPLETION_PARTS + 1],
        vec!["a".repeat(FRAME_BYTES + 1)],
    ] {
        assert_eq!(read(&frames).unwrap_err().reason, ErrorReason::ModelReplyTooLarge);
    }
}
