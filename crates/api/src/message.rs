//! Questions that are often asked of a message.

use crate::v1::{AssistantMessage, File, Message, Prompt, StepState, message::Kind, part};

impl Message {
    pub fn as_assistant(&self) -> Option<&AssistantMessage> {
        match &self.kind {
            Some(Kind::Assistant(assistant)) => Some(assistant),
            _ => None,
        }
    }

    pub fn prompt(&self) -> Option<&Prompt> {
        match &self.kind {
            Some(Kind::User(user)) => user.prompt.as_ref(),
            _ => None,
        }
    }

    pub fn files(&self) -> &[File] {
        self.prompt().map_or(&[], |prompt| &prompt.files)
    }

    /// Whether it is a step that has not ended.
    pub fn is_open(&self) -> bool {
        self.as_assistant().is_some_and(|assistant| assistant.state() == StepState::Open)
    }
}

/// The text that the parts of a reply have for the user.
pub fn reply_text(parts: &[crate::v1::Part]) -> String {
    let texts = parts.iter().filter_map(|part| match &part.kind {
        Some(part::Kind::Text(text)) => Some(text.as_str()),
        _ => None,
    });
    texts.collect()
}
