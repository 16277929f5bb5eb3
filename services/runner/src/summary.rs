//! Summarises older history, in one request that is made to fit.

use std::{collections::HashMap, fmt::Write, sync::Arc, time::Duration};

use rewake_api::v1::{self, CompactionCause, ErrorReason, Message, message::Kind, part};
use rewake_providers::Request;
use rewake_session::{
    AttemptFailure, AttemptReport, BYTES_PER_TOKEN, Compaction, Remedy, Seq, Summary, message_tokens,
};

use crate::{
    Runner,
    activities::Finished,
    asking::{Asking, own_failure},
};

const SYSTEM: &str = "You summarise a conversation between a user and an assistant, so that the assistant can go on \
    from your summary alone. Keep the user's goals and constraints, decisions, names, numbers and ids, what tools \
    did and returned, and what is still to do. Carry over an earlier summary. Write only the summary.";
const CLOSING: &str = "Summarise the conversation above.";
/// What the instructions and the provider's framing take.
const OVERHEAD_TOKENS: usize = 200;
/// No model has a smaller window, whatever its counts suggest.
const LEAST_WINDOW: usize = 1024;
const MOST_KEPT_TOKENS: usize = 20_000;
const MOST_SUMMARY_TOKENS: usize = 16_384;
/// An output cap that any model allows, for one whose own is not configured.
const SAFE_SUMMARY_TOKENS: usize = 4096;
/// A message that would be cut shorter than this is left out instead.
const LEAST_ENTRY_BYTES: usize = 120;
const GAP: &str = " [...] ";

fn kept_tokens(window: usize) -> usize {
    MOST_KEPT_TOKENS.min(window / 4)
}

/// False if nearly all of the context would be kept anyway, as when the system prompt fills the window.
pub fn would_shrink(messages: &[Arc<Message>], window: usize) -> bool {
    let summarised = |message: &&Arc<Message>| !matches!(message.kind, Some(Kind::Summary(_)));
    messages.iter().filter(summarised).map(|message| message_tokens(message)).sum::<usize>()
        > kept_tokens(window)
}

impl Runner {
    pub(crate) async fn summarise(
        self: Arc<Self>,
        asking: Asking,
        compaction: Compaction,
        system: Arc<str>,
    ) -> Finished {
        Finished::Summary(self.summary(asking, &compaction, &system).await)
    }

    async fn summary(
        &self,
        mut asking: Asking,
        compaction: &Compaction,
        system: &str,
    ) -> Result<Summary, AttemptFailure> {
        let model = &compaction.model;
        let settings = self.config.model(model).map_err(own_failure)?;
        let configured = settings.context_window.map(|window| window as usize);
        let is_stuck = closed_steps(&asking.messages).next().is_some_and(overflowed);
        let window = match compaction.cause == CompactionCause::Overflow || is_stuck {
            true => Some(guess_window(&asking.messages, model).min(configured.unwrap_or(usize::MAX))),
            false => configured,
        };
        let (older, kept) = split(&asking.messages, window.map_or(MOST_KEPT_TOKENS, kept_tokens));
        if older.is_empty() {
            return Err(own_failure(ErrorReason::EmptySummary.because("There is nothing to summarise yet")));
        }
        // A provider refuses a cap that is above the model's own.
        let most = settings
            .max_output_tokens
            .map_or(SAFE_SUMMARY_TOKENS, |cap| MOST_SUMMARY_TOKENS.min(cap as usize));
        let cap = window.map(|window| most.min(window / 5));
        let room = window.zip(cap).map(|(window, cap)| window.saturating_sub(cap + OVERHEAD_TOKENS));
        let text = render(older, room.map_or(usize::MAX, |tokens| tokens * BYTES_PER_TOKEN)) + CLOSING;
        let first_kept = kept.first().map(|message| Seq(message.seq));

        let user =
            v1::UserMessage { prompt: Some(v1::Prompt { text, ..Default::default() }), ..Default::default() };
        let request = Request {
            model,
            system: SYSTEM,
            messages: &[Arc::new(Message { kind: Some(Kind::User(user)), ..Default::default() })],
            tools: &[],
            tool_use: false,
            attachments: &HashMap::new(),
            // A model may spend all of a small cap on reasoning, so only the first attempt has one.
            max_output_tokens: cap.filter(|_| compaction.attempt.number == 1).map(|cap| cap as u32),
            output_schema: None,
            cache_key: "",
        };
        asking.ready().await;
        let reply = self.measured_reply(&asking, &request, |_| {}).await;
        let reply = reply.map_err(|failure| self.classify(failure, model, compaction.attempt.number))?;
        let text = rewake_api::reply_text(&reply.parts);
        let report = AttemptReport {
            finish_reason: reply.finish_reason,
            usage: reply.usage,
            request_id: reply.request_id,
        };
        if text.trim().is_empty() || report.finish_reason == v1::FinishReason::ContentFilter {
            let error = ErrorReason::EmptySummary.because("The model wrote no summary");
            let was_capped =
                report.finish_reason == v1::FinishReason::Length && request.max_output_tokens.is_some();
            let remedy = if was_capped { Remedy::Wait(Duration::ZERO) } else { Remedy::None };
            return Err(AttemptFailure { error, remedy, report });
        }
        Ok(Summary { text, first_kept, system: system.into(), report })
    }
}

