//! Writes the request body, borrowing its text from the history.

use std::borrow::Cow;

use rewake_api::v1::{ModelRef, part::Kind};
use rewake_config::{Api, Media};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::replay::{CallData, ReasoningData, with_call_ids};
use crate::{
    Request, ToolDefinition,
    history::{self, Call, CallId, Entry, Step},
    options::{CacheControl, Options, Vendor},
    prompt::{Attached, Encoded, Said},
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
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    top_p: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_cache_key: Option<String>,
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
        content: Content<'a>,
    },
    User {
        content: Content<'a>,
    },
    Assistant {
        content: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning_content: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning_details: Option<Cow<'a, RawValue>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<ToolCall<'a>>,
    },
    Tool {
        tool_call_id: CallId,
        content: Content<'a>,
    },
}

/// A plain string where that will do: some servers take nothing else.
#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Plain(&'a str),
    Parts(Vec<Part<'a>>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part<'a> {
    Text {
        text: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        cache_control: Option<CacheControl>,
    },
    ImageUrl {
        image_url: ImageUrl<'a>,
    },
    File {
        file: File<'a>,
    },
}

#[derive(Serialize)]
struct ImageUrl<'a> {
    url: Encoded<'a>,
}

#[derive(Serialize)]
struct File<'a> {
    filename: &'a str,
    file_data: Encoded<'a>,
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
    parameters: &'a Value,
}

pub(super) fn encode(request: &Request<'_>, options: &Options<'_>) -> serde_json::Result<Vec<u8>> {
    let (settings, model) = (options.settings, &request.model.model);
    let entries = history::normalise(request, &settings.accepts);
    let mut messages = messages(request, &entries);
    // Through OpenRouter, these models cache only what is marked.
    let needs_marks = model.starts_with("anthropic/") || model.starts_with("google/gemini");
    if settings.prompt_caching && options.vendor == Vendor::OpenRouter && needs_marks {
        mark_for_caching(&mut messages);
    }
    let at_openai = options.vendor == Vendor::OpenAi;
    // OpenAI's reasoning models refuse `max_tokens` behind any gateway, and many servers know nothing else.
    let new_cap_name =
        at_openai || ["gpt-5", "o1", "o3", "o4"].iter().any(|family| model.starts_with(family));
    let budget = options.reasoning_budget.filter(|_| !at_openai);
    options.encode(&Body {
        model,
        messages,
        tools: request.tools.iter().map(tool).collect(),
        // OpenAI refuses a choice without tools.
        tool_choice: (!request.tool_use && !request.tools.is_empty()).then_some("none"),
        max_tokens: options.output_cap.filter(|_| !new_cap_name),
        max_completion_tokens: options.output_cap.filter(|_| new_cap_name),
        temperature: settings.temperature,
        top_p: settings.top_p,
        // OpenRouter refuses an effort beside a budget.
        reasoning_effort: settings.reasoning_effort.as_deref().filter(|_| budget.is_none()),
        reasoning: budget.map(|budget| json!({"max_tokens": budget})),
        prompt_cache_key: at_openai.then(|| options.cache_key(request)).flatten(),
        stream: true,
        stream_options: StreamOptions { include_usage: true },
    })
}

fn messages<'a>(request: &Request<'a>, entries: &'a [Entry<'_>]) -> Vec<Message<'a>> {
    let mut messages = Vec::with_capacity(entries.len() + 1);
    if !request.system.trim().is_empty() {
        messages.push(Message::System { content: Content::Plain(request.system) });
    }
    let mut turn_has_calls = false;
    for entry in entries {
        match entry {
            Entry::User(said) => {
                turn_has_calls = false;
                messages.push(Message::User { content: user(said) });
            }
            Entry::Assistant(step) => {
                turn_has_calls |= !step.calls.is_empty();
                messages.push(assistant(step, request.model, turn_has_calls));
                messages.extend(step.calls.iter().map(|call| Message::Tool {
                    tool_call_id: call.id,
                    content: Content::Plain(&call.result),
                }));
            }
        }
    }
    messages
}

fn user<'a>(said: &'a Said<'_>) -> Content<'a> {
    if said.media.is_empty() {
        return Content::Plain(&said.text);
    }
    let media = |file: &Attached<'a>| match file.kind {
        Media::Image => Part::ImageUrl { image_url: ImageUrl { url: file.data_uri() } },
        Media::Pdf => Part::File { file: File { filename: file.pdf_name(), file_data: file.data_uri() } },
    };
    let text = Part::Text { text: &said.text, cache_control: None };
    Content::Parts(said.media.iter().map(media).chain([text]).collect())
}

/// Marks the system prompt and the end of the history.
fn mark_for_caching(messages: &mut [Message<'_>]) {
    let last = messages.len().saturating_sub(1);
    for (position, message) in messages.iter_mut().enumerate() {
        let content = match message {
            Message::System { content } => content,
            Message::User { content } | Message::Tool { content, .. } if position == last => content,
            _ => continue,
        };
        if let Content::Plain(text) = *content {
            *content = Content::Parts(vec![Part::Text { text, cache_control: None }]);
        }
        if let Content::Parts(parts) = content
            && let Some(Part::Text { cache_control, .. }) = parts.last_mut()
        {
            *cache_control = Some(CacheControl::Ephemeral);
        }
    }
}

fn assistant<'a>(step: &'a Step<'_>, model: &ModelRef, turn_has_calls: bool) -> Message<'a> {
    // DeepSeek wants the field throughout a turn with calls, even where it has no reasoning of its own.
    let mut reasoning_content = model.model.starts_with("deepseek-").then_some("");
    let mut reasoning_details = None;
    for part in step.parts {
        if let Some(Kind::Reasoning(text)) = &part.kind
            && let Some(data) =
                provider_data::decode::<ReasoningData<&RawValue>>(&part.provider_data, model, Api::OpenAiChat)
        {
            reasoning_content = data.reasoning_content.then_some(text.as_str()).or(reasoning_content);
            reasoning_details = data.reasoning_details.map(|it| with_call_ids(it, &step.calls, model));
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
    let data = provider_data::decode::<CallData<'_>>(call.provider_data, model, Api::OpenAiChat);
    ToolCall {
        id: call.id,
        function: Invocation { name: &call.name, arguments: call.arguments },
        extra_content: data.and_then(|data| data.extra_content),
    }
}

fn tool(spec: &ToolDefinition) -> Tool<'_> {
    Tool {
        function: Declaration {
            name: &spec.name,
            description: &spec.description,
            parameters: &spec.input_schema,
        },
    }
}
