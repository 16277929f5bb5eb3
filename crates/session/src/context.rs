//! A transcript as the model's context: what a summary leaves of it, and about how many tokens that is.

use std::sync::Arc;

use prost::Message as _;
use rewake_api::{
    Media,
    v1::{self, Message, message::Kind, part},
};

use crate::Transcript;

/// Low for English and about right for code and other scripts, so that estimates err on the safe side.
pub const BYTES_PER_TOKEN: usize = 3;
/// What a provider's framing adds to a message or a call.
const FRAMING_TOKENS: usize = 6;
const IMAGE_TOKENS: usize = 1600;
const PDF_BYTES_PER_TOKEN: usize = 40;

fn text_tokens(text: &str) -> usize {
    text.len().div_ceil(BYTES_PER_TOKEN)
}

pub(crate) fn content_tokens(file: &v1::File) -> usize {
    let size = usize::try_from(file.size_bytes).unwrap_or_default();
    match file.media() {
        Some(Media::Image) if size > 0 => IMAGE_TOKENS,
        Some(Media::Pdf) => size / PDF_BYTES_PER_TOKEN,
        _ => size / BYTES_PER_TOKEN,
    }
}

fn file_tokens(file: &v1::File) -> usize {
    FRAMING_TOKENS + text_tokens(&file.name) + text_tokens(&file.uri) + content_tokens(file)
}

pub(crate) fn skill_tokens(skill: &v1::LoadedSkill) -> usize {
    FRAMING_TOKENS + text_tokens(&skill.text)
}

pub(crate) fn input_tokens(prompt: Option<&v1::Prompt>, skills: &[v1::LoadedSkill]) -> usize {
    prompt.map_or(0, prompt_tokens) + skills.iter().map(skill_tokens).sum::<usize>()
}

fn prompt_tokens(prompt: &v1::Prompt) -> usize {
    let files: usize = prompt.files.iter().map(file_tokens).sum();
    FRAMING_TOKENS + text_tokens(&prompt.text) + text_tokens(&prompt.output_schema) + files
}

fn part_tokens(part: &v1::Part) -> usize {
    match &part.kind {
        Some(part::Kind::Text(text) | part::Kind::Reasoning(text)) => text_tokens(text),
        Some(part::Kind::ToolCall(call)) => {
            let result = call.result.as_ref().map_or(0, |result| {
                result.encoded_len() / BYTES_PER_TOKEN + result.files.iter().map(file_tokens).sum::<usize>()
            });
            2 * FRAMING_TOKENS + text_tokens(&call.name) + text_tokens(&call.arguments) + result
        }
        None => 0,
    }
}

pub fn message_tokens(message: &Message) -> usize {
    match &message.kind {
        Some(Kind::User(user)) => input_tokens(user.prompt.as_ref(), &user.skills),
        Some(Kind::Assistant(assistant)) => {
            FRAMING_TOKENS + assistant.parts.iter().map(part_tokens).sum::<usize>()
        }
        Some(Kind::Summary(v1::SummaryMessage { text, skills, .. })) => {
            4 * FRAMING_TOKENS + text_tokens(text) + input_tokens(None, skills)
        }
        Some(Kind::System(system)) => 4 * FRAMING_TOKENS + text_tokens(&system.text),
        None => 0,
    }
}

impl Transcript {
    /// Leaves the newest summary, then the requests and messages that it kept, and those after it.
    pub fn drop_summarised(&mut self) {
        if !std::mem::take(&mut self.has_new_summary) {
            return;
        }
        let newest = self.messages.iter().rev().find_map(|message| match &message.kind {
            Some(Kind::Summary(summary)) => {
                Some((message.clone(), summary.first_kept_seq, summary.kept_prompt_seqs.clone()))
            }
            _ => None,
        });
        let Some((summary, first_kept, requests)) = newest else { return };
        self.messages.splice(..0, std::mem::take(&mut self.recalled_requests).into_values());
        // A step that overflowed is older than its summary, and replies after it.
        let overflowed = self.overflowed_step;
        self.messages.retain(|message| match message.kind {
            Some(Kind::Summary(_)) => false,
            Some(Kind::System(_)) => message.seq > summary.seq,
            _ => message.seq >= first_kept || requests.contains(&message.seq),
        });
        let of_last_epoch =
            |message: &&mut Arc<Message>| message.seq < summary.seq && Some(message.seq) != overflowed;
        for message in self.messages.iter_mut().filter(of_last_epoch) {
            // Signatures and counts hold only for the history that they were made with.
            if let Some(Kind::Assistant(assistant)) = &mut Arc::make_mut(message).kind {
                assistant.usage = None;
                assistant.parts.iter_mut().for_each(|part| part.provider_data.clear());
            }
        }
        self.messages.insert(0, summary);
        self.bytes =
            self.system().len() + self.messages.iter().map(|message| message.encoded_len()).sum::<usize>();
    }

    /// About how many tokens the next request takes. It starts from the provider's last count if there is
    /// one, and else from `tool_tokens` and the system prompt.
    pub fn estimated_tokens(&self, tool_tokens: usize) -> usize {
        let mut tokens = 0;
        for message in self.messages.iter().rev() {
            tokens += message_tokens(message);
            let counted = message.as_assistant().and_then(|assistant| assistant.usage?.input_tokens);
            if let Some(counted @ 1..) = counted {
                return tokens.saturating_add(counted as usize);
            }
        }
        tokens + tool_tokens + text_tokens(self.system())
    }
}
