//! The OpenAI-compatible chat format.

use axum::http::HeaderMap;
use serde_json::{Value, json};

use crate::{
    AssistantTurn, Call, File, Finish, ModelRequest, SignedReasoning, ToolOutcome, Turn, Usage,
    completion::Content,
    fields::{DOCUMENTS, IMAGES, file_in_url, items, list, offered_tool, string, text_of},
    format::Format,
};

/// Encodes one completion.
#[derive(Default)]
pub(crate) struct Chat {
    calls: usize,
    signatures: usize,
    /// The newest delta of reasoning, which a signature covers.
    reasoning: String,
}

impl Format for Chat {
    const PATH: &str = "/v1/chat/completions";

    fn parse(json: &Value, _: &HeaderMap) -> Result<ModelRequest, String> {
        let tools = list(json, "tools")?.iter().map(|tool| offered_tool(&tool["function"], "parameters"));
        let tools = tools.collect::<Result<_, _>>()?;
        let (mut system, mut turns, mut files, mut signed) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for message in list(json, "messages")? {
            for part in items(&message["content"]) {
                files.extend(file(part)?);
            }
            for detail in items(&message["reasoning_details"]) {
                signed.push(SignedReasoning {
                    text: text_of(&detail["text"]),
                    signature: string(detail, "signature")?,
                });
            }
            let text = text_of(&message["content"]);
            match string(message, "role")?.as_str() {
                "system" | "developer" if text.is_empty() => return Err("a system message is empty".into()),
                "system" | "developer" if !system.is_empty() || !turns.is_empty() => {
                    return Err("a system message is not the first".into());
                }
                "system" | "developer" => system.push(text),
                "assistant" if message.get("content").is_none() => return Err("`content` is required".into()),
                "user" => turns.push(Turn::User(text)),
                "assistant" => turns.push(Turn::Assistant(AssistantTurn {
                    text,
                    reasoning: text_of(&message["reasoning_content"]),
                    calls: list(message, "tool_calls")?.iter().map(call).collect::<Result<_, _>>()?,
                })),
                "tool" => {
                    turns.push(Turn::Tool(ToolOutcome { call_id: string(message, "tool_call_id")?, text }))
                }
                role => return Err(format!("the role {role:?} is unknown")),
            }
        }
        Ok(ModelRequest {
            system: system.join("\n"),
            turns,
            files,
            signed,
            tools,
            tools_off: json["tool_choice"] == "none",
            ..ModelRequest::default()
        })
    }

    fn error(_: u16, message: &str) -> Value {
        json!({ "error": { "message": message } })
    }

    fn start(&mut self, _: Option<Usage>) -> String {
        String::new()
    }

    fn content(&mut self, content: Content) -> String {
        let delta = match content {
            Content::Text(text) => json!({ "content": text }),
            Content::Reasoning(text) => {
                self.reasoning = text;
                json!({ "reasoning_content": self.reasoning })
            }
            // As OpenRouter sends it.
            Content::Signature(signature) => {
                let (index, text) = (self.signatures, &self.reasoning);
                self.signatures += 1;
                let detail =
                    json!({ "type": "reasoning.text", "index": index, "text": text, "signature": signature });
                json!({ "reasoning_details": [detail] })
            }
            Content::Call { id, name } => {
                let function = json!({ "name": name, "arguments": "" });
                let call = json!({ "index": self.calls, "id": id, "type": "function", "function": function });
                self.calls += 1;
                json!({ "tool_calls": [call] })
            }
            Content::Arguments(text) => {
                let index = self.calls.saturating_sub(1);
                json!({ "tool_calls": [{ "index": index, "function": { "arguments": text } }] })
            }
        };
        frame(json!({ "choices": [{ "index": 0, "delta": delta }] }))
    }

    fn failure(message: &str) -> String {
        frame(Self::error(500, message))
    }

    fn end(self, finish: Finish, usage: Option<Usage>) -> String {
        let reason = match finish {
            Finish::Stop => "stop",
            Finish::ToolCalls => "tool_calls",
            Finish::Length => "length",
            Finish::ContentFilter => "content_filter",
        };
        let mut frames = frame(json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": reason }] }));
        if let Some(usage) = usage {
            let usage = json!({
                "prompt_tokens": usage.input,
                "completion_tokens": usage.output,
                "prompt_tokens_details": { "cached_tokens": usage.cached },
                "completion_tokens_details": { "reasoning_tokens": usage.reasoning },
            });
            frames += &frame(json!({ "choices": [], "usage": usage }));
        }
        frames + "data: [DONE]\n\n"
    }
}

fn frame(chunk: Value) -> String {
    format!("data: {chunk}\n\n")
}

fn file(part: &Value) -> Result<Option<File>, String> {
    match string(part, "type")?.as_str() {
        "text" => Ok(None),
        "image_url" => file_in_url(&part["image_url"], "url", IMAGES).map(Some),
        "document_url" => file_in_url(part, "document_url", DOCUMENTS).map(Some),
        "file" => string(&part["file"], "filename")
            .and(file_in_url(&part["file"], "file_data", DOCUMENTS))
            .map(Some),
        kind => Err(format!("a message has a part of the type {kind:?}")),
    }
}

fn call(call: &Value) -> Result<Call, String> {
    let function = &call["function"];
    Ok(Call {
        id: string(call, "id")?,
        name: string(function, "name")?,
        arguments: string(function, "arguments")?,
    })
}
