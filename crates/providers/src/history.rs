//! Turns any transcript into a conversation that a strict provider accepts.
//!
//! It starts with the user and does not end with the model's text. No message is empty. Each call has a
//! portable id and name, a JSON object as its arguments, and one result.

use std::{borrow::Cow, sync::Arc};

use rewake_api::v1::{self, message, part::Kind};
use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

const CONTINUE: &str = "continue";
const SUMMARY_PREFACE: &str = "This is a summary of the conversation so far:";
const SYSTEM_PREFACE: &str =
    "The system prompt has changed. From here on, it is this in place of the earlier one:";
const EMPTY_PROMPT: &str = "(empty message)";
const EMPTY_OUTPUT: &str = "(no output)";
const UNEXPLAINED_ERROR: &str = "The call failed.";
const UNKNOWN_OUTCOME: &str = "The outcome is unknown: the call may or may not have taken effect.";
const TOOL_NAME_CHARS: usize = 64;

pub(crate) enum Entry<'a> {
    User(Cow<'a, str>),
    Assistant(Step<'a>),
}

/// A reply with text, calls or both.
pub(crate) struct Step<'a> {
    pub text: Option<Cow<'a, str>>,
    pub calls: Vec<Call<'a>>,
    /// The parts as stored, for their reasoning.
    pub parts: &'a [v1::Part],
}

pub(crate) struct Call<'a> {
    pub id: CallId,
    pub name: Cow<'a, str>,
    pub arguments: &'a str,
    pub result: Cow<'a, str>,
    pub provider_data: &'a [u8],
}

/// Nine letters and digits: the one shape that every provider takes.
#[derive(Clone, Copy)]
pub(crate) struct CallId([u8; 9]);

impl CallId {
    fn derive(id: &str) -> Self {
        const ALPHABET: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
        let digest = Sha256::digest(id);
        Self(std::array::from_fn(|place| ALPHABET[usize::from(digest[place]) % ALPHABET.len()]))
    }
}

impl Serialize for CallId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&String::from_utf8_lossy(&self.0))
    }
}

pub(crate) fn normalise(messages: &[Arc<v1::Message>]) -> Vec<Entry<'_>> {
    let mut entries = Vec::with_capacity(messages.len() + 1);
    for message in messages {
        match &message.kind {
            Some(message::Kind::User(user)) => {
                let text = user.prompt.as_ref().map(prompt_text).filter(|text| !is_blank(text));
                entries.push(Entry::User(text.unwrap_or(EMPTY_PROMPT.into())));
            }
            Some(message::Kind::Assistant(assistant)) => {
                if let Some(step) = step(&assistant.parts) {
                    give_model_the_word(&mut entries);
                    entries.push(Entry::Assistant(step));
                }
            }
            Some(message::Kind::Summary(summary)) => {
                entries.push(Entry::User(format!("{SUMMARY_PREFACE}\n\n{}", summary.text).into()));
            }
            Some(message::Kind::System(system)) => {
                entries.push(Entry::User(format!("{SYSTEM_PREFACE}\n\n{}", system.text).into()));
            }
            None => {}
        }
    }
    give_model_the_word(&mut entries);
    entries
}

/// Adds "continue" where the model would have nothing to answer. Later requests repeat it in the same place,
/// so that the provider's cache holds.
fn give_model_the_word(entries: &mut Vec<Entry<'_>>) {
    match entries.last() {
        Some(Entry::User(_)) => {}
        Some(Entry::Assistant(step)) if !step.calls.is_empty() => {}
        _ => entries.push(Entry::User(CONTINUE.into())),
    }
}

fn prompt_text(prompt: &v1::Prompt) -> Cow<'_, str> {
    let mut text = Cow::from(&prompt.text);
    for file in &prompt.files {
        let inline = file.uri.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:"));
        let uri = if inline { "content not included" } else { &file.uri };
        let facts: Vec<&str> =
            [&file.name, &file.mime_type, uri].into_iter().filter(|f| !f.is_empty()).collect();
        let separator = if text.is_empty() { "" } else { "\n" };
        text.to_mut().push_str(&format!("{separator}[File: {}]", facts.join(", ")));
    }
    text
}

fn step(parts: &[v1::Part]) -> Option<Step<'_>> {
    let mut text = Cow::from("");
    let mut calls = Vec::new();
    for part in parts {
        match &part.kind {
            Some(Kind::Text(more)) => text += more.as_str(),
            Some(Kind::ToolCall(call)) => calls.push(Call {
                id: CallId::derive(&call.id),
                name: portable_name(&call.name),
                arguments: if is_json_object(&call.arguments) { &call.arguments } else { "{}" },
                result: call.result.as_ref().map_or(UNKNOWN_OUTCOME.into(), result_text),
                provider_data: &part.provider_data,
            }),
            Some(Kind::Reasoning(_)) | None => {}
        }
    }
    let text = (!is_blank(&text)).then_some(text);
    (text.is_some() || !calls.is_empty()).then_some(Step { text, calls, parts })
}

fn result_text(result: &v1::ToolResult) -> Cow<'_, str> {
    let text = match &result.error {
        Some(error) if is_blank(&error.message) => UNEXPLAINED_ERROR,
        Some(error) => &error.message,
        None if is_blank(&result.output) => EMPTY_OUTPUT,
        None => &result.output,
    };
    if result.outcome_unknown { format!("{text}\n{UNKNOWN_OUTCOME}").into() } else { text.into() }
}

fn portable_name(name: &str) -> Cow<'_, str> {
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-');
    if name.is_empty() {
        "unnamed".into()
    } else if name.len() <= TOOL_NAME_CHARS && name.chars().all(allowed) {
        name.into()
    } else {
        name.chars().take(TOOL_NAME_CHARS).map(|letter| if allowed(letter) { letter } else { '_' }).collect()
    }
}

/// Parses in full, since merely skipping lets through lone surrogates and any depth of nesting.
fn is_json_object(text: &str) -> bool {
    serde_json::from_str::<serde_json::Map<_, _>>(text).is_ok()
}

fn is_blank(text: &str) -> bool {
    text.trim_start().is_empty()
}
