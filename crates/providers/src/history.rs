//! Turns any transcript into a conversation that a strict provider accepts.
//!
//! It starts with the user and does not end with the model's text. No message is empty. Each call has a
//! portable id and name, a JSON object as its arguments, and one result. What is added to make it so depends
//! only on what comes before, so each request begins with the one before it.

use std::borrow::Cow;

use rewake_api::v1::{self, message, part::Kind};
use rewake_config::Media;
use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

use crate::{
    dialect::Feature,
    options::Options,
    prompt::{self, Said},
    request::Request,
};

const CONTINUE: &str = "continue";
const NO_COMPLETION: &str = "(No reply yet.)";
const SUMMARY_PREFACE: &str = "This is a summary of the conversation so far:";
const SYSTEM_PREFACE: &str =
    "The system prompt has changed. From here on, it is this in place of the earlier one:";
const NO_SYSTEM: &str = "(none)";
const MEDIA_PREFACE: &str = "These files come from the tool results above, in order, and not from the user.";
const EMPTY_OUTPUT: &str = "(no output)";
const UNEXPLAINED_ERROR: &str = "The call failed.";
const UNKNOWN_OUTCOME: &str = "The outcome is unknown: the call may or may not have taken effect.";
const TOOL_NAME_CHARS: usize = 64;

pub(crate) struct History<'a> {
    /// The system prompt, unless it is blank.
    pub system: Option<&'a str>,
    pub entries: Vec<Entry<'a>>,
}

/// What a format does with a user's message that follows another, or a tool's result.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Adjacent {
    /// It has them as blocks of one message.
    Joined,
    /// It needs a completion between them. Joining their texts would change a message that was already sent.
    Parted,
}

pub(crate) enum Entry<'a> {
    /// A change of the system prompt. It comes just before a completion, or last.
    System(String),
    User(Said<'a>),
    Assistant(Step<'a>),
}

/// A completion with text, calls or both.
pub(crate) struct Step<'a> {
    pub text: Option<Cow<'a, str>>,
    pub calls: Vec<Call<'a>>,
    /// The parts as stored, for their reasoning.
    pub parts: &'a [v1::Part],
    /// The request's system prompt has replaced the one that this completion was made under.
    pub outdated: bool,
}

/// A part of a step.
pub(crate) enum Piece<'a> {
    Text(&'a str),
    Reasoning(&'a str),
    Call(&'a Call<'a>),
}

impl Step<'_> {
    /// The parts with their provider data, in order, except that no text follows a call. Blank text is left
    /// out, and so is reasoning that nothing follows.
    pub fn pieces(&self) -> Vec<(Piece<'_>, &[u8])> {
        if self.parts.is_empty() {
            return self.text.iter().map(|text| (Piece::Text(text), &[][..])).collect();
        }
        let mut pieces = Vec::with_capacity(self.parts.len());
        let mut calls = self.calls.iter();
        for part in self.parts {
            let data = part.provider_data.as_slice();
            match &part.kind {
                Some(Kind::Text(text)) if !is_blank(text) => {
                    let first_call = pieces.iter().position(|(piece, _)| matches!(piece, Piece::Call(_)));
                    pieces.insert(first_call.unwrap_or(pieces.len()), (Piece::Text(text), data));
                }
                Some(Kind::Reasoning(text)) => pieces.push((Piece::Reasoning(text), data)),
                Some(Kind::ToolCall(_)) => pieces.extend(calls.next().map(|call| (Piece::Call(call), data))),
                Some(Kind::Text(_)) | None => {}
            }
        }
        while pieces.pop_if(|(piece, _)| matches!(piece, Piece::Reasoning(_))).is_some() {}
        pieces
    }
}

pub(crate) struct Call<'a> {
    pub id: CallId,
    pub name: Cow<'a, str>,
    pub arguments: &'a str,
    pub result: Cow<'a, str>,
    pub failed: bool,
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

