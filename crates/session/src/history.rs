//! The messages of one model request, without what that model's provider has refused before.
//!
//! A refused step tries leaving things out, the cheapest loss first. If an attempt then goes through, the step's
//! message says what was left out, and that stays out of the model's later requests.

use std::sync::Arc;

use rewake_api::{
    Blame, Omission,
    v1::{self, AssistantMessage, ErrorReason, Message, ModelRef, StepState, message::Kind, part},
};

use crate::{Remedy, context::content_tokens, message_tokens};

const REFUSED: &str = "(Left out, because the provider refused it.)";
const REFUSED_HISTORY: &str = "(The earlier conversation is left out, because the provider refused it.)";
const KEPT_REQUEST: &str = "(That request is older than the summary, which tells what has been done about it. \
    Do not do that again.)";
/// No request shorter than this is suspected of being too long, unless the provider says so.
const LONG_TOKENS: usize = 4096;

/// What a model is sent of a session's context.
pub struct History {
    pub messages: Vec<Arc<Message>>,
    model: ModelRef,
}

/// A request that the provider would not take, or whose completion its filter stopped.
#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    pub reason: ErrorReason,
    pub blame: Blame,
    /// Some of the completion had come, so the request itself was taken.
    pub after_output: bool,
}

impl History {
    pub fn for_step(mut messages: Vec<Arc<Message>>, model: &ModelRef) -> Self {
        messages.iter_mut().for_each(crate::skills::spell_out);
        let mut history = Self::after_omissions(messages, model);
        if let Some(Kind::Summary(summary)) = history.messages.first().and_then(|first| first.kind.as_ref())
            && !summary.kept_prompt_seqs.is_empty()
        {
            // Straight after the summary the request would look new, and the model would do its work again.
            let after_requests = history.messages.len().min(1 + summary.kept_prompt_seqs.len());
            history.messages.insert(after_requests, note(KEPT_REQUEST.into()));
        }
        history
    }

    fn after_omissions(mut messages: Vec<Arc<Message>>, model: &ModelRef) -> Self {
        for omission in Omission::ALL {
            let omitted = |message: &Arc<Message>| {
                step_of(message, model).is_some_and(|step| step.omits(omission) && went_through(step))
            };
            let Some(end) = messages.iter().rposition(omitted) else { continue };
            let older = &mut messages[..end];
            match omission {
                Omission::Reasoning => older.iter_mut().for_each(omit_reasoning),
                Omission::OlderFiles => {
                    let newest = newest_media(older);
                    older[..newest].iter_mut().for_each(omit_media);
                }
                Omission::Files => older.iter_mut().for_each(omit_media),
                Omission::RefusedTurns => {
                    let current = newest_prompt(older);
                    omit_turns(&mut older[..current], was_refused);
                }
                Omission::History => omit_history(&mut messages, end),
            }
        }
        Self { messages, model: model.clone() }
    }

    /// A summary has no second try, so it goes without whatever a filter has refused.
    pub fn for_summary(messages: Vec<Arc<Message>>, model: &ModelRef) -> Self {
        let mut history = Self::after_omissions(messages, model);
        omit_turns(&mut history.messages, |step| step.failed_with(ErrorReason::ModelFiltered));
        history
    }

    /// The text that the open step has from its earlier attempts.
    pub fn completion_so_far(&self) -> String {
        let open = self.messages.iter().rev().find_map(|message| message.as_assistant());
        open.map(|step| rewake_api::completion_text(&step.parts)).unwrap_or_default()
    }

    /// Ends the request with a note that is no part of the transcript.
    pub fn add_note(&mut self, text: String) {
        self.messages.push(note(text));
    }

