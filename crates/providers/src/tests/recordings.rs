//! Streams recorded from real providers, read from the folder that `REWAKE_TEST_RECORDINGS` names.

use std::{collections::BTreeMap, env, fs, path::PathBuf};

use super::*;

#[test]
fn recorded_streams_give_the_expected_replies() {
    let Some(folder) = env::var_os("REWAKE_TEST_RECORDINGS").map(PathBuf::from) else {
        return eprintln!("skipped: REWAKE_TEST_RECORDINGS is unset");
    };
    let mut expected: BTreeMap<String, Value> =
        serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    expected.retain(|name, _| name.starts_with("openai-chat/"));
    assert!(!expected.is_empty());
    for (name, expected) in expected {
        let outcome = read_pieces(fs::read(folder.join(&name)).unwrap().chunks(7));
        assert_eq!(outcome.is_err(), expected["error"], "{name}: {outcome:?}");
        let Ok(reply) = outcome else { continue };
        let (mut text, mut calls) = (String::new(), Vec::new());
        for kind in reply.parts.into_iter().filter_map(|part| part.kind) {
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
        assert!(reply.usage.is_some() && !reply.request_id.is_empty(), "{name}");
    }
}