/// Newest first.
fn closed_steps(messages: &[Arc<Message>]) -> impl Iterator<Item = &v1::AssistantMessage> {
    messages.iter().rev().filter(|message| !message.is_open()).filter_map(|message| message.as_assistant())
}

fn overflowed(step: &v1::AssistantMessage) -> bool {
    failed_with(step, ErrorReason::ModelContextOverflow)
}

fn failed_with(step: &v1::AssistantMessage, reason: ErrorReason) -> bool {
    step.error.as_ref().is_some_and(|error| error.reason() == reason)
}

/// A size that the model will take, after it has refused this context.
///
/// That is what it last took, or else half of the context. Each turn that has failed this way since halves
/// the guess again, so that no session stays stuck.
fn guess_window(messages: &[Arc<Message>], model: &v1::ModelRef) -> usize {
    let steps = || closed_steps(messages);
    let taken =
        steps().filter(|step| step.model.as_ref() == Some(model)).find_map(|step| step.usage?.input_tokens);
    // One giant message says nothing about the window.
    let half =
        messages.iter().map(|message| message_tokens(message).min(MOST_KEPT_TOKENS)).sum::<usize>() / 2;
    let guess = taken.and_then(|taken| usize::try_from(taken).ok()).unwrap_or(half);
    (guess >> steps().take_while(|step| overflowed(step)).take(16).count()).max(LEAST_WINDOW)
}

/// Parts the messages to summarise from those that stay whole. What the model has yet to answer always stays.
fn split(messages: &[Arc<Message>], kept_tokens: usize) -> (&[Arc<Message>], &[Arc<Message>]) {
    let is_past = |message: &Arc<Message>| match &message.kind {
        Some(Kind::Assistant(step))
            if step.parts.is_empty() && failed_with(step, ErrorReason::RunnerLost) =>
        {
            false
        }
        Some(Kind::Assistant(_) | Kind::Summary(_)) => !message.is_open(),
        _ => false,
    };
    let unanswered = messages.iter().rposition(is_past).map_or(0, |index| index + 1);
    let mut tokens = 0;
    let too_many = messages.iter().rposition(|message| {
        tokens += message_tokens(message);
        tokens > kept_tokens
    });
    // If all would be kept, there would be nothing to summarise.
    let cut = too_many.map(|index| index + 1).filter(|cut| *cut > 1 || !is_past(&messages[0]));
    messages.split_at(cut.unwrap_or(unanswered).min(unanswered))
}

/// The messages as text of at most `max_bytes`. The longest are cut first, and then the oldest are left out.
fn render(messages: &[Arc<Message>], max_bytes: usize) -> String {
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
