//! Writes older history as text for the model to summarise.

use std::{fmt::Write, sync::Arc};

use rewake_api::v1::{self, Message, message::Kind, part};

/// A message that would be cut shorter than this is left out instead.
const LEAST_ENTRY_BYTES: usize = 120;
const GAP: &str = " [...] ";

/// The messages as text of at most `max_bytes`. The longest are cut first, and then the oldest are left out.
pub(super) fn render(messages: &[Arc<Message>], max_bytes: usize) -> String {
    let mut entries: Vec<String> = messages.iter().filter_map(|message| describe(message)).collect();
    let has_summary = messages.first().is_some_and(|first| matches!(first.kind, Some(Kind::Summary(_))));
    let mut text = if has_summary { clip(&entries.remove(0), max_bytes / 3) } else { String::new() };
    let mut room = max_bytes - text.len();
    let entries = &entries[entries.len().saturating_sub(room / LEAST_ENTRY_BYTES)..];

    let mut lengths: Vec<usize> = entries.iter().map(String::len).collect();
    lengths.sort_unstable();
    let mut share = usize::MAX;
    for (length, left) in lengths.iter().zip((1..=lengths.len()).rev()) {
        if *length > room / left {
            share = room / left;
            break;
        }
        room -= length;
    }
    text.extend(entries.iter().map(|entry| clip(entry, share)));
    text
}

fn clip(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.into();
    }
    let Some(kept) = max_bytes.checked_sub(GAP.len()) else { return String::new() };
    let (head, tail) =
        (text.floor_char_boundary(kept * 2 / 3), text.ceil_char_boundary(text.len() - kept / 3));
    [&text[..head], GAP, &text[tail..]].concat()
}

/// A system message is left out: the new epoch's system prompt has it.
fn describe(message: &Message) -> Option<String> {
    let mut text = match message.kind.as_ref()? {
        Kind::Summary(summary) => format!("Earlier summary: {}\n", summary.text),
        Kind::User(user) => format!("User: {}\n", user.prompt.as_ref()?.text),
        Kind::Assistant(assistant) => assistant.parts.iter().filter_map(describe_part).collect(),
        Kind::System(_) => return None,
    };
    for file in message.files() {
        // Writing to a string cannot fail.
        let _ = writeln!(text, "File: {} {} ({})", file.name, file.uri, file.mime_type);
    }
    (!text.is_empty()).then(|| text + "\n")
}

fn describe_part(part: &v1::Part) -> Option<String> {
    match part.kind.as_ref()? {
        part::Kind::Text(text) => Some(format!("Assistant: {text}\n")),
        part::Kind::Reasoning(_) => None,
        part::Kind::ToolCall(call) => {
            let outcome = match &call.result {
                Some(v1::ToolResult { error: Some(error), outcome_unknown: false, .. }) => {
                    format!("failed: {error}")
                }
                Some(v1::ToolResult { error: None, output, .. }) => format!("returned: {output}"),
                _ => "may or may not have taken effect".into(),
            };
            Some(format!("Assistant called {} with {}, which {outcome}\n", call.name, call.arguments))
        }
    }
}