    /// The changes to this history that might get it past the refusal, the likeliest first.
    pub fn remedies(&self, refusal: Refusal, may_compact: bool) -> Vec<Remedy> {
        use Omission::{Files, OlderFiles, Reasoning, RefusedTurns};
        use Remedy::{Compact, Omit};
        let last = Omit(Omission::History);
        let candidates: &[Remedy] = match (refusal.reason, refusal.blame) {
            (ErrorReason::ModelFiltered, _) if refusal.after_output => &[Omit(RefusedTurns)],
            _ if refusal.after_output => &[],
            (ErrorReason::ModelFiltered, _) => &[Omit(RefusedTurns), Omit(OlderFiles), Omit(Files), last],
            (ErrorReason::ModelContextOverflow, Blame::Bytes) if self.is_mostly_media_bytes() => {
                &[Omit(OlderFiles), Omit(Files), Compact]
            }
            (ErrorReason::ModelContextOverflow, _) if self.is_mostly_media_tokens() => {
                &[Compact, Omit(OlderFiles), Omit(Files)]
            }
            (ErrorReason::ModelContextOverflow, _) => &[Compact],
            // Neither loses a word of the conversation, and a complaint about a setting may be about them.
            (ErrorReason::ModelRejected, Blame::Setting) => &[Omit(Reasoning), Omit(OlderFiles), Omit(Files)],
            (ErrorReason::ModelRejected, Blame::File) => {
                &[Omit(OlderFiles), Omit(Files), Omit(Reasoning), Omit(RefusedTurns), last]
            }
            (ErrorReason::ModelRejected, Blame::Unclear) if self.may_have_outgrown_window() => {
                &[Omit(Reasoning), Omit(OlderFiles), Omit(Files), Compact, Omit(RefusedTurns), last]
            }
            (ErrorReason::ModelRejected, _) => {
                &[Omit(Reasoning), Omit(OlderFiles), Omit(Files), Omit(RefusedTurns), last]
            }
            _ => &[],
        };
        let applies = |remedy: &Remedy| match remedy {
            Omit(omission) => self.has(*omission),
            Compact => may_compact,
        };
        candidates.iter().copied().filter(applies).collect()
    }

    fn has(&self, omission: Omission) -> bool {
        let mut earlier_steps =
            self.earlier_turns().iter().rev().filter_map(|message| message.as_assistant());
        match omission {
            Omission::Reasoning => self.messages.iter().filter(|message| !message.is_open()).any(|message| {
                step_of(message, &self.model).is_some_and(|step| step.parts.iter().any(is_signed))
            }),
            Omission::OlderFiles => {
                self.messages[..newest_media(&self.messages)].iter().any(|it| has_media(it))
            }
            Omission::Files => self.media().next().is_some(),
            Omission::RefusedTurns => {
                let mut since_omitted = earlier_steps
                    .take_while(|step| !(step.omits(omission) && went_through(step) && self.is_own(step)));
                since_omitted.any(was_refused)
            }
            // The greatest loss is only for a refusal that has already cost a turn.
            Omission::History => earlier_steps.next().is_some_and(was_refused),
        }
    }

    fn is_own(&self, step: &AssistantMessage) -> bool {
        step.model.as_ref() == Some(&self.model)
    }

    fn earlier_turns(&self) -> &[Arc<Message>] {
        &self.messages[..newest_prompt(&self.messages)]
    }

    fn media(&self) -> impl Iterator<Item = &v1::File> {
        self.messages.iter().flat_map(|message| message.files()).filter(|file| is_media(file))
    }

    fn tokens(&self) -> usize {
        self.messages.iter().map(|message| message_tokens(message)).sum()
    }

    fn is_mostly_media_tokens(&self) -> bool {
        2 * self.media().map(content_tokens).sum::<usize>() > self.tokens()
    }

    fn is_mostly_media_bytes(&self) -> bool {
        let text_tokens = self.tokens().saturating_sub(self.media().map(content_tokens).sum());
        self.media().map(|file| file.size_bytes).sum::<i64>() > (text_tokens * crate::BYTES_PER_TOKEN) as i64
    }

    /// Whether the request is long, and the model has taken a shorter one. Some servers give no reason at all.
    fn may_have_outgrown_window(&self) -> bool {
        let mut steps = self.messages.iter().filter_map(|message| step_of(message, &self.model));
        steps.any(|step| step.state() == StepState::Completed) && self.tokens() >= LONG_TOKENS
    }
}

fn note(text: String) -> Arc<Message> {
    let prompt = Some(v1::Prompt { text, ..Default::default() });
    let kind = Some(Kind::User(v1::UserMessage { prompt, ..Default::default() }));
    Arc::new(Message { kind, ..Default::default() })
}

fn step_of<'a>(message: &'a Message, model: &ModelRef) -> Option<&'a AssistantMessage> {
    message.as_assistant().filter(|step| step.model.as_ref() == Some(model))
}

