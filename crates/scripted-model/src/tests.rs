//! Other tests rely on the model to refuse what real providers refuse.

use axum::http::HeaderMap;
use serde_json::{Value, json};

use crate::{
    anthropic::Anthropic,
    format::Format,
    model::{Signer, validate},
    responses::Responses,
};

/// `valid` must pass, and each change of it must be refused with its fault.
fn check<F: Format>(signer: &Signer, valid: Value, changes: &[(&str, Value, &str)]) {
    let mut headers = HeaderMap::new();
    headers.insert("anthropic-version", "2023-06-01".parse().unwrap());
    let judge = |body: &Value| validate::<F>(body.to_string().as_bytes(), &headers, signer).map(drop);
    assert_eq!(judge(&valid), Ok(()));
    for (pointer, value, fault) in changes {
        let mut body = valid.clone();
        *body.pointer_mut(pointer).unwrap() = value.clone();
        let error = judge(&body).expect_err(pointer);
        assert!(error.contains(fault), "{pointer}: {error}");
    }
}

#[test]
fn broken_anthropic_requests_are_refused() {
    let signer = Signer::default();
    let text = json!({ "type": "text", "text": "hi" });
    let thinking =
        json!({ "type": "thinking", "thinking": "hm", "signature": signer.sign(Anthropic::PATH, "m", "hm") });
    let call = |id| json!({ "type": "tool_use", "id": id, "name": "t", "input": {} });
    let result = |id| json!({ "type": "tool_result", "tool_use_id": id, "content": "done" });
    let image =
        json!({ "type": "image", "source": { "type": "base64", "media_type": "image/png", "data": "AA==" } });
    let messages = json!([
        { "role": "user", "content": [text, image] },
        { "role": "assistant", "content": [thinking, call("a"), call("b")] },
        { "role": "user", "content": [result("a"), result("b")] },
    ]);
    let schema = json!({ "type": "object", "properties": { "a": { "type": "string" } }, "required": ["a"] });
    let tools = json!([{ "name": "t", "input_schema": schema }]);
    let changes = [
        ("/max_tokens", Value::Null, "max_tokens"),
        ("/model", json!("other"), "not issued"),
        ("/system", json!("other"), "not issued"),
        ("/tools/0/input_schema/type", Value::Null, "root"),
        ("/tools/0/input_schema", json!({ "type": "object", "oneOf": [] }), "oneOf"),
        ("/tools/0/input_schema/properties/a/type", json!("array"), "no `items`"),
        ("/tools/0/input_schema/properties/a/type", json!("object"), "no `properties`"),
        ("/tools/0/input_schema/required/0", json!("b"), "absent"),
        ("/messages/0/content/0/text", json!(" \n"), "blank"),
        ("/messages/0/content/1/source/media_type", json!("image/tiff"), "file type"),
        ("/messages/1/content/0/thinking", json!("changed"), "not issued"),
        ("/messages/1/content/0/signature", json!(""), "not issued"),
        ("/messages/1/content/1/id", json!("a.b"), "malformed"),
        ("/messages/1/content/1/input", json!("{}"), "not a JSON object"),
        ("/messages/1/content/2/id", json!("a"), "used twice"),
        ("/messages/1/content/2", text.clone(), "text follows"),
        ("/messages/2/content/0", text, "has no result"),
        ("/messages/2", json!({ "role": "assistant", "content": [call("c")] }), "end with the user"),
    ];
    check::<Anthropic>(
        &signer,
        json!({ "model": "m", "stream": true, "max_tokens": 9, "system": "", "tools": tools, "messages": messages }),
        &changes,
    );
}

#[test]
fn broken_responses_requests_are_refused() {
    let signer = Signer::default();
    let user = json!({ "role": "user", "content": [{ "type": "input_text", "text": "hi" }] });
    let (summary, signature) =
        (json!([{ "type": "summary_text", "text": "hm" }]), signer.sign(Responses::PATH, "m", "hm"));
    let call = |id| json!({ "type": "function_call", "call_id": id, "name": "t", "arguments": "{}" });
    let result = |id| json!({ "type": "function_call_output", "call_id": id, "output": "done" });
    let reasoning =
        json!({ "type": "reasoning", "id": "rs_0", "summary": summary, "encrypted_content": signature });
    let input = json!([user, reasoning, call("a"), call("b"), result("a"), result("b")]);
    let changes = [
        ("/model", json!("other"), "not issued"),
        ("/input/0/content/0", json!({ "type": "input_image", "image_url": "photo.png" }), "data URL"),
        ("/input/1/encrypted_content", Value::Null, "encrypted_content"),
        ("/input/1/encrypted_content", json!(signer.sign(Anthropic::PATH, "m", "hm")), "not issued"),
        ("/input/2", user.clone(), "following item"),
        ("/input/2/call_id", json!(""), "malformed"),
        ("/input/3/call_id", json!("a"), "used twice"),
        ("/input/3", json!({ "role": "assistant", "content": "so" }), "unanswered calls"),
        ("/input/5", user, "has no result"),
    ];
    check::<Responses>(
        &signer,
        json!({ "model": "m", "stream": true, "store": false, "input": input }),
        &changes,
    );
}
