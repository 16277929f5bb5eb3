//! Writes the request body, borrowing its text from the history.

use std::borrow::Cow;

use rewake_api::v1::{ModelRef, part::Kind};
use rewake_config::{Api, Media};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::replay::{CallData, ReasoningData, with_call_ids};
use crate::{
    dialect::Feature,
    history::{self, Adjacent, Call, CallId, Entry, History, Step},
    json::{Long, long},
    options::{CacheControl, Offer, Options},
    prompt::{Attached, Encoded, Said},
    provider_data,
    request::Request,
};

/// What Gemini takes in place of a signature, for calls that it did not make.
const UNSIGNED_CALL: &str = r#"{"google":{"thought_signature":"skip_thought_signature_validator"}}"#;
/// Stands for the reasoning of a completion that had none, where the field may not be empty.
const NO_REASONING: &str = "(none)";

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
    #[serde(skip_serializing_if = "Option::is_none")]
    response_format: Option<Value>,
    stream: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream_options: Option<StreamOptions>,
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
        content: Option<Long<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning_content: Option<Long<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning_details: Option<Cow<'a, RawValue>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<ToolCall<'a>>,
    },
    Tool {
        tool_call_id: CallId,
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<&'a str>,
        content: Content<'a>,
    },
}

/// A plain string where that will do: some servers take nothing else.
#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Plain(#[serde(serialize_with = "long")] &'a str),
    Parts(Vec<Part<'a>>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part<'a> {
    Text {
        #[serde(serialize_with = "long")]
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
    DocumentUrl {
        document_url: Encoded<'a>,
        document_name: &'a str,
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
    #[serde(serialize_with = "long")]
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
    #[serde(serialize_with = "long")]
    description: &'a str,
    parameters: &'a RawValue,
}

pub(super) fn encode(request: &Request<'_>, options: &Options<'_>) -> serde_json::Result<Vec<u8>> {
    let history = history::normalise(request, options, Adjacent::Parted);
    let mut messages = messages(&history, request.model, options);
    if options.marks_for_caching() {
        mark_for_caching(&mut messages);
    }
    let new_cap_name = options.has(Feature::CompletionCap);
    let may_reason = request.tools.is_empty() || !options.has(Feature::ToolsWithoutReasoning);
    let budget = options.reasoning_budget.filter(|_| may_reason);
    // OpenRouter refuses an effort beside a budget.
    let effort = options.reasoning_effort.filter(|_| budget.is_none());
    let output_schema = options.named_output_schema(request);
    options.encode(&Body {
        model: &request.model.model,
        messages,
        tools: options.offers(request.tools).map(tool).collect(),
        // OpenAI refuses a choice without tools.
        tool_choice: (!request.tool_use && !request.tools.is_empty()).then_some("none"),
        max_tokens: options.output_cap.filter(|_| !new_cap_name),
        max_completion_tokens: options.output_cap.filter(|_| new_cap_name),
        temperature: options.temperature,
        top_p: options.top_p,
        reasoning_effort: if may_reason { effort } else { Some("none") },
        reasoning: budget.map(|budget| json!({"max_tokens": budget})),
        prompt_cache_key: options.cache_key(request),
        response_format: output_schema.map(|schema| json!({"type": "json_schema", "json_schema": schema})),
        stream: true,
        stream_options: options.has(Feature::StreamOptions).then_some(StreamOptions { include_usage: true }),
    })
}

fn messages<'a>(history: &'a History<'_>, model: &ModelRef, options: &Options<'_>) -> Vec<Message<'a>> {
    let mut messages = Vec::with_capacity(history.entries.len() + 1);
    messages.extend(history.system.map(|system| Message::System { content: Content::Plain(system) }));
    let mut turn_has_calls = false;
    for entry in &history.entries {
        match entry {
            Entry::System(text) => messages.push(Message::System { content: Content::Plain(text) }),
            Entry::User(said) => {
                turn_has_calls = false;
                messages.push(Message::User { content: user(said, options) });
            }
            Entry::Assistant(step) => {
                turn_has_calls |= !step.calls.is_empty();
                messages.push(assistant(step, model, options, turn_has_calls));
                messages.extend(step.calls.iter().map(|call| Message::Tool {
                    tool_call_id: call.id,
                    name: options.has(Feature::NamedResults).then_some(&call.name),
                    content: Content::Plain(&call.result),
                }));
            }
        }
    }
    messages
}

fn user<'a>(said: &'a Said<'_>, options: &Options<'_>) -> Content<'a> {
    if said.media.is_empty() {
        return Content::Plain(&said.text);
    }
    let media = |file: &Attached<'a>| match file.kind {
        Media::Image => Part::ImageUrl { image_url: ImageUrl { url: file.data_uri() } },
        Media::Pdf if options.has(Feature::DocumentUrls) => {
            Part::DocumentUrl { document_url: file.data_uri(), document_name: file.pdf_name() }
        }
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

fn assistant<'a>(
    step: &'a Step<'_>,
    model: &ModelRef,
    options: &Options<'_>,
    turn_has_calls: bool,
) -> Message<'a> {
    let mut reasoning_content = None;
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
        && options.has(Feature::SignaturePlaceholder)
    {
        first.extra_content = serde_json::from_str(UNSIGNED_CALL).ok();
    }
    Message::Assistant {
        content: step.text.as_deref().or((!options.has(Feature::NullContent)).then_some("")).map(Long),
        reasoning_content: reasoning_field(reasoning_content, options, turn_has_calls).map(Long),
        reasoning_details,
        tool_calls,
    }
}

/// Unless a server asks for more, the model's own reasoning goes back only within a turn with calls.
fn reasoning_field<'a>(own: Option<&'a str>, options: &Options<'_>, turn_has_calls: bool) -> Option<&'a str> {
    if options.has(Feature::ReasoningNowhere) {
        None
    } else if options.has(Feature::ReasoningEverywhere) {
        let stand_in = if options.has(Feature::ReasoningFilled) { NO_REASONING } else { "" };
        Some(own.filter(|text| !text.trim().is_empty()).unwrap_or(stand_in))
    } else {
        own.filter(|_| turn_has_calls)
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

fn tool(Offer { name, description, schema }: Offer<'_>) -> Tool<'_> {
    Tool { function: Declaration { name, description, parameters: schema } }
}