/// An open step counts, since its own further attempts keep its omissions.
fn went_through(step: &AssistantMessage) -> bool {
    matches!(step.state(), StepState::Open | StepState::Completed)
        || (!step.parts.is_empty() && !was_refused(step))
}

fn was_refused(step: &AssistantMessage) -> bool {
    step.failed_with(ErrorReason::ModelFiltered) || step.failed_with(ErrorReason::ModelRejected)
}

fn lost_its_turn(step: &AssistantMessage) -> bool {
    was_refused(step) || step.failed_with(ErrorReason::ModelContextOverflow)
}

fn is_signed(part: &v1::Part) -> bool {
    !part.provider_data.is_empty()
}

fn is_media(file: &v1::File) -> bool {
    !file.attachment_id.is_empty() && file.media().is_some()
}

fn has_media(message: &Message) -> bool {
    message.files().any(is_media)
}

fn newest_media(messages: &[Arc<Message>]) -> usize {
    messages.iter().rposition(|message| has_media(message)).unwrap_or_default()
}

/// Where the user's newest request is. That is never left out: an answer without it would be no answer.
fn newest_prompt(messages: &[Arc<Message>]) -> usize {
    messages.iter().rposition(|message| message.is_from_user()).unwrap_or_default()
}

fn omit_reasoning(message: &mut Arc<Message>) {
    if message.as_assistant().is_some_and(|step| step.parts.iter().any(is_signed))
        && let Some(Kind::Assistant(step)) = &mut Arc::make_mut(message).kind
    {
        step.parts.iter_mut().for_each(|part| part.provider_data.clear());
    }
}

/// A file with no attachment is only named to the model.
fn omit_media(message: &mut Arc<Message>) {
    if has_media(message) {
        let media = Arc::make_mut(message).files_mut().filter(|file| is_media(file));
        media.for_each(|file| file.attachment_id.clear());
    }
}

/// Blanks each chosen step, with all that was new in its request: the prompts and tool
/// results since the model's completion before it.
fn omit_turns(messages: &mut [Arc<Message>], is_chosen: impl Fn(&AssistantMessage) -> bool) {
    let mut is_new_to_chosen = false;
    for message in messages.iter_mut().rev() {
        let chosen = message.as_assistant().is_some_and(&is_chosen);
        if !chosen && !is_new_to_chosen {
            continue;
        }
        match &mut Arc::make_mut(message).kind {
            Some(Kind::Assistant(step)) if chosen => {
                step.parts.clear();
                is_new_to_chosen = true;
            }
            Some(Kind::Assistant(step)) => {
                is_new_to_chosen = step.parts.is_empty();
                step.parts.iter_mut().for_each(omit_result);
            }
            Some(Kind::User(user)) => {
                user.prompt = Some(v1::Prompt { text: REFUSED.into(), ..Default::default() });
                user.skills.clear();
            }
            Some(Kind::Summary(_) | Kind::System(_)) | None => {}
        }
    }
}

fn omit_result(part: &mut v1::Part) {
    if let Some(part::Kind::ToolCall(v1::ToolCall { result: Some(result), .. })) = &mut part.kind {
        (result.output, result.files) = (REFUSED.into(), Vec::new());
        result.loaded_skill.clear();
        if let Some(error) = &mut result.error {
            error.message = REFUSED.into();
        }
    }
}

/// Puts a note in the place of all up to the last refused turn before `end`. Instructions stay.
fn omit_history(messages: &mut Vec<Arc<Message>>, end: usize) {
    let earlier = &messages[..newest_prompt(&messages[..end])];
    let Some(last) = earlier.iter().rposition(|message| message.as_assistant().is_some_and(lost_its_turn))
    else {
        return;
    };
    let first_kept_seq = messages[last + 1].seq;
    let note = v1::SummaryMessage { text: REFUSED_HISTORY.into(), first_kept_seq, ..Default::default() };
    let note = Arc::new(Message { kind: Some(Kind::Summary(note)), ..Default::default() });
    let is_system = |message: &&Arc<Message>| matches!(message.kind, Some(Kind::System(_)));
    let instructions = messages[..last].iter().rfind(is_system).cloned();
    messages.splice(..=last, [note].into_iter().chain(instructions));
}
