//! The Anthropic Messages format.

use std::{borrow::Cow, mem::Discriminant};

use axum::http::HeaderMap;
use serde_json::{Value, json};

use crate::{
    AssistantTurn, Call, Finish, ModelRequest, SignedReasoning, ToolOutcome, Turn, Usage,
    completion::Content,
    fields::{DOCUMENTS, IMAGES, file, items, list, offered_tool, string, text_of},
    format::{Format, event},
};

const MAX_CACHE_MARKS: usize = 4;

/// Encodes one completion.
#[derive(Default)]
pub(crate) struct Anthropic {
    /// How many blocks have stopped, which is the index of the open one.
    index: usize,
    /// The kind of content that opened the block, if one is open.
    open: Option<Discriminant<Content>>,
}

impl Format for Anthropic {
    const PATH: &str = "/v1/messages";
    const JOINS_MESSAGES: bool = true;
    const BINDS_REASONING: bool = true;

    fn parse(json: &Value, headers: &HeaderMap) -> Result<ModelRequest, String> {
        if !headers.contains_key("anthropic-version") {
            return Err("the header `anthropic-version` is required".into());
        }
        if json["max_tokens"].as_u64().unwrap_or_default() == 0 {
            return Err("`max_tokens` is required".into());
        }
        let (tools, messages) = (items(&json["tools"]), list(json, "messages")?);
        items(&json["system"]).iter().try_for_each(|block| text(block).map(drop))?;
        let mut request = ModelRequest {
            system: text_of(&json["system"]),
            tools: tools.iter().map(|tool| offered_tool(tool, "input_schema")).collect::<Result<_, _>>()?,
            tools_off: json["tool_choice"]["type"] == "none",
            ..ModelRequest::default()
        };
        // Adjacent messages of one role count as one.
        for run in messages.chunk_by(|one, next| one["role"] == next["role"]) {
            let blocks: Vec<_> = run.iter().map(blocks).collect::<Result<_, _>>()?;
            let blocks = blocks.iter().flat_map(|blocks| blocks.iter());
            match string(&run[0], "role")?.as_str() {
                "user" => read_user(blocks, &mut request)?,
                "assistant" => read_assistant(blocks, &mut request)?,
                role => return Err(format!("the role {role:?} is unknown")),
            }
        }
        if [messages.first(), messages.last()].iter().flatten().any(|message| message["role"] != "user") {
            return Err("the history must start and end with the user".into());
        }
        let contents = messages.iter().flat_map(|message| items(&message["content"]));
        let markable = [json].into_iter().chain(tools).chain(items(&json["system"])).chain(contents);
        if markable.filter(|it| !it["cache_control"].is_null()).count() > MAX_CACHE_MARKS {
            return Err(format!("more than {MAX_CACHE_MARKS} blocks have `cache_control`"));
        }
        Ok(request)
    }

