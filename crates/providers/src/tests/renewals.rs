//! Repeats under new ids, and the ordinary streams that look like them.

use super::{
    repeats::{A, B, BROKEN, calls, chunks, piece},
    scripts::{Say::*, *},
    *,
};

fn chat(frames: &[&str]) -> Result<Vec<String>, rewake_api::v1::ErrorReason> {
    ended(Api::OpenAiChat, &frames.concat())
}

fn finishing(delta: Value) -> String {
    frame(json!({"choices": [{"delta": delta, "finish_reason": "stop"}]}))
}

#[test]
fn a_chat_call_that_comes_again_under_a_new_id_breaks_the_stream() {
    let (role, text, end) = (delta(json!({"role": "assistant"})), say("Let me look."), finish("stop"));
    let first = chunks(&[(0, "1", "f", A), (1, "2", "f", B)]);
    let (same_index, next_index) = (chunks(&[(0, "3", "f", A)]), chunks(&[(2, "3", "f", A)]));
    let last = |call| finishing(json!({"tool_calls": [call]}));
    for (between, again) in [
        (&*role, &same_index),
        (&role, &next_index),
        (&text, &next_index),
        (&end, &next_index),
        ("", &last(piece(0, "3", "f", A))),
        ("", &last(json!({"function": {"name": "f", "arguments": A}}))),
        ("", &delta(json!({"role": "assistant", "tool_calls": [piece(0, "3", "f", A)]}))),
    ] {
        assert_eq!(chat(&[&role, &text, &first, between, again]), BROKEN, "{between}{again}");
    }
}

#[test]
fn chat_calls_that_are_alike_both_run_wherever_the_role_and_the_finish_reason_stand() {
    let call = |index, id| json!({"tool_calls": [piece(index, id, "f", A)]});
    let with_role = |index, id| delta(json!({"role": "assistant", "tool_calls": [piece(index, id, "f", A)]}));
    for frames in [
        with_role(0, "1") + &with_role(0, "2"),
        delta(call(0, "1")) + &with_role(1, "2"),
        delta(call(0, "1")) + &finishing(call(1, "2")),
        finishing(call(0, "1")) + &finishing(call(1, "2")),
    ] {
        assert_eq!(chat(&[&frames]), calls(&[A, A]), "{frames}");
    }
    assert_eq!(chat(&[&chunks(&[(0, "1", "f", B)]), &finishing(call(0, "2"))]), calls(&[B, A]));
}

#[test]
fn a_block_or_item_that_comes_again_under_a_new_id_breaks_the_stream() {
    let text = Text(&["Let me look."]);
    for api in [Api::Anthropic, Api::OpenAiResponses] {
        let start = message(api, &[]);
        let again = |first: &[Say<'_>], second: &[Say<'_>]| {
            ended(api, &(message(api, first) + &message(api, second)[start.len()..]))
        };
        assert_eq!(again(&[Call("x", &[A])], &[Call("y", &[A])]), BROKEN, "{api:?}");
        assert_eq!(again(&[Call("x", &[])], &[Call("y", &[A])]), BROKEN, "{api:?}");
        assert_eq!(again(&[Call("x", &[A])], &[Call("y", &[B])]), calls(&[A, B]), "{api:?}");
        assert_eq!(played(api, &[text, Call("x", &[A]), text, Call("y", &[A])]), BROKEN, "{api:?}");

        let (one, both) =
            (message(api, &[Call("x", &[A])]), message(api, &[Call("x", &[A]), Call("y", &[A])]));
        assert_eq!(ended(api, &[&one, &start, &both[one.len()..]].concat()), BROKEN, "{api:?}");
    }
}

#[test]
fn a_changed_id_makes_no_call_without_arguments() {
    for arguments in [&["{}", A][..], &[A, ""], &[A, "{}"], &["", ""], &["", "", A]] {
        let pieces: Vec<_> =
            ["1", "2", "3"].iter().zip(arguments).map(|(id, text)| (0, *id, "f", *text)).collect();
        assert_eq!(chat(&[&chunks(&pieces)]), BROKEN, "{arguments:?}");
    }
    assert_eq!(chat(&[&chunks(&[(0, "1", "f", ""), (1, "2", "f", A)])]), calls(&["{}", A]));
}

#[test]
fn the_last_event_may_complete_a_call_but_not_change_it() {
    let call =
        |arguments| json!({"type": "function_call", "call_id": "x", "name": "f", "arguments": arguments});
    for (streamed, last, expected) in [(A, B, BROKEN), ("", A, calls(&[A])), (A, "", calls(&[A]))] {
        let done =
            frame(json!({"type": "response.output_item.done", "output_index": 0, "item": call(streamed)}));
        let end = frame(json!({"type": "response.completed", "response": {"output": [call(last)]}}));
        assert_eq!(ended(Api::OpenAiResponses, &(done + &end)), expected);
    }
}

#[test]
fn a_name_may_come_in_pieces() {
    for (id, rest) in [("", "ect"), ("1", "ect"), ("", "effect")] {
        let frames = chunks(&[(0, "1", "eff", ""), (0, id, rest, ""), (0, "", "", A)]);
        assert_eq!(chat(&[&frames]).unwrap(), [format!("effect {A}")]);
    }
    assert_eq!(chat(&[&chunks(&[(0, "", "eff", ""), (0, "", "ect", A)])]), BROKEN);
}

#[test]
fn an_overlap_at_every_seam_is_doubted_unless_the_text_keeps_repeating() {
    for api in APIS {
        assert_eq!(played(api, &[Call("x", &[r#"{"key":"pay 10"#, r#"pay 100 now"}"#])]), BROKEN);
        for fragments in [
            &[r#"{"key":""#, "pay 10", "pay 10", r#""}"#][..],
            &[r#"{"key":"0,0,0,0,"#, r#"0,0,0,0"}"#],
            &[r#"{"key":"pay 10 pay 10 "#, r#"pay 10 "}"#],
        ] {
            assert_eq!(played(api, &[Call("x", fragments)]), calls(&[&fragments.concat()]));
        }
    }
}

#[test]
fn text_that_only_looks_like_a_repeat_is_kept() {
    let last = |text| finishing(json!({"content": text}));
    assert_eq!(chat(&[&say("1"), &say("2"), &last("12")]).unwrap(), ["1212"]);
    assert_eq!(chat(&[&say("Hi"), &say("!"), &last("Hi!")]).unwrap(), ["Hi!"]);
    let (row, again) = (say("Row, row, "), delta(json!({"role": "assistant", "content": "Row, row, "})));
    assert_eq!(chat(&[&row, &again, &say("go")]).unwrap(), ["Row, row, Row, row, go"]);
    assert_eq!(chat(&[&row, &again]).unwrap(), ["Row, row, "]);
}
