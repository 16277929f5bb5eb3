//! Writes one completion in each format.

use rewake_api::v1::ErrorReason;

use super::*;

#[derive(Clone, Copy)]
pub(super) enum Say<'a> {
    Text(&'a [&'a str]),
    /// A call of `f`, with its id and the fragments of its arguments.
    Call(&'a str, &'a [&'a str]),
}

/// The message without its end. Each entry has the next index.
pub(super) fn message(api: Api, script: &[Say<'_>]) -> String {
    let mut frames = vec![match api {
        Api::OpenAiChat => delta(json!({"role": "assistant"})),
        Api::Anthropic => frame(json!({"type": "message_start", "message": {"id": "m"}})),
        Api::OpenAiResponses => frame(json!({"type": "response.created", "response": {"id": "r"}})),
    }];
    for (index, said) in script.iter().enumerate() {
        let (Say::Text(fragments) | Say::Call(_, fragments)) = said;
        frames.push(opening(api, index, *said));
        frames.extend(fragments.iter().map(|text| fragment(api, index, *said, text)));
    }
    frames.concat()
}

fn opening(api: Api, index: usize, said: Say<'_>) -> String {
    let block = |block| frame(json!({"type": "content_block_start", "index": index, "content_block": block}));
    let item =
        |item| frame(json!({"type": "response.output_item.added", "output_index": index, "item": item}));
    match (api, said) {
        (Api::OpenAiChat, Say::Text(_)) => String::new(),
        (Api::OpenAiChat, Say::Call(id, _)) => {
            delta(json!({"tool_calls": [{"index": index, "id": id, "function": {"name": "f"}}]}))
        }
        (Api::Anthropic, Say::Text(_)) => block(json!({"type": "text"})),
        (Api::Anthropic, Say::Call(id, _)) => {
            block(json!({"type": "tool_use", "id": id, "name": "f", "input": {}}))
        }
        (Api::OpenAiResponses, Say::Text(_)) => item(json!({"type": "message"})),
        (Api::OpenAiResponses, Say::Call(id, _)) => {
            item(json!({"type": "function_call", "call_id": id, "name": "f"}))
        }
    }
}

fn fragment(api: Api, index: usize, said: Say<'_>, text: &str) -> String {
    let block = |delta| frame(json!({"type": "content_block_delta", "index": index, "delta": delta}));
    let item =
        |name| frame(json!({"type": format!("response.{name}.delta"), "output_index": index, "delta": text}));
    match (api, said) {
        (Api::OpenAiChat, Say::Text(_)) => say(text),
        (Api::OpenAiChat, Say::Call(..)) => {
            delta(json!({"tool_calls": [{"index": index, "function": {"arguments": text}}]}))
        }
        (Api::Anthropic, Say::Text(_)) => block(json!({"text": text})),
        (Api::Anthropic, Say::Call(..)) => block(json!({"partial_json": text})),
        (Api::OpenAiResponses, Say::Text(_)) => item("output_text"),
        (Api::OpenAiResponses, Say::Call(..)) => item("function_call_arguments"),
    }
}

pub(super) fn end(api: Api, word: &str, usage: Value) -> String {
    match api {
        Api::OpenAiChat => finish(word) + &frame(json!({"usage": usage})) + DONE,
        Api::Anthropic => {
            frame(json!({"type": "message_delta", "delta": {"stop_reason": word}, "usage": usage}))
                + &frame(json!({"type": "message_stop"}))
        }
        Api::OpenAiResponses => {
            frame(json!({"type": "response.completed", "response": {"status": word, "usage": usage}}))
        }
    }
}

/// The outline of the completion that these frames and an ordinary end make.
pub(super) fn ended(api: Api, frames: &str) -> Result<Vec<String>, ErrorReason> {
    let completion = read_as(api, [frames.as_bytes(), end(api, "stop", Value::Null).as_bytes()]);
    completion.map(|completion| outline(&completion)).map_err(|fault| fault.reason)
}

pub(super) fn played(api: Api, script: &[Say<'_>]) -> Result<Vec<String>, ErrorReason> {
    ended(api, &message(api, script))
}
