//! Writes a history as `UIMessage`s, and the values that a stream shares with them.

use rewake_api::v1::{
    AssistantMessage, Error, ErrorReason, File, Message, Request, RequestKind, StepState, ToolCall,
    ToolResult, part::Kind,
};
use serde_json::{Value, json};

use crate::{
    files::{self, Content},
    history::{Exchange, History, Said, Stage},
    ids,
};

pub enum Outcome<'a> {
    Output(Value),
    Error(&'a str),
    Denied,
}

impl<'a> Outcome<'a> {
    pub fn of(result: &'a ToolResult) -> Self {
        match &result.error {
            None => Self::Output(value(&result.output)),
            Some(error) if error.reason() == ErrorReason::ToolDeclined => Self::Denied,
            Some(error) => Self::Error(&error.message),
        }
    }
}

/// A JSON object or array as such, and any other text as a string.
pub fn value(text: &str) -> Value {
    let parsed = serde_json::from_str::<Value>(text).ok();
    parsed.filter(|value| value.is_object() || value.is_array()).unwrap_or_else(|| text.into())
}

/// Both a part and a chunk.
pub fn file(file: &File) -> Value {
    let media_type = file.essence();
    let url = match files::content(file) {
        Content::Base64(data) => format!("data:{media_type};base64,{data}"),
        Content::Link(url) => url.into(),
        Content::LeftOut => {
            let data = json!({"filename": file.name, "mediaType": media_type, "size": file.size_bytes});
            return json!({"type": "data-file", "data": data});
        }
    };
    json!({"type": "file", "mediaType": media_type, "url": url})
}

/// A message's metadata.
pub fn failure(error: &Error) -> Value {
    json!({"status": "failed", "reason": error.reason().name(), "error": error.message})
}

/// `asks` end the newest answer. `turn_error` is why the last turn failed, which none of its steps need show.
pub fn messages(history: &History, asks: &[Request], turn_error: Option<&Error>) -> Vec<Value> {
    let newest = history.exchanges.iter().rposition(|exchange| !exchange.steps.is_empty());
    let mut messages = Vec::new();
    for (position, exchange) in history.exchanges.iter().enumerate() {
        messages.extend(exchange.said.as_ref().map(user_message));
        let answer = answer(exchange, if Some(position) == newest { asks } else { &[] });
        let is_last_run = |said: &&Said| history.newest().is_some_and(|last| last.seq == said.seq);
        messages.extend(match exchange.said.as_ref().filter(is_last_run).zip(turn_error) {
            Some((said, error)) if asks.is_empty() => Some(failed_answer(said, answer, error)),
            _ => answer,
        });
    }
    messages
}

fn user_message(said: &Said) -> Value {
    let named = |stored: &File| {
        let mut part = file(stored);
        if part["type"] == "file" && !stored.name.is_empty() {
            part["filename"] = stored.name.as_str().into();
        }
        part
    };
    let mut parts: Vec<_> = said.prompt.files.iter().map(named).collect();
    if !said.prompt.text.is_empty() {
        parts.push(json!({"type": "text", "text": said.prompt.text}));
    }
    let metadata = match said.stage {
        Stage::Promoted => json!({"createTime": said.time}),
        Stage::Armed | Stage::Held => json!({"createTime": said.time, "status": "pending"}),
        Stage::Disarmed => json!({"createTime": said.time, "status": "stopped"}),
    };
    json!({"id": said.message_id(), "role": "user", "parts": parts, "metadata": metadata})
}

fn answer(Exchange { said, steps }: &Exchange, asks: &[Request]) -> Option<Value> {
    let last = steps.last()?.as_assistant()?;
    let id = said.as_ref().map_or_else(|| steps[0].id.clone(), |said| ids::answer_to(&said.input_id));
    let mut groups: Vec<_> =
        steps.iter().filter_map(Message::as_assistant).map(|it| step(it, asks)).collect();
    groups.push(asks.iter().map(ask).collect());
    let with_start = |parts: Vec<Value>| [json!({"type": "step-start"})].into_iter().chain(parts);
    let parts: Vec<_> = groups.into_iter().filter(|parts| !parts.is_empty()).flat_map(with_start).collect();
    let metadata = match (&last.error, last.state()) {
        _ if !asks.is_empty() => json!({"status": "waiting"}),
        (Some(error), _) if !matches!(error.reason(), ErrorReason::Interrupted | ErrorReason::Declined) => {
            failure(error)
        }
        (_, StepState::Interrupted) => json!({"status": "stopped"}),
        (_, StepState::Completed) => json!({"status": "answered"}),
        _ => json!({}),
    };
    Some(json!({"id": id, "role": "assistant", "parts": parts, "metadata": metadata}))
}

fn failed_answer(said: &Said, so_far: Option<Value>, error: &Error) -> Value {
    let empty = || json!({"id": ids::answer_to(&said.input_id), "role": "assistant", "parts": []});
    let mut answer = so_far.unwrap_or_else(empty);
    answer["metadata"] = failure(error);
    answer
}

fn step(step: &AssistantMessage, asks: &[Request]) -> Vec<Value> {
    let mut parts = Vec::new();
    for kind in step.parts.iter().filter_map(|part| part.kind.as_ref()) {
        match kind {
            Kind::Text(text) | Kind::Reasoning(text) if text.is_empty() => {}
            Kind::Text(text) => parts.push(json!({"type": "text", "text": text, "state": "done"})),
            Kind::Reasoning(text) => parts.push(json!({"type": "reasoning", "text": text, "state": "done"})),
            Kind::ToolCall(made) if asks.iter().any(|request| request.call_id == made.id) => {}
            Kind::ToolCall(made) => {
                parts.push(call(made));
                parts.extend(made.result.iter().flat_map(|result| &result.files).map(file));
            }
        }
    }
    parts
}

fn call(call: &ToolCall) -> Value {
    let mut part = open_call(&call.id, &call.name, &call.arguments, true);
    let (state, key, value) = match call.result.as_ref().map(Outcome::of) {
        None => return part,
        Some(Outcome::Output(output)) => ("output-available", "output", output),
        Some(Outcome::Error(text)) => ("output-error", "errorText", text.into()),
        Some(Outcome::Denied) => ("output-denied", "approval", json!({"id": call.id, "approved": false})),
    };
    part["state"] = state.into();
    part[key] = value;
    part
}

fn ask(request: &Request) -> Value {
    let is_approval = request.kind() == RequestKind::Approval;
    let mut part = open_call(&request.call_id, &request.tool, &request.arguments, is_approval);
    if is_approval {
        part["state"] = "approval-requested".into();
        part["approval"] = json!({"id": request.id});
    }
    part
}

fn open_call(id: &str, tool: &str, arguments: &str, runs_in_rewake: bool) -> Value {
    json!({
        "type": format!("tool-{tool}"),
        "toolCallId": id,
        "state": "input-available",
        "input": value(arguments),
        "providerExecuted": runs_in_rewake,
    })
}
