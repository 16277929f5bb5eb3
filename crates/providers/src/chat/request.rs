//! Writes the request body, borrowing its text from the history.

use rewake_api::v1::{ModelRef, part::Kind};
use serde::Serialize;
use serde_json::value::RawValue;

use super::replay::{CallData, ReasoningData};
use crate::{
    Request, ToolSpec,
    history::{self, Call, CallId, Entry, Step},
    provider_data,
};

/// What Gemini takes in place of a signature, for calls that it did not make.
const UNSIGNED_CALL: &str = r#"{"google":{"thought_signature":"skip_thought_signature_validator"}}"#;

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    messages: Vec<Message<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<&'static str>,
    stream: bool,
    stream_options: StreamOptions,
}

#[derive(Serialize)]
struct StreamOptions {
    include_usage: bool,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum Message<'a> {
    System {
        content: &'a str,
    },
    User {
        content: &'a str,
    },
    Assistant {
        content: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning_content: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning_details: Option<&'a RawValue>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<ToolCall<'a>>,
    },
    Tool {
        tool_call_id: CallId,
        content: &'a str,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct ToolCall<'a> {
    id: CallId,
    function: Invocation<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a RawValue>,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: &'a str,
    arguments: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    function: Declaration<'a>,
}

#[derive(Serialize)]
struct Declaration<'a> {
    name: &'a str,
    description: &'a str,
    parameters: &'a serde_json::Value,
}

pub(super) fn encode(request: &Request<'_>) -> serde_json::Result<Vec<u8>> {
    let entries = history::normalise(request.messages);
    let mut messages = Vec::with_capacity(entries.len() + 1);
    if !request.system.trim().is_empty() {
        messages.push(Message::System { content: request.system });
    }
    let mut turn_has_calls = false;
    for entry in &entries {
        match entry {
            Entry::User(content) => {
                turn_has_calls = false;
                messages.push(Message::User { content });
            }
            Entry::Assistant(step) => {
                turn_has_calls |= !step.calls.is_empty();
                messages.push(assistant(step, request.model, turn_has_calls));
                let results = step.calls.iter();
                messages.extend(
                    results.map(|call| Message::Tool { tool_call_id: call.id, content: &call.result }),
                );
            }
        }
    }
    serde_json::to_vec(&Body {
        model: &request.model.model,
        messages,
        tools: request.tools.iter().map(tool).collect(),
        // OpenAI refuses a choice without tools.
        tool_choice: (!request.tool_use && !request.tools.is_empty()).then_some("none"),
        stream: true,
        stream_options: StreamOptions { include_usage: true },
    })
}

fn assistant<'a>(step: &'a Step<'_>, model: &ModelRef, turn_has_calls: bool) -> Message<'a> {
    // DeepSeek wants the field throughout a turn with calls, even where it has no reasoning of its own.
    let mut reasoning_content = model.model.starts_with("deepseek-").then_some("");
    let mut reasoning_details = None;
    for part in step.parts {
        if let Some(Kind::Reasoning(text)) = &part.kind
            && let Some(data) = provider_data::decode::<ReasoningData<&RawValue>>(&part.provider_data, model)
        {
            reasoning_content = data.reasoning_content.then_some(text.as_str()).or(reasoning_content);
            reasoning_details = data.reasoning_details;
        }
    }
    let mut tool_calls: Vec<_> = step.calls.iter().map(|call| tool_call(call, model)).collect();
    if let Some(first) = tool_calls.first_mut()
        && first.extra_content.is_none()
        && model.model.contains("gemini")
    {
        first.extra_content = serde_json::from_str(UNSIGNED_CALL).ok();
    }
    Message::Assistant {
        content: step.text.as_deref(),
        reasoning_content: reasoning_content.filter(|_| turn_has_calls),
        reasoning_details,
        tool_calls,
    }
}

fn tool_call<'a>(call: &'a Call<'_>, model: &ModelRef) -> ToolCall<'a> {
    let data = provider_data::decode::<CallData<'_>>(call.provider_data, model);
    ToolCall {
        id: call.id,
        function: Invocation { name: &call.name, arguments: call.arguments },
        extra_content: data.map(|data| data.extra_content),
    }
}

fn tool(spec: &ToolSpec) -> Tool<'_> {
    Tool {
        function: Declaration {
            name: &spec.name,
            description: &spec.description,
            parameters: &spec.input_schema,
        },
    }
}
