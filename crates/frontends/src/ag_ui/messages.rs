//! Writes a history as AG-UI's messages, with the ids that a run's events give them.

use rewake_api::v1::{File, Message, ToolResult, part::Kind};
use serde_json::{Value, json};

use crate::{
    files::{self, Content},
    history::History,
    reading::TextPart,
};

pub fn of(history: &History) -> Vec<Value> {
    let mut messages = Vec::new();
    for exchange in &history.exchanges {
        if let Some(said) = &exchange.said {
            let content = content(&said.prompt.text, &said.prompt.files);
            messages.push(json!({"id": said.message_id(), "role": "user", "content": content}));
        }
        messages.extend(exchange.steps.iter().flat_map(step));
    }
    messages
}

pub fn result_id(call_id: &str) -> String {
    format!("{call_id}-result")
}

pub fn result_content(result: &ToolResult) -> Value {
    content(result.error.as_ref().map_or(&result.output, |error| &error.message), &result.files)
}

/// Its reasoning, the assistant's message and the results of its calls.
fn step(step: &Message) -> Vec<Value> {
    let (mut messages, mut text, mut calls, mut results) =
        (Vec::new(), String::new(), Vec::new(), Vec::new());
    for (index, part) in (0..).zip(step.as_assistant().iter().flat_map(|assistant| &assistant.parts)) {
        match &part.kind {
            Some(Kind::Text(more)) => text.push_str(more),
            Some(Kind::Reasoning(reasoning)) if !reasoning.is_empty() => {
                let id = TextPart { step: step.id.clone(), index, is_reasoning: true }.id();
                messages.push(json!({"id": id, "role": "reasoning", "content": reasoning}));
            }
            Some(Kind::ToolCall(call)) => {
                let function = json!({"name": call.name, "arguments": call.arguments});
                calls.push(json!({"id": call.id, "type": "function", "function": function}));
                results.extend(call.result.as_ref().map(|result| tool_message(&call.id, result)));
            }
            Some(Kind::Reasoning(_)) | None => {}
        }
    }
    if !text.is_empty() || !calls.is_empty() {
        let mut message = json!({"id": step.id, "role": "assistant"});
        if !text.is_empty() {
            message["content"] = text.into();
        }
        if !calls.is_empty() {
            message["toolCalls"] = calls.into();
        }
        messages.push(message);
    }
    messages.extend(results);
    messages
}

fn tool_message(call_id: &str, result: &ToolResult) -> Value {
    let mut message = json!({"id": result_id(call_id), "role": "tool", "toolCallId": call_id, "content": result_content(result)});
    if let Some(error) = &result.error {
        message["error"] = error.message.as_str().into();
    }
    message
}

fn content(text: &str, files: &[File]) -> Value {
    if files.is_empty() {
        return text.into();
    }
    let text = (!text.is_empty()).then(|| json!({"type": "text", "text": text}));
    text.into_iter().chain(files.iter().map(file)).collect()
}

fn file(file: &File) -> Value {
    let media_type = file.essence();
    let kind = ["image", "audio", "video"].into_iter().find(|kind| media_type.starts_with(kind));
    let source = match files::content(file) {
        Content::Base64(data) => json!({"type": "data", "value": data, "mimeType": media_type}),
        Content::Link(url) => json!({"type": "url", "value": url, "mimeType": media_type}),
        Content::LeftOut => {
            let handle = if file.attachment_id.is_empty() { &file.uri } else { &file.attachment_id };
            json!({"type": "file", "provider": "rewake", "value": handle, "mimeType": media_type})
        }
    };
    json!({"type": kind.unwrap_or("document"), "source": source, "metadata": {"filename": file.name}})
}
