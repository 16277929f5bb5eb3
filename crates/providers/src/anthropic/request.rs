//! Writes the request body, borrowing its text from the history.

use std::{collections::BTreeSet, sync::LazyLock};

use rewake_api::v1::ModelRef;
use rewake_config::{Api, Media};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::replay::ThinkingData;
use crate::{
    dialect::Feature,
    history::{self, Adjacent, CallId, Entry, Piece, Step},
    json::long,
    options::{CacheControl, Offer, Options},
    prompt::{Attached, Encoded},
    provider_data,
    request::Request,
    schema,
};

/// The format requires a cap. This one is used where none is set, on top of any reasoning budget.
const DEFAULT_OUTPUT_TOKENS: u32 = 32_000;
/// The default for a server that has no room for the other.
const MODEST_OUTPUT_TOKENS: u32 = 4096;
const MIN_REASONING_BUDGET: u32 = 1024;
static ANY_OBJECT: LazyLock<Box<RawValue>> =
    LazyLock::new(|| schema::written(&json!({"type": "object", "properties": {}})));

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
    System,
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
    Text {
        #[serde(serialize_with = "long")]
        text: &'a str,
    },
    Image {
        source: Source<'a>,
    },
    Document {
        source: Source<'a>,
    },
    Thinking {
        #[serde(serialize_with = "long")]
        thinking: &'a str,
        signature: String,
    },
    RedactedThinking {
        data: String,
    },
    ToolUse {
        id: CallId,
        name: &'a str,
        input: &'a RawValue,
    },
    ToolResult {
        tool_use_id: CallId,
        #[serde(serialize_with = "long")]
        content: &'a str,
        is_error: bool,
    },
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
    #[serde(serialize_with = "long")]
    description: &'a str,
    input_schema: &'a RawValue,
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

pub(super) fn cap(options: &Options<'_>) -> u32 {
    options.output_cap.unwrap_or_else(|| {
        let usual = if options.has(Feature::RoomyCap) { DEFAULT_OUTPUT_TOKENS } else { MODEST_OUTPUT_TOKENS };
        let answer = usual.min(options.settings.context_window.map_or(u32::MAX, |window| window / 4));
        (answer + budget(options).unwrap_or(0)).min(options.dialect.most_output.unwrap_or(u32::MAX))
    })
}

fn budget(options: &Options<'_>) -> Option<u32> {
    options.reasoning_budget.map(|budget| budget.max(MIN_REASONING_BUDGET))
}

pub(super) fn encode(request: &Request<'_>, options: &Options<'_>) -> serde_json::Result<Vec<u8>> {
    let history = history::normalise(request, options, Adjacent::Joined);
    let mut messages = messages(&history.entries, request.model, options)?;
    let thinking = thinking(&mut messages, options);
    let mut system: Vec<_> =
        history.system.map(|text| Block::from(Content::Text { text })).into_iter().collect();
    if options.marks_for_caching() {
        mark_for_caching(&mut system, &mut messages);
    }
    let tools = tools(request, &history.entries, options);
    let may_call = request.tool_use && !request.tools.is_empty();
    let output_schema = options.output_schema(request).as_ref().and_then(schema::closed);
    let format = output_schema.map(|schema| ("format", json!({"type": "json_schema", "schema": schema})));
    let effort = options.reasoning_effort.map(|effort| ("effort", json!(effort)));
    options.encode(&Body {
        model: &request.model.model,
        max_tokens: cap(options),
        system,
        messages,
        tool_choice: (!may_call && !tools.is_empty()).then(|| json!({"type": "none"})),
        tools,
        // Sampling cannot be changed while the model thinks.
        temperature: options.temperature.filter(|_| thinking.is_none()),
        top_p: options.top_p.filter(|_| thinking.is_none()),
        thinking,
        output_config: (effort.is_some() || format.is_some())
            .then(|| effort.into_iter().chain(format).collect()),
        stream: true,
    })
}

fn thinking(messages: &mut [Message<'_>], options: &Options<'_>) -> Option<Value> {
    let settings = options.settings;
    let mut thinking = if settings.reasoning_budget.is_some() && options.has(Feature::Budget) {
        let budget = budget(options).filter(|it| *it < cap(options) && turn_starts_with_thinking(messages));
        if budget.is_none() {
            // With thinking off, the turn may not hold any.
            messages.iter_mut().for_each(|message| message.content.retain(|block| !block.is_thinking()));
        }
        json!({"type": "enabled", "budget_tokens": budget?})
    } else {
        let asked = settings.reasoning_effort.is_some() || settings.reasoning_budget.is_some();
        let thinks =
            (asked || options.has(Feature::UnaskedThinking)) && options.has(Feature::AdaptiveThinking);
        thinks.then(|| json!({"type": "adaptive"}))?
    };
    // Newer models otherwise think in silence, which cannot be told from a stall.
    if options.has(Feature::ThinkingDisplay) {
        thinking["display"] = "summarized".into();
    }
    Some(thinking)
}

fn messages<'a>(
    entries: &'a [Entry<'_>],
    model: &ModelRef,
    options: &Options<'_>,
) -> serde_json::Result<Vec<Message<'a>>> {
    let mut messages: Vec<Message<'_>> = Vec::with_capacity(entries.len());
    let mut add = |role, content: Vec<Block<'a>>| match messages.last_mut() {
        _ if content.is_empty() => {}
        Some(last) if last.role == role => last.content.extend(content),
        _ => messages.push(Message { role, content }),
    };
    for entry in entries {
        match entry {
            Entry::System(text) => add(Role::System, vec![Content::Text { text }.into()]),
            Entry::User(said) => {
                let content = said.media.iter().map(media).chain([Content::Text { text: &said.text }]);
                add(Role::User, content.map(Block::from).collect());
            }
            Entry::Assistant(step) => {
                let mut blocks = assistant(step, model)?;
                if step.outdated && options.has(Feature::BoundThinking) {
                    blocks.retain(|block| !block.is_thinking());
                }
                add(Role::Assistant, blocks);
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
    let turn = &messages[messages.iter().rposition(opens_turn).unwrap_or(0)..];
    let first_completion = turn.iter().find(|message| message.role == Role::Assistant);
    first_completion.is_none_or(|completion| completion.content.first().is_some_and(Block::is_thinking))
}

/// The provider looks only 20 blocks back from a mark, so the end of the previous request is marked too.
fn mark_for_caching<'a>(system: &mut [Block<'a>], messages: &mut [Message<'a>]) {
    let from_user = messages.iter_mut().rev().filter(|message| message.role == Role::User);
    for block in from_user.take(2).filter_map(|message| message.content.last_mut()).chain(system) {
        block.cache_control = Some(CacheControl::Ephemeral);
    }
}

/// A history with calls is refused unless there are tools, so an agent that has none names the former ones.
fn tools<'a>(request: &Request<'a>, entries: &'a [Entry<'_>], options: &Options<'_>) -> Vec<Tool<'a>> {
    if !request.tools.is_empty() {
        let tool = |Offer { name, description, schema }| Tool { name, description, input_schema: schema };
        return options.offers(request.tools).map(tool).collect();
    }
    let mut called = BTreeSet::new();
    for entry in entries {
        if let Entry::Assistant(step) = entry {
            called.extend(step.calls.iter().map(|call| &*call.name));
        }
    }
    let former = |name| Tool { name, description: "No longer available.", input_schema: &ANY_OBJECT };
    called.into_iter().map(former).collect()
}
