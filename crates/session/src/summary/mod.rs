//! Plans the one request that summarises older history, and judges its completion.

mod render;

use std::sync::Arc;

use rewake_api::v1::{self, CompactionCause, ErrorReason, FinishReason, Message, message::Kind};

use crate::{
    AttemptFailure, AttemptReport, BYTES_PER_TOKEN, Compaction, History, Seq, State, Summary, message_tokens,
    skills,
};

pub const SUMMARY_SYSTEM: &str = "You summarise a conversation between a user and an assistant, so that the \
    assistant can go on from your summary alone. Keep the user's goals and constraints, decisions, names, numbers and \
    ids, what tools did and returned, and what is still to do. Carry over an earlier summary. Write only the summary.";
const CLOSING: &str = "Summarise the conversation above.";
/// What the instructions and the provider's framing take.
const OVERHEAD_TOKENS: usize = 200;
/// No model has a smaller window, whatever its counts suggest.
const LEAST_WINDOW: usize = 1024;
const MOST_KEPT_TOKENS: usize = 20_000;
/// What a summary may carry of the skills that were loaded. They also get no more than half of the window.
const MOST_SKILL_TOKENS: usize = 100_000;
const MOST_SUMMARY_TOKENS: usize = 16_384;
/// An output cap that any model allows, for one whose own is not configured.
const SAFE_SUMMARY_TOKENS: usize = 4096;

/// What the configuration says of a model's size.
#[derive(Clone, Copy, Debug, Default)]
pub struct ModelLimits {
    pub context_window: Option<u32>,
    pub max_output_tokens: Option<u32>,
}

/// A request for a summary that is made to fit the model.
#[derive(Debug)]
pub struct SummaryRequest {
    pub text: String,
    pub max_output_tokens: Option<u32>,
    first_kept: Option<Seq>,
    kept_requests: Vec<Seq>,
    skills: Vec<v1::LoadedSkill>,
}

impl State {
    /// The user's messages that the model is working on. A turn with no input of its own goes on with the newest.
    pub fn current_requests(&self, messages: &[Arc<Message>]) -> Vec<Seq> {
        let mut prompts = messages.iter().filter(|message| message.is_from_user());
        let is_in_turn = |message: &&Arc<Message>| self.admitted_seq(&message.id).is_some();
        let mut requests: Vec<_> = prompts.clone().filter(is_in_turn).collect();
        if requests.is_empty() && (self.turn.is_some() || self.resume_owed) {
            requests.extend(prompts.next_back());
        }
        requests.into_iter().map(|message| Seq(message.seq)).collect()
    }
}

fn kept_tokens(window: usize) -> usize {
    MOST_KEPT_TOKENS.min(window / 4)
}

/// False if nearly all of the context would be kept anyway, as when the system prompt fills the window.
pub(crate) fn summary_would_shrink(messages: &[Arc<Message>], requests: &[Seq], window: usize) -> bool {
    let is_summarised = |message: &&Arc<Message>| {
        !matches!(message.kind, Some(Kind::Summary(_))) && !requests.contains(&Seq(message.seq))
    };
    messages.iter().filter(is_summarised).map(|message| message_tokens(message)).sum::<usize>()
        > kept_tokens(window)
}

