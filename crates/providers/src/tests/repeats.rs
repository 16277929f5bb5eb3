//! Streams that repeat themselves.

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use rewake_api::v1::ErrorReason::{self, ModelStreamBroken};

use super::{
    scripts::{Say::*, *},
    *,
};

pub(super) const A: &str = r#"{"key":"a"}"#;
pub(super) const B: &str = r#"{"key":"b"}"#;
pub(super) const BROKEN: Result<Vec<String>, ErrorReason> = Err(ModelStreamBroken);

pub(super) fn calls(arguments: &[&str]) -> Result<Vec<String>, ErrorReason> {
    Ok(arguments.iter().map(|arguments| format!("f {arguments}")).collect())
}

pub(super) fn piece(index: i64, id: &str, name: &str, arguments: &str) -> Value {
    json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}})
}

pub(super) fn chunks(pieces: &[(i64, &str, &str, &str)]) -> String {
    let chunk =
        |&(index, id, name, arguments)| delta(json!({"tool_calls": [piece(index, id, name, arguments)]}));
    pieces.iter().map(chunk).collect()
}

#[test]
fn arguments_are_read_as_the_model_meant_them() {
    let twice_encoded = json!(A).to_string();
    let cases: [&[&str]; 12] = [
        &["{}", A],
        &["{}", r#"{"key""#, r#":"a"}"#],
        &[A, "{}"],
        &[A, A],
        &[&A.repeat(2)],
        &[r#"{"key""#, r#":"a"}"#, r#"{"key": "a"}"#],
        &[A, &twice_encoded],
        &["{", r#"{"ke"#, r#"{"key":"a"#, A, A],
        &[r#"{"ke"#, r#"y":"#, r#"{"k"#, r#"ey":"a"}"#],
        &[A, r#""}"#],
        &[r#"{"key":"#, r#""key":"a"}"#],
        &[r#"{"key""#, r#"ey":"a"#, r#":"a"}"#],
    ];
    for (api, fragments) in APIS.into_iter().flat_map(|api| cases.map(|case| (api, case))) {
        assert_eq!(played(api, &[Call("x", fragments)]), calls(&[A]), "{api:?} {fragments:?}");
    }
}

#[test]
fn ordinary_fragments_and_the_models_own_mistakes_are_untouched() {
    let cases: [&[&str]; 6] = [
        &[r#"{"key":""#, "aa", "aa", r#""}"#],
        &[r#"{"a":"#, r#"{"a":"#, "{}", "}", "}"],
        &[r#"{"n":1"#, "00", "00", "}"],
        &[r#"{"key":"#, "oops", "}"],
        &[r#"{"key":"#, r#""a"#],
        &[r#"{"key":"a"}{"key":"b"}"#],
    ];
    for (api, fragments) in APIS.into_iter().flat_map(|api| cases.map(|case| (api, case))) {
        assert_eq!(played(api, &[Call("x", fragments)]), calls(&[&fragments.concat()]), "{api:?}");
    }
}

#[test]
fn arguments_with_two_readings_break_the_stream() {
    let cases: [&[&str]; 3] = [&[A, B], &[r#"{"key":"b"#, A], &[r#"{"key":"#, r#""key":"aa"#, r#"aa"}"#]];
    for (api, fragments) in APIS.into_iter().flat_map(|api| cases.map(|case| (api, case))) {
        assert_eq!(played(api, &[Call("x", fragments)]), BROKEN, "{api:?} {fragments:?}");
    }
}

#[test]
fn long_arguments_fit_though_each_fragment_is_a_snapshot() {
    let whole = json!({"key": "word ".repeat(8000)}).to_string();
    let snapshots: Vec<_> = (1..=whole.len()).rev().step_by(300).map(|end| &whole[..end]).collect();
    let snapshots: Vec<_> = snapshots.into_iter().rev().collect();
    assert_eq!(played(Api::OpenAiChat, &[Call("x", &snapshots)]), calls(&[&whole]));
}

#[test]
fn a_call_is_a_repeat_only_with_the_same_id_and_arguments() {
    for api in APIS {
        let after = |second| played(api, &[Call("x", &[A]), second]);
        assert_eq!(after(Call("x", &[r#"{"key": "#, r#""a"}"#])), calls(&[A]), "{api:?}");
        assert_eq!(after(Call("x", &[])), calls(&[A]), "{api:?}");
        assert_eq!(after(Call("x", &[B])), calls(&[A, B]), "{api:?}");
        assert_eq!(after(Call("y", &[A])), calls(&[A, A]), "{api:?}");
        assert_eq!(after(Call("x", &["{}"])), BROKEN, "{api:?}");
        assert_eq!(played(api, &[Call("x", &[r#"{"ke"#]), Call("x", &[A])]), calls(&[A]), "{api:?}");
    }
}

#[test]
fn a_message_that_begins_again_counts_once() {
    let script = [Text(&["Let me ", "look."]), Call("x", &[r#"{"key""#, r#":"a"}"#])];
    for api in APIS {
        let (whole, once) = (message(api, &script), played(api, &script));
        assert_eq!(ended(api, &whole.repeat(2)), once, "{api:?}");
        assert_eq!(ended(api, &(message(api, &script[..1]) + &whole)), once, "{api:?}");
        assert_eq!(ended(api, &(message(api, &[]) + &whole)), once, "{api:?}");
    }
    for api in [Api::Anthropic, Api::OpenAiResponses] {
        let after = |second: &[Say<'_>]| ended(api, &(message(api, &script) + &message(api, second)));
        assert_eq!(after(&[script[0], Call("new", &[A])]), played(api, &script), "{api:?}");
        assert_eq!(after(&[script[0], Call("new", &[B])]), BROKEN, "{api:?}");
        assert_eq!(after(&script[..1]), BROKEN, "{api:?}");
    }
}

#[test]
fn chat_calls_keep_together_while_their_ids_change() {
    let (start, rest) = (r#"{"key""#, r#":"a"}"#);
    for (pieces, expected) in [
        (&[(0, "1", "f", ""), (0, "2", "", start), (0, "3", "", rest)][..], calls(&[A])),
        (&[(0, "1", "f", ""), (0, "2", "f", start), (0, "3", "f", rest), (0, "4", "f", "")], calls(&[A])),
        (&[(0, "1", "f", start), (1, "2", "", rest)], calls(&[A])),
        (&[(0, "1", "f", start), (1, "1", "f", rest)], calls(&[A])),
        (&[(0, "1", "f", start), (0, "2", "f", A)], calls(&[A])),
        (&[(0, "1", "f", start), (1, "2", "f", B), (0, "3", "", rest)], calls(&[A, B])),
        (&[(0, "1", "f", A), (0, "2", "f", A)], calls(&[A, A])),
        (&[(0, "1", "f", A), (0, "1", "f", B)], calls(&[A, B])),
        (&[(0, "1", "f", A), (0, "", "f", A)], calls(&[A])),
        (&[(0, "1", "f", "{}"), (0, "1", "f", A)], calls(&[A])),
        (&[(0, "", "f", start), (0, "", "", rest), (0, "", "f", A)], calls(&[A])),
        (&[(0, "1", "f", A), (0, "1", "f", r#"{"key":"ab"}"#)], BROKEN),
        (&[(0, "1", "f", start), (0, "", "", rest), (0, "2", "f", A)], BROKEN),
    ] {
        assert_eq!(ended(Api::OpenAiChat, &chunks(pieces)), expected, "{pieces:?}");
    }
}

#[test]
fn chats_last_chunk_may_repeat_the_whole_message() {
    let streamed = say("Let me ") + &say("look.") + &chunks(&[(0, "x", "f", A)]);
    let last = |field: &str, id, arguments| {
        let whole = json!({"content": "Let me look.", "tool_calls": [piece(0, id, "f", arguments)]});
        frame(json!({"choices": [{field: whole, "finish_reason": "tool_calls"}]}))
    };
    let once = ended(Api::OpenAiChat, &streamed);
    for frames in [
        streamed.clone() + &last("delta", "x", A),
        streamed.clone() + &last("message", "new", A),
        streamed.clone() + &finish("tool_calls") + &streamed,
        say("Let me ") + &last("message", "x", A),
    ] {
        assert_eq!(ended(Api::OpenAiChat, &frames), once, "{frames}");
    }
    assert_eq!(ended(Api::OpenAiChat, &(streamed.clone() + &last("message", "x", B))), BROKEN);
    assert_eq!(ended(Api::OpenAiChat, &(streamed + &finish("stop") + &last("delta", "new", A))), BROKEN);
    let laugh = frame(json!({"choices": [{"delta": {"content": "ha"}, "finish_reason": "stop"}]}));
    assert_eq!(ended(Api::OpenAiChat, &(say("ha") + &laugh)).unwrap(), ["haha"]);
}

#[test]
fn responses_items_count_once_wherever_they_come_again() {
    let text = json!({"type": "message", "id": "m", "content": [{"text": "Hi"}]});
    let call =
        |id, arguments| json!({"type": "function_call", "call_id": id, "name": "f", "arguments": arguments});
    let (a, b, thought) = (call("x", A), call("y", B), json!({"type": "reasoning"}));
    let outcome = |streamed: &[(u32, &Value)], output: &[&Value]| {
        let done = |(index, item): &(u32, &Value)| {
            frame(json!({"type": "response.output_item.done", "output_index": index, "item": item}))
        };
        let end = frame(json!({"type": "response.completed", "response": {"output": output}}));
        ended(Api::OpenAiResponses, &streamed.iter().map(done).chain([end]).collect::<String>()).unwrap()
    };
    let expected = ["Hi".into(), format!("f {A}"), format!("f {B}")];
    let all = [(0, &text), (1, &a), (2, &b)];
    assert_eq!(outcome(&[(0, &text), (1, &a), (2, &text), (3, &a), (4, &b), (4, &b)], &[]), expected);
    assert_eq!(outcome(&[(0, &text), (0, &a), (0, &b)], &[]), expected);
    assert_eq!(outcome(&all, &[&thought, &text, &text, &b, &a, &a]), expected);
    assert_eq!(outcome(&all, &[&text, &call("new", A), &call("newer", B)]), expected);
    assert_eq!(outcome(&all[..2], &[&text, &a, &b]), expected);
    assert_eq!(outcome(&[], &[&text, &a, &text, &a, &b]), expected);
}

/// The text in fragments of these sizes, over and over.
fn cut<'a>(mut text: &'a str, sizes: &[usize]) -> Vec<&'a str> {
    let next = |size: &usize| {
        let fragment;
        (fragment, text) = text.split_at(text.ceil_char_boundary(*size));
        (!fragment.is_empty()).then_some(fragment)
    };
    sizes.iter().cycle().map_while(next).collect()
}

/// Objects whose text is full of repeats.
fn repetitive() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![r#"[a{}"é ]{0,8}"#.prop_map(Value::from), Just(json!(1000)), Just(json!({}))];
    let nested = leaf.prop_recursive(4, 12, 3, |inner| {
        prop_oneof![inner.clone().prop_map(|a| json!({"a": a})), vec(inner, 0..3).prop_map(Value::from)]
    });
    nested.prop_map(|a| json!({"a": a}).to_string())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn however_arguments_are_cut_and_repeated_the_call_is_the_same(
        whole in repetitive(),
        sizes in vec(1..12usize, 1..5),
        api in 0..3usize,
    ) {
        let plain = cut(&whole, &sizes);
        let snapshots = plain.iter().scan(0, |end, fragment| {
            *end += fragment.len();
            Some(&whole[..*end])
        });
        for fragments in [
            plain.clone(),
            snapshots.collect(),
            [&["{}"], &plain[..]].concat(),
            [&plain[..], &[&whole]].concat(),
            plain.repeat(2),
        ] {
            prop_assert_eq!(played(APIS[api], &[Call("x", &fragments)]), calls(&[&whole]), "{:?}", fragments);
        }
        let script = [Call("x", &plain), Call("y", &plain), Call("x", &plain)];
        prop_assert_eq!(played(APIS[api], &script), calls(&[&whole, &whole]));
    }

    #[test]
    fn however_text_is_cut_only_leading_tags_hold_reasoning(sizes in vec(1..12usize, 1..5), api in 0..3usize) {
        for (text, expected) in [
            ("\n<think>\na <b </thi</think>\n\nsay <think>é</think>", &["(a <b </thi)", "say <think>é</think>"][..]),
            ("<think>never closed </", &["(never closed </)"]),
            ("<think>\n\n</think>\n\nyes", &["yes"]),
            ("<think>a</think>\n<think>b</think> <thin", &["(a\nb)", "<thin"]),
            ("<think>a</think><think>b</think>", &["(a\nb)"]),
            ("hm\n</think>\nyes", &["yes", "(hm)"]),
            ("hm.</think>\n\nyes", &["yes", "(hm.)"]),
            ("It ends with </think>\n\nyes", &["It ends with </think>\n\nyes"]),
            ("```\n</think>\n```", &["```\n</think>\n```"]),
            ("So:\n<think>\n</think>\n", &["So:\n<think>\n</think>\n"]),
            (" <thin", &[" <thin"]),
            ("so <think>a</think>", &["so <think>a</think>"]),
            ("hahahahahahahahahahahaha", &["hahahahahahahahahahahaha"]),
        ] {
            prop_assert_eq!(played(APIS[api], &[Text(&cut(text, &sizes))]).unwrap(), expected);
        }
    }
}

#[test]
fn a_finished_item_does_not_bring_its_tags_back() {
    let whole = "<think>hm</think>yes";
    let item = json!({"type": "message", "content": [{"text": whole}]});
    let done = frame(json!({"type": "response.output_item.done", "output_index": 0, "item": item}));
    for streamed in ["", "<thi", whole] {
        let frames = message(Api::OpenAiResponses, &[Text(&[streamed])]) + &done;
        assert_eq!(ended(Api::OpenAiResponses, &frames).unwrap(), ["(hm)", "yes"]);
    }
}
