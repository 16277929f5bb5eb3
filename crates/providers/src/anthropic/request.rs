//! Writes the request body, borrowing its text from the history.

use std::collections::BTreeSet;

use rewake_api::v1::ModelRef;
use rewake_config::{Api, Media};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::ThinkingData;
use crate::{
    Request,
    history::{self, CallId, Entry, Piece, Step},
    options::{CacheControl, Options},
    prompt::{Attached, Encoded},
    provider_data,
};

/// The format requires a cap. This one is used where none is set, on top of any reasoning budget.
const DEFAULT_OUTPUT_TOKENS: u32 = 8192;
const MIN_REASONING_BUDGET: u32 = 1024;

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    max_tokens: u32,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    system: Vec<Block<'a>>,
    messages: Vec<Message<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    top_p: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thinking: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_config: Option<Value>,
    stream: bool,
}

#[derive(Serialize)]
struct Message<'a> {
    role: Role,
    content: Vec<Block<'a>>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    User,
    Assistant,
}

#[derive(Serialize)]
struct Block<'a> {
    #[serde(flatten)]
    content: Content<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<CacheControl>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Content<'a> {
    Text { text: &'a str },
    Image { source: Source<'a> },
    Document { source: Source<'a> },
    Thinking { thinking: &'a str, signature: String },
    RedactedThinking { data: String },
    ToolUse { id: CallId, name: &'a str, input: &'a RawValue },
    ToolResult { tool_use_id: CallId, content: &'a str, is_error: bool },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "base64")]
struct Source<'a> {
    media_type: &'static str,
    data: Encoded<'a>,
}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a Value,
}

impl<'a> From<Content<'a>> for Block<'a> {
    fn from(content: Content<'a>) -> Self {
        Self { content, cache_control: None }
    }
}

impl Block<'_> {
    fn is_thinking(&self) -> bool {
        matches!(self.content, Content::Thinking { .. } | Content::RedactedThinking { .. })
    }
}

pub(super) fn encode(request: &Request<'_>, options: &Options<'_>) -> serde_json::Result<Vec<u8>> {
    let settings = options.settings;
    let entries = history::normalise(request, &settings.accepts);
    let mut messages = messages(&entries, request.model)?;
    let budget = options.reasoning_budget.filter(|_| turn_starts_with_thinking(&messages));
    let budget = budget.map(|budget| budget.max(MIN_REASONING_BUDGET));
    let budget = budget.filter(|budget| options.output_cap.is_none_or(|cap| *budget < cap));
    let thinking = match (budget, settings.reasoning_budget) {
        (Some(budget), _) => Some(json!({"type": "enabled", "budget_tokens": budget})),
        (None, Some(_)) => {
            // With thinking off, the turn may not hold any.
            messages.iter_mut().for_each(|message| message.content.retain(|block| !block.is_thinking()));
            None
        }
        (None, None) => settings.reasoning_effort.as_ref().map(|_| json!({"type": "adaptive"})),
    };
    let mut system = Vec::new();
    if !request.system.trim().is_empty() {
        system.push(Block::from(Content::Text { text: request.system }));
    }
    if settings.prompt_caching {
        mark_for_caching(&mut system, &mut messages);
    }
    let any_object = json!({"type": "object"});
    let tools = tools(request, &entries, &any_object);
    let may_call = request.tool_use && !request.tools.is_empty();
    let default_cap =
        DEFAULT_OUTPUT_TOKENS.min(settings.context_window.map_or(u32::MAX, |window| window / 4));
    options.encode(&Body {
        model: &request.model.model,
        max_tokens: options.output_cap.unwrap_or(default_cap + budget.unwrap_or(0)),
        system,
        messages,
        tool_choice: (!may_call && !tools.is_empty()).then(|| json!({"type": "none"})),
        tools,
        // Sampling cannot be changed while the model thinks.
        temperature: settings.temperature.filter(|_| thinking.is_none()),
        top_p: settings.top_p.filter(|_| thinking.is_none()),
        thinking,
        output_config: settings.reasoning_effort.as_ref().map(|effort| json!({"effort": effort})),
        stream: true,
    })
}

fn messages<'a>(entries: &'a [Entry<'_>], model: &ModelRef) -> serde_json::Result<Vec<Message<'a>>> {
    let mut messages: Vec<Message<'_>> = Vec::with_capacity(entries.len());
    let mut add = |role, content: Vec<Block<'a>>| match messages.last_mut() {
        _ if content.is_empty() => {}
        Some(last) if last.role == role => last.content.extend(content),
        _ => messages.push(Message { role, content }),
    };
    for entry in entries {
        match entry {
            Entry::User(said) => {
                let content = said.media.iter().map(media).chain([Content::Text { text: &said.text }]);
                add(Role::User, content.map(Block::from).collect());
            }
            Entry::Assistant(step) => {
                add(Role::Assistant, assistant(step, model)?);
                let results = step.calls.iter().map(|call| Content::ToolResult {
                    tool_use_id: call.id,
                    content: &call.result,
                    is_error: call.failed,
                });
                add(Role::User, results.map(Block::from).collect());
            }
        }
    }
    Ok(messages)
}

fn media<'a>(file: &Attached<'a>) -> Content<'a> {
    let source = Source { media_type: file.mime_type, data: file.base64() };
    match file.kind {
        Media::Image => Content::Image { source },
        Media::Pdf => Content::Document { source },
    }
}