    fn error(status: u16, message: &str) -> Value {
        let kind = match status {
            401 => "authentication_error",
            402 => "billing_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            529 => "overloaded_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        json!({ "type": "error", "error": { "type": kind, "message": message } })
    }

    fn start(&mut self, usage: Option<Usage>) -> String {
        let usage = usage.map(|usage| {
            json!({ "input_tokens": usage.input.saturating_sub(usage.cached), "cache_read_input_tokens": usage.cached })
        });
        event(
            json!({ "type": "message_start", "message": { "role": "assistant", "content": [], "usage": usage } }),
        )
    }

    fn content(&mut self, content: Content) -> String {
        let kind = std::mem::discriminant(&content);
        match content {
            Content::Text(text) => {
                self.enter(kind, json!({ "type": "text", "text": "" }))
                    + &self.delta(json!({ "type": "text_delta", "text": text }))
            }
            Content::Reasoning(text) => {
                self.enter(kind, json!({ "type": "thinking", "thinking": "", "signature": "" }))
                    + &self.delta(json!({ "type": "thinking_delta", "thinking": text }))
            }
            Content::Signature(signature) => {
                self.delta(json!({ "type": "signature_delta", "signature": signature })) + &self.stop()
            }
            Content::Call { id, name } => {
                self.stop()
                    + &self.enter(kind, json!({ "type": "tool_use", "id": id, "name": name, "input": {} }))
            }
            Content::Arguments(text) => {
                self.delta(json!({ "type": "input_json_delta", "partial_json": text }))
            }
        }
    }

    fn failure(message: &str) -> String {
        event(Self::error(529, message))
    }

    fn end(mut self, finish: Finish, usage: Option<Usage>) -> String {
        let reason = match finish {
            Finish::Stop => "end_turn",
            Finish::ToolCalls => "tool_use",
            Finish::Length => "max_tokens",
            Finish::ContentFilter => "refusal",
        };
        let usage = usage.map(|usage| {
            json!({ "output_tokens": usage.output, "output_tokens_details": { "thinking_tokens": usage.reasoning } })
        });
        self.stop()
            + &event(json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": usage }))
            + &event(json!({ "type": "message_stop" }))
    }
}

impl Anthropic {
    /// Starts `block`, unless one of its kind is open.
    fn enter(&mut self, kind: Discriminant<Content>, block: Value) -> String {
        if self.open == Some(kind) {
            return String::new();
        }
        let stop = self.stop();
        self.open = Some(kind);
        stop + &event(json!({ "type": "content_block_start", "index": self.index, "content_block": block }))
    }

    fn delta(&self, delta: Value) -> String {
        event(json!({ "type": "content_block_delta", "index": self.index, "delta": delta }))
    }

    fn stop(&mut self) -> String {
        if self.open.take().is_none() {
            return String::new();
        }
        self.index += 1;
        event(json!({ "type": "content_block_stop", "index": self.index - 1 }))
    }
}

fn blocks(message: &Value) -> Result<Cow<'_, [Value]>, String> {
    match &message["content"] {
        Value::String(text) => Ok(vec![json!({ "type": "text", "text": text })].into()),
        Value::Array(blocks) if !blocks.is_empty() => Ok(blocks.into()),
        _ => Err("a message has no content".into()),
    }
}

fn text(block: &Value) -> Result<String, String> {
    Some(string(block, "text")?).filter(|text| !text.trim().is_empty()).ok_or("a text block is blank".into())
}

/// Each block becomes a turn, so the rules of the history put results ahead of all else.
fn read_user<'a>(blocks: impl Iterator<Item = &'a Value>, request: &mut ModelRequest) -> Result<(), String> {
    for block in blocks {
        let turn = match string(block, "type")?.as_str() {
            "text" => Turn::User(text(block)?),
            "tool_result" => Turn::Tool(ToolOutcome {
                call_id: string(block, "tool_use_id")?,
                text: text_of(&block["content"]),
            }),
            kind @ ("image" | "document") => {
                let (source, allowed) = (&block["source"], if kind == "image" { IMAGES } else { DOCUMENTS });
                request.files.push(file(&string(source, "media_type")?, &string(source, "data")?, allowed)?);
                Turn::User(format!("[{kind}]"))
            }
            kind => return Err(format!("a user's message has a block of the type {kind:?}")),
        };
        request.turns.push(turn);
    }
    Ok(())
}

fn read_assistant<'a>(
    blocks: impl Iterator<Item = &'a Value>,
    request: &mut ModelRequest,
) -> Result<(), String> {
    let mut turn = AssistantTurn::default();
    for block in blocks {
        match string(block, "type")?.as_str() {
            "text" if !turn.calls.is_empty() => return Err("text follows a `tool_use` block".into()),
            "text" => turn.text += &text(block)?,
            "thinking" if !block["cache_control"].is_null() => {
                return Err("a `thinking` block has `cache_control`".into());
            }
            "thinking" => {
                let (text, signature) = (string(block, "thinking")?, string(block, "signature")?);
                turn.reasoning += &text;
                request.signed.push(SignedReasoning { text, signature });
            }
            "tool_use" => turn.calls.push(Call {
                id: string(block, "id")?,
                name: string(block, "name")?,
                arguments: block["input"].to_string(),
            }),
            kind => return Err(format!("an assistant's message has a block of the type {kind:?}")),
        }
    }
    request.turns.push(Turn::Assistant(turn));
    Ok(())
}
