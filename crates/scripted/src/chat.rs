//! The OpenAI-compatible chat format.

use serde_json::{Value, json};

use crate::{
    AssistantTurn, Call, Finish, ModelRequest, OfferedTool, ToolOutcome, Turn, Usage, model::Format,
    reply::Content,
};

/// Encodes one reply.
#[derive(Default)]
pub(crate) struct Chat {
    calls: usize,
}

impl Format for Chat {
    const PATH: &str = "/v1/chat/completions";

    fn parse(json: Value) -> Result<ModelRequest, String> {
        if json["stream"] != true {
            return Err("the scripted model only streams".into());
        }
        let tools: Vec<_> = list(&json, "tools")?.iter().map(offered_tool).collect::<Result<_, _>>()?;
        if tools.is_empty() && !json["tool_choice"].is_null() {
            return Err("`tool_choice` needs `tools`".into());
        }
        let mut system = Vec::new();
        let mut turns = Vec::new();
        for message in list(&json, "messages")? {
            let text = text_of(&message["content"]);
            match string(message, "role")?.as_str() {
                "system" | "developer" if text.is_empty() => return Err("a system message is empty".into()),
                "system" | "developer" => system.push(text),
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
            model: string(&json, "model")?,
            system: system.join("\n"),
            turns,
            tools_off: tools.is_empty() || json["tool_choice"] == "none",
            tools,
            json,
            ..ModelRequest::default()
        })
    }

    fn error(message: &str) -> Value {
        json!({ "error": { "message": message } })
    }

    fn content(&mut self, content: Content) -> String {
        let delta = match content {
            Content::Text(text) => json!({ "content": text }),
            Content::Reasoning(text) => json!({ "reasoning_content": text }),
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

fn offered_tool(tool: &Value) -> Result<OfferedTool, String> {
    let function = &tool["function"];
    Ok(OfferedTool {
        name: string(function, "name")?,
        description: text_of(&function["description"]),
        input_schema: function["parameters"].clone(),
    })
}

fn call(call: &Value) -> Result<Call, String> {
    let function = &call["function"];
    Ok(Call {
        id: string(call, "id")?,
        name: string(function, "name")?,
        arguments: string(function, "arguments")?,
    })
}

/// A part that is not text appears as its type in brackets.
fn text_of(content: &Value) -> String {
    let part = |part: &Value| match &part["text"] {
        Value::String(text) => text.clone(),
        _ => format!("[{}]", text_of(&part["type"])),
    };
    match content {
        Value::Array(parts) => parts.iter().map(part).collect(),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}

fn string(object: &Value, key: &str) -> Result<String, String> {
    object[key].as_str().map(str::to_owned).ok_or_else(|| format!("`{key}` must be a string"))
}

/// A list may be left out, but not be empty.
fn list<'a>(object: &'a Value, key: &str) -> Result<&'a [Value], String> {
    match &object[key] {
        Value::Null => Ok(&[]),
        Value::Array(items) if !items.is_empty() => Ok(items),
        _ => Err(format!("`{key}` must be a list that is not empty")),
    }
}