impl SummaryRequest {
    /// `requests` are the messages that stay word for word, however old they are.
    pub fn new(
        whole: Vec<Arc<Message>>,
        requests: &[Seq],
        compaction: &Compaction,
        limits: ModelLimits,
    ) -> Result<Self, v1::Error> {
        let History { messages, .. } = History::for_summary(whole.clone(), &compaction.model);
        let configured = limits.context_window.map(|window| window as usize);
        let is_stuck = closed_steps(&messages).next().is_some_and(overflowed);
        let window = match compaction.cause == CompactionCause::Overflow || is_stuck {
            true => Some(guess_window(&messages, &compaction.model).min(configured.unwrap_or(usize::MAX))),
            false => configured,
        };
        let (older, kept) = split(&messages, window.map_or(MOST_KEPT_TOKENS, kept_tokens));
        if older.is_empty() {
            return Err(ErrorReason::EmptySummary.because("There is nothing to summarise yet"));
        }
        // A provider refuses a cap that is above the model's own.
        let most =
            limits.max_output_tokens.map_or(SAFE_SUMMARY_TOKENS, |cap| MOST_SUMMARY_TOKENS.min(cap as usize));
        let cap = window.map(|window| most.min(window / 5));
        let room = window.zip(cap).map(|(window, cap)| window.saturating_sub(cap + OVERHEAD_TOKENS));
        let mut text =
            render::render(older, room.map_or(usize::MAX, |tokens| tokens * BYTES_PER_TOKEN)) + CLOSING;
        let cuts = compaction.cuts;
        if cuts > 0 {
            text += &format!(" Use at most {} words.", (cap.unwrap_or(most) >> (2 * cuts - 1)).max(1));
        }
        let first_kept = kept.first().map(|message| Seq(message.seq));
        let stays = |message: &Message| {
            let is_kept = first_kept.is_some_and(|first| message.seq >= first.0);
            (is_kept || requests.contains(&Seq(message.seq)))
                && !matches!(message.kind, Some(Kind::Summary(_)))
        };
        // A guess at the window is often far too low, so skills give way to it only when nothing else has helped.
        let skill_room = if is_stuck { window } else { configured }.map_or(usize::MAX, |window| window / 2);
        Ok(Self {
            text,
            skills: skills::to_carry_over(&whole, stays, skill_room.min(MOST_SKILL_TOKENS)),
            // A model may spend all of a small cap on reasoning, so it is lifted after a cut.
            max_output_tokens: cap.filter(|_| cuts == 0).map(|cap| cap as u32),
            first_kept,
            kept_requests: older
                .iter()
                .map(|message| Seq(message.seq))
                .filter(|seq| requests.contains(seq))
                .collect(),
        })
    }

    /// Only a summary that reached its end may replace history. `system` is the next epoch's system prompt.
    #[expect(clippy::result_large_err, reason = "a summary is no smaller than its failure")]
    pub fn judge(self, text: String, report: AttemptReport, system: &str) -> Result<Summary, AttemptFailure> {
        let error = match report.finish_reason {
            FinishReason::Length | FinishReason::Paused => {
                ErrorReason::ModelReplyCut.because("The summary was cut before its end")
            }
            finish if finish == FinishReason::ContentFilter || text.trim().is_empty() => {
                ErrorReason::EmptySummary.because("The model wrote no summary")
            }
            _ => {
                let Self { first_kept, kept_requests, skills, .. } = self;
                return Ok(Summary {
                    text,
                    first_kept,
                    kept_requests,
                    skills,
                    system: system.into(),
                    report,
                });
            }
        };
        Err(AttemptFailure { report, ..error.into() })
    }
}

/// Newest first.
fn closed_steps(messages: &[Arc<Message>]) -> impl Iterator<Item = &v1::AssistantMessage> {
    messages.iter().rev().filter(|message| !message.is_open()).filter_map(|message| message.as_assistant())
}

fn overflowed(step: &v1::AssistantMessage) -> bool {
    step.failed_with(ErrorReason::ModelContextOverflow)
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
        Some(Kind::Assistant(step)) if step.parts.is_empty() && step.failed_with(ErrorReason::RunnerLost) => {
            false
        }
        Some(Kind::Assistant(_) | Kind::Summary(_)) => !message.is_open(),
        _ => false,
    };
    // The last summary and the requests that it kept are older than the log that a new one can point into.
    let head = match messages.first().and_then(|first| first.kind.as_ref()) {
        Some(Kind::Summary(summary)) => {
            1 + messages[1..].iter().take_while(|message| message.seq < summary.first_kept_seq).count()
        }
        _ => 0,
    };
    let unanswered = messages.iter().rposition(is_past).map_or(0, |index| index + 1).max(head);
    let mut tokens = 0;
    let too_many = messages.iter().rposition(|message| {
        tokens += message_tokens(message);
        tokens > kept_tokens
    });
    // If all would be kept, there would be nothing to summarise.
    let cut =
        too_many.map(|index| index + 1).filter(|cut| *cut > head.max(usize::from(is_past(&messages[0]))));
    messages.split_at(cut.unwrap_or(unanswered).min(unanswered))
}