pub(crate) fn normalise<'a>(request: &Request<'a>, options: &Options<'_>, adjacent: Adjacent) -> History<'a> {
    let accepts = &options.settings.accepts;
    let mut writer =
        Writer { entries: Vec::with_capacity(request.messages.len() + 1), change: None, adjacent };
    let mut system = request.system;
    for message in request.messages {
        match &message.kind {
            Some(message::Kind::User(user)) => {
                writer.user(prompt::said(user.prompt.as_ref(), request.attachments, accepts));
            }
            Some(message::Kind::Assistant(assistant)) => {
                if let Some(mut step) = step(&assistant.parts) {
                    let returned = add_returned_files(&mut step, request, accepts);
                    writer.completion(step);
                    returned.into_iter().for_each(|files| writer.user(files));
                }
            }
            Some(message::Kind::Summary(summary)) => {
                writer.user(Said::text(format!("{SUMMARY_PREFACE}\n\n{}", summary.text)));
            }
            Some(message::Kind::System(changed)) if options.has(Feature::SystemMessages) => {
                writer.change = Some(&changed.text);
            }
            Some(message::Kind::System(changed)) => {
                system = &changed.text;
                writer.outdate();
            }
            None => {}
        }
    }
    writer.give_model_the_word();
    History { system: Some(system).filter(|system| !is_blank(system)), entries: writer.entries }
}

struct Writer<'a> {
    entries: Vec<Entry<'a>>,
    /// A new system prompt that waits for its place.
    change: Option<&'a str>,
    adjacent: Adjacent,
}

impl<'a> Writer<'a> {
    fn user(&mut self, said: Said<'a>) {
        if self.adjacent == Adjacent::Parted && self.awaits_completion() {
            self.completion(Step {
                text: Some(NO_COMPLETION.into()),
                calls: Vec::new(),
                parts: &[],
                outdated: false,
            });
        }
        self.entries.push(Entry::User(said));
    }

    fn completion(&mut self, step: Step<'a>) {
        self.give_model_the_word();
        self.entries.push(Entry::Assistant(step));
    }

    /// Adds "continue" where the model would have nothing to answer, and then any change of its instructions.
    fn give_model_the_word(&mut self) {
        if !self.awaits_completion() {
            self.entries.push(Entry::User(Said::text(CONTINUE)));
        }
        if let Some(system) = self.change.take() {
            let system = if is_blank(system) { NO_SYSTEM } else { system };
            self.entries.push(Entry::System(format!("{SYSTEM_PREFACE}\n\n{system}")));
        }
    }

    fn awaits_completion(&self) -> bool {
        match self.entries.last() {
            Some(Entry::Assistant(step)) => !step.calls.is_empty(),
            last => last.is_some(),
        }
    }

    fn outdate(&mut self) {
        for entry in &mut self.entries {
            if let Entry::Assistant(step) = entry {
                step.outdated = true;
            }
        }
    }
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
                failed: call.result.as_ref().is_none_or(|result| result.error.is_some()),
                provider_data: &part.provider_data,
            }),
            Some(Kind::Reasoning(_)) | None => {}
        }
    }
    let text = (!is_blank(&text)).then_some(text);
    (text.is_some() || !calls.is_empty()).then_some(Step { text, calls, parts, outdated: false })
}

/// Names each returned file in its call's result. Images and PDFs follow the results as a message, since the
/// chat format, and many servers of the others, take only text as a result.
fn add_returned_files<'a>(step: &mut Step<'a>, request: &Request<'a>, accepts: &[Media]) -> Option<Said<'a>> {
    let results = step.parts.iter().filter_map(|part| match &part.kind {
        Some(Kind::ToolCall(call)) => Some(call.result.as_ref()),
        _ => None,
    });
    let mut media = Vec::new();
    for (call, result) in step.calls.iter_mut().zip(results) {
        let Some(result) = result.filter(|result| !result.files.is_empty()) else { continue };
        let has_text = result.error.is_some() || !is_blank(&result.output);
        let mut said = Said::text(if has_text { result_text(result) } else { "".into() });
        prompt::add_files(&mut said, &result.files, request.attachments, accepts);
        call.result = said.text;
        media.extend(said.media);
    }
    (!media.is_empty()).then(|| Said { text: MEDIA_PREFACE.into(), media })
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
