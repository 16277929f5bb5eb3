//! Questions that are often asked of a message.

use crate::v1::{
    AssistantMessage, ErrorReason, File, Message, Prompt, Source, StepState, message::Kind, part,
};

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

    /// The files of a prompt, or those that a step's tools returned.
    pub fn files(&self) -> impl Iterator<Item = &File> {
        let parts = self.as_assistant().into_iter().flat_map(|assistant| &assistant.parts);
        let returned = parts.filter_map(|part| match &part.kind {
            Some(part::Kind::ToolCall(call)) => Some(&call.result.as_ref()?.files),
            _ => None,
        });
        self.prompt().map(|prompt| &prompt.files).into_iter().chain(returned).flatten()
    }

    /// The same files as [`Self::files`], in the same order.
    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut File> {
        let (prompt, parts) = match &mut self.kind {
            Some(Kind::User(user)) => (user.prompt.as_mut(), None),
            Some(Kind::Assistant(assistant)) => (None, Some(&mut assistant.parts)),
            _ => (None, None),
        };
        let returned = parts.into_iter().flatten().filter_map(|part| match &mut part.kind {
            Some(part::Kind::ToolCall(call)) => Some(&mut call.result.as_mut()?.files),
            _ => None,
        });
        prompt.map(|prompt| &mut prompt.files).into_iter().chain(returned).flatten()
    }

    /// Whether it asks something new of the model: a client's prompt, or a task's result.
    pub fn is_from_user(&self) -> bool {
        matches!(&self.kind, Some(Kind::User(user)) if matches!(user.source(), Source::User | Source::Task))
    }

    /// Whether it is a step that has not ended.
    pub fn is_open(&self) -> bool {
        self.as_assistant().is_some_and(|assistant| assistant.state() == StepState::Open)
    }
}

impl Prompt {
    /// Its start, on one line, as the title of a session that was given none.
    pub fn title(&self) -> String {
        const CHARACTERS: usize = 60;
        let names = self.files.iter().map(|file| &file.name).chain(&self.skills);
        let text = std::iter::once(&self.text).chain(names).map(|it| it.trim()).find(|it| !it.is_empty());
        let start: String = text.unwrap_or_default().chars().take(16 * CHARACTERS).collect();
        let words =
            start.split(|it: char| it.is_whitespace() || it.is_control()).filter(|word| !word.is_empty());
        let line = words.collect::<Vec<_>>().join(" ");
        match line.char_indices().nth(CHARACTERS) {
            Some((end, _)) => format!("{}…", line[..end].trim_end()),
            None => line,
        }
    }
}

impl AssistantMessage {
    pub fn failed_with(&self, reason: ErrorReason) -> bool {
        self.error.as_ref().is_some_and(|error| error.reason() == reason)
    }
}

/// The text that the parts of a completion have for the user.
pub fn completion_text(parts: &[crate::v1::Part]) -> String {
    let texts = parts.iter().filter_map(|part| match &part.kind {
        Some(part::Kind::Text(text)) => Some(text.as_str()),
        _ => None,
    });
    texts.collect()
}
