//! Tests of each format and of what they share.

mod anthropic;
mod dialects;
mod endings;
mod failures;
mod histories;
mod http;
mod properties;
mod recordings;
mod refusals;
mod renewals;
mod repeats;
mod requests;
mod responses;
mod schemas;
mod scripts;
mod settings;
mod streams;
mod usage;

use rewake_api::v1::{DeltaKind, ModelRef, part::Kind};
use rewake_config::Api;
use serde_json::{Value, json};

use crate::{
    Completion, Fragment, arguments::is_json, assembly::Assembly, failure::Fault, formats, reader::Reader,
    sse::Flow,
};

const APIS: [Api; 3] = [Api::OpenAiChat, Api::OpenAiResponses, Api::Anthropic];
const DONE: &str = "data: [DONE]\n\n";

fn model() -> ModelRef {
    "local/small".parse().unwrap()
}

fn frame(chunk: Value) -> String {
    format!("data: {chunk}\n\n")
}

fn delta(delta: Value) -> String {
    frame(json!({"choices": [{"index": 0, "delta": delta}]}))
}

fn say(text: &str) -> String {
    delta(json!({"content": text}))
}

fn finish(reason: &str) -> String {
    frame(json!({"choices": [{"delta": {}, "finish_reason": reason}]}))
}

/// Reads a body that arrives in these pieces, and checks that the fragments add up to the parts.
fn read_as<'a>(api: Api, pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<Completion, Fault> {
    let mut live: Vec<(DeltaKind, String)> = Vec::new();
    let mut on_delta = |fragment: Fragment<'_>| {
        if fragment.index == live.len() {
            live.push((fragment.kind, String::new()));
        }
        live[fragment.index].1.push_str(fragment.text);
    };
    let model = model();
    let mut reader = Reader::new(formats::of(api).decoder(), Assembly::new(&model, &mut on_delta));
    for piece in pieces {
        if reader.feed(piece)? == Flow::Done {
            break;
        }
    }
    let completion = reader.finish()?;
    let finished = completion.parts.iter().map(|part| match part.kind.clone().unwrap() {
        Kind::Text(text) => (DeltaKind::Text, text),
        Kind::Reasoning(text) => (DeltaKind::Reasoning, text),
        Kind::ToolCall(call) => (DeltaKind::ToolInput, call.arguments),
    });
    let finished: Vec<_> = finished.collect();
    assert_eq!(live.len(), finished.len());
    for (live, finished) in live.iter().zip(&finished) {
        // In Responses, a finished item may correct what was streamed. So may the repair of broken arguments.
        let repaired =
            live.0 == DeltaKind::ToolInput && !is_json(live.1.as_bytes()) && is_json(finished.1.as_bytes());
        let was_parted = live.1.contains("</think>") && live.1.ends_with(&finished.1);
        if api != Api::OpenAiResponses && !repaired && !was_parted {
            assert_eq!(live, finished);
        }
    }
    Ok(completion)
}

fn read_pieces<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<Completion, Fault> {
    read_as(Api::OpenAiChat, pieces)
}

fn read(frames: &[String]) -> Result<Completion, Fault> {
    read_pieces(frames.iter().map(String::as_bytes))
}

/// The completion made of these frames and `[DONE]`.
fn completion(frames: &[String]) -> Completion {
    read(&[frames.concat(), DONE.into()]).unwrap()
}

/// The parts in short: `text`, `(reasoning)` and `tool arguments`.
fn outline(completion: &Completion) -> Vec<String> {
    let describe = |kind| match kind {
        Kind::Text(text) => text,
        Kind::Reasoning(text) => format!("({text})"),
        Kind::ToolCall(call) => format!("{} {}", call.name, call.arguments),
    };
    completion.parts.iter().map(|part| describe(part.kind.clone().unwrap())).collect()
}
