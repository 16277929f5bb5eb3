//! Writes the request body, borrowing its text from the history.

use std::borrow::Cow;

use rewake_api::v1::ModelRef;
use rewake_config::{Api, Media};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::replay::ItemData;
use crate::{
    dialect::Feature,
    history::{self, Adjacent, CallId, Entry, Piece, Step},
    json::{Long, long},
    options::{Offer, Options},
    prompt::{Attached, Encoded},
    provider_data,
    request::Request,
};

/// OpenAI refuses a lower cap.
const MIN_OUTPUT_TOKENS: u32 = 16;
/// Copilot gives longer ids than it takes back.
const ITEM_ID_BYTES: usize = 64;

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    instructions: Option<Long<'a>>,
    input: Vec<Item<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_output_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    top_p: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_cache_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    include: Option<[&'static str; 1]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<Value>,
    store: bool,
    stream: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item<'a> {
    Message {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<String>,
        role: &'static str,
        content: Vec<Content<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        phase: Option<String>,
        /// Required beside an id.
        #[serde(skip_serializing_if = "Option::is_none")]
        status: Option<&'static str>,
    },
    Reasoning {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<String>,
        summary: Vec<Content<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        content: Option<[Content<'a>; 1]>,
        #[serde(skip_serializing_if = "Option::is_none")]
        encrypted_content: Option<String>,
    },
    FunctionCall {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<String>,
        call_id: CallId,
        name: &'a str,
        #[serde(serialize_with = "long")]
        arguments: &'a str,
    },
    FunctionCallOutput {
        call_id: CallId,
        #[serde(serialize_with = "long")]
        output: &'a str,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Content<'a> {
    InputText {
        #[serde(serialize_with = "long")]
        text: &'a str,
    },
    InputImage {
        image_url: Encoded<'a>,
        detail: &'static str,
    },
    InputFile {
        filename: &'a str,
        file_data: Encoded<'a>,
    },
    OutputText {
        #[serde(serialize_with = "long")]
        text: &'a str,
        annotations: [(); 0],
    },
    SummaryText {
        text: Cow<'a, str>,
    },
    ReasoningText {
        #[serde(serialize_with = "long")]
        text: &'a str,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool<'a> {
    name: &'a str,
    #[serde(serialize_with = "long")]
    description: &'a str,
    parameters: &'a RawValue,
    /// Left out, it would be on, and make every optional argument required.
    strict: bool,
}

pub(super) fn encode(request: &Request<'_>, options: &Options<'_>) -> serde_json::Result<Vec<u8>> {
    let history = history::normalise(request, options, Adjacent::Parted);
    let mut input = Vec::with_capacity(history.entries.len() + 1);
    // OpenAI's newest models cache a developer message, and not `instructions`.
    let in_input = options.has(Feature::SystemMessages);
    input.extend(history.system.filter(|_| in_input).map(|text| message("developer", &[], text)));
    for entry in &history.entries {
        match entry {
            Entry::System(text) => input.push(message("developer", &[], text)),
            Entry::User(said) => input.push(message("user", &said.media, &said.text)),
            Entry::Assistant(step) => assistant(step, request.model, options, &mut input),
        }
    }
    let reasoning = match options.reasoning_budget {
        Some(budget) => Some(json!({"max_tokens": budget})),
        None => options.reasoning_effort.map(|effort| json!({"effort": effort})),
    };
    let text = options.named_output_schema(request).map(|mut format| {
        format["type"] = "json_schema".into();
        json!({"format": format})
    });
    options.encode(&Body {
        model: &request.model.model,
        instructions: history.system.filter(|_| !in_input).map(Long),
        input,
        tools: options.offers(request.tools).map(tool).collect(),
        tool_choice: (!request.tool_use && !request.tools.is_empty()).then_some("none"),
        max_output_tokens: options.output_cap.map(|cap| cap.max(MIN_OUTPUT_TOKENS)),
        temperature: options.temperature,
        top_p: options.top_p,
        reasoning,
        prompt_cache_key: options.cache_key(request),
        include: options.has(Feature::Include).then_some(["reasoning.encrypted_content"]),
        text,
        store: false,
        stream: true,
    })
}

fn message<'a>(role: &'static str, files: &[Attached<'a>], text: &'a str) -> Item<'a> {
    let content = files.iter().map(media).chain([Content::InputText { text }]).collect();
    Item::Message { id: None, role, content, phase: None, status: None }
}

fn media<'a>(file: &Attached<'a>) -> Content<'a> {
    match file.kind {
        Media::Image => Content::InputImage { image_url: file.data_uri(), detail: "auto" },
        Media::Pdf => Content::InputFile { filename: file.pdf_name(), file_data: file.data_uri() },
    }
}

fn assistant<'a>(step: &'a Step<'_>, model: &ModelRef, options: &Options<'_>, input: &mut Vec<Item<'a>>) {
    let mut reasoned = false;
    for (piece, data) in step.pieces() {
        let own = provider_data::decode::<ItemData>(data, model, Api::OpenAiResponses);
        let is_own = own.is_some();
        let ItemData { id, phase, summary, encrypted_content } = own.unwrap_or_default();
        // Ids tie items to the reasoning before them. The provider refuses either without the other.
        let tie = id.clone().filter(|id| reasoned && id.len() <= ITEM_ID_BYTES);
        input.push(match piece {
            Piece::Reasoning(text) => {
                // Nothing is stored, so only an item with its content can go back. DeepSeek's is plain.
                let plain = is_own && encrypted_content.is_none() && options.has(Feature::PlainReasoning);
                if encrypted_content.is_none() && !plain {
                    continue;
                }
                reasoned = true;
                let summary = summary.into_iter().map(|text| Content::SummaryText { text: text.into() });
                let content = plain.then_some([Content::ReasoningText { text }]);
                Item::Reasoning { id, summary: summary.collect(), content, encrypted_content }
            }
            Piece::Text(text) => {
                let content = vec![Content::OutputText { text, annotations: [] }];
                let status = tie.is_some().then_some("completed");
                Item::Message { id: tie, role: "assistant", content, phase, status }
            }
            Piece::Call(call) => {
                Item::FunctionCall { id: tie, call_id: call.id, name: &call.name, arguments: call.arguments }
            }
        });
    }
    let results = step.calls.iter();
    input.extend(results.map(|call| Item::FunctionCallOutput { call_id: call.id, output: &call.result }));
}

fn tool(Offer { name, description, schema }: Offer<'_>) -> Tool<'_> {
    Tool { name, description, parameters: schema, strict: false }
}
