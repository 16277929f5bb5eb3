//! Streams recorded from real providers, read from the folder that `REWAKE_TEST_RECORDINGS` names.

use std::{collections::BTreeMap, env, fs, path::PathBuf};

use super::*;

#[test]
#[ignore = "needs the recordings in REWAKE_TEST_RECORDINGS"]
fn recorded_streams_give_the_expected_completions() {
    let folder =
        PathBuf::from(env::var_os("REWAKE_TEST_RECORDINGS").expect("REWAKE_TEST_RECORDINGS is unset"));
    let expected: BTreeMap<String, Value> =
        serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    assert!(!expected.is_empty());
    for (name, expected) in expected {
        let api = match name.split('/').next().unwrap() {
            "openai-chat" => Api::OpenAiChat,
            "openai-responses" => Api::OpenAiResponses,
            "anthropic" => Api::Anthropic,
            other => panic!("unknown format {other}"),
        };
        let body = fs::read(folder.join(&name)).unwrap();
        let outcome = read_as(api, [&body[..]]);
        for size in (1..=16).chain([61, 257, 1021, 4096]) {
            assert_eq!(read_as(api, body.chunks(size)), outcome, "{name} in pieces of {size}");
        }
        assert_eq!(outcome.is_err(), expected["error"], "{name}: {outcome:?}");
        let Ok(completion) = outcome else { continue };
        let (mut text, mut calls) = (String::new(), Vec::new());
        for kind in completion.parts.into_iter().filter_map(|part| part.kind) {
            match kind {
                Kind::Text(more) => text += &more,
                Kind::ToolCall(call) => {
                    let arguments: Value = serde_json::from_str(&call.arguments).unwrap();
                    calls.push(json!({"name": call.name, "arguments": arguments}));
                }
                Kind::Reasoning(_) => {}
            }
        }
        assert_eq!(json!({"error": false, "text": text, "tool_calls": calls}), expected, "{name}");
        assert!(completion.usage.is_some() && !completion.request_id.is_empty(), "{name}");
    }
}