fn assistant<'a>(step: &'a Step<'_>, model: &ModelRef) -> serde_json::Result<Vec<Block<'a>>> {
    let mut blocks = Vec::new();
    for (piece, data) in step.pieces() {
        blocks.push(Block::from(match piece {
            Piece::Text(text) => Content::Text { text },
            Piece::Reasoning(thinking) => match provider_data::decode(data, model, Api::Anthropic) {
                Some(ThinkingData { signature, redacted: false }) => {
                    Content::Thinking { thinking, signature }
                }
                Some(ThinkingData { signature: data, redacted: true }) => Content::RedactedThinking { data },
                None => continue,
            },
            Piece::Call(call) => Content::ToolUse {
                id: call.id,
                name: &call.name,
                input: serde_json::from_str(call.arguments)?,
            },
        }));
    }
    Ok(blocks)
}

/// Thinking on a budget requires this of a turn that is under way. Another model's calls do not meet it, nor
/// do those from before a compaction. A message with tool results continues its turn.
fn turn_starts_with_thinking(messages: &[Message<'_>]) -> bool {
    let opens_turn = |message: &Message<'_>| {
        message.role == Role::User
            && !message.content.iter().any(|block| matches!(block.content, Content::ToolResult { .. }))
    };
    let first_reply = messages.iter().rposition(opens_turn).and_then(|start| messages.get(start + 1));
    first_reply.is_none_or(|reply| reply.content.first().is_some_and(Block::is_thinking))
}

/// The provider looks only 20 blocks back from a mark, so the end of the previous request is marked too.
fn mark_for_caching<'a>(system: &mut [Block<'a>], messages: &mut [Message<'a>]) {
    let from_user = messages.iter_mut().rev().filter(|message| message.role == Role::User);
    for block in from_user.take(2).filter_map(|message| message.content.last_mut()).chain(system) {
        block.cache_control = Some(CacheControl::Ephemeral);
    }
}

/// A history with calls is refused unless there are tools, so an agent that has none names the former ones.
fn tools<'a>(request: &Request<'a>, entries: &'a [Entry<'_>], any_object: &'a Value) -> Vec<Tool<'a>> {
    if !request.tools.is_empty() {
        let specs = request.tools.iter();
        return specs
            .map(|it| Tool { name: &it.name, description: &it.description, input_schema: &it.input_schema })
            .collect();
    }
    let mut called = BTreeSet::new();
    for entry in entries {
        if let Entry::Assistant(step) = entry {
            called.extend(step.calls.iter().map(|call| &*call.name));
        }
    }
    let former = |name| Tool { name, description: "No longer available.", input_schema: any_object };
    called.into_iter().map(former).collect()
}
