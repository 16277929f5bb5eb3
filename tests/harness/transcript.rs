//! Short ways to look into events and messages.

use rewake_api::v1::{self, message, part};

/// The payloads of one kind of event: `events_of!(session.events().await, TurnEnded)`.
macro_rules! events_of {
    ($events:expr, $kind:ident) => {
        $events
            .iter()
            .filter_map(|event| match &event.kind {
                Some(rewake_api::v1::event::Kind::$kind(payload)) => Some(payload.clone()),
                _ => None,
            })
            .collect::<Vec<_>>()
    };
}
pub(crate) use events_of;

pub trait EventExt {
    /// The name of its kind, such as "TurnEnded".
    fn name(&self) -> String;
}

impl EventExt for v1::Event {
    fn name(&self) -> String {
        let debug = format!("{:?}", self.kind.as_ref().expect("an event has a kind"));
        debug.chars().take_while(char::is_ascii_alphabetic).collect()
    }
}

pub trait MessageExt {
    /// A user's text, or an assistant's text parts joined.
    fn text(&self) -> String;
    fn calls(&self) -> Vec<v1::ToolCall>;
    /// Fails the test on another kind of message.
    fn user(&self) -> &v1::UserMessage;
    /// Fails the test on another kind of message.
    fn assistant(&self) -> &v1::AssistantMessage;
}

impl MessageExt for v1::Message {
    fn text(&self) -> String {
        if let Some(message::Kind::User(user)) = &self.kind {
            return user.prompt.clone().unwrap_or_default().text;
        }
        parts(self)
            .filter_map(|part| if let part::Kind::Text(text) = part { Some(text) } else { None })
            .collect()
    }

    fn calls(&self) -> Vec<v1::ToolCall> {
        let call = |part| if let part::Kind::ToolCall(call) = part { Some(call) } else { None };
        parts(self).filter_map(call).collect()
    }

    fn user(&self) -> &v1::UserMessage {
        let Some(message::Kind::User(user)) = &self.kind else { panic!("not a user's: {self:?}") };
        user
    }

    fn assistant(&self) -> &v1::AssistantMessage {
        let Some(message::Kind::Assistant(reply)) = &self.kind else { panic!("not a reply: {self:?}") };
        reply
    }
}

fn parts(message: &v1::Message) -> impl Iterator<Item = part::Kind> {
    let parts = match &message.kind {
        Some(message::Kind::Assistant(reply)) => reply.parts.clone(),
        _ => Vec::new(),
    };
    parts.into_iter().filter_map(|part| part.kind)
}

pub trait ToolCallExt {
    /// Fails the test if the call is open.
    fn outcome(&self) -> &v1::ToolResult;
    /// Fails the test unless the call failed.
    fn error(&self) -> &v1::Error;
}

impl ToolCallExt for v1::ToolCall {
    fn outcome(&self) -> &v1::ToolResult {
        self.result.as_ref().unwrap_or_else(|| panic!("the call is open: {self:?}"))
    }

    fn error(&self) -> &v1::Error {
        self.outcome().error.as_ref().unwrap_or_else(|| panic!("the call succeeded: {self:?}"))
    }
}
