//! A model request, whichever wire format it came in.

use axum::http::HeaderMap;
use serde_json::Value;

use crate::Hangup;

/// One request to the model.
#[derive(Clone, Debug, Default)]
pub struct ModelRequest {
    /// How many valid requests came before this one.
    pub index: usize,
    /// The path that it was posted to, which tells its format.
    pub path: &'static str,
    pub model: String,
    pub system: String,
    /// Without the messages that only stand for a completion, to make roles alternate.
    pub turns: Vec<Turn>,
    /// The images and documents in the history, oldest first.
    pub files: Vec<File>,
    /// The reasoning that came back with a signature, oldest first.
    pub signed: Vec<SignedReasoning>,
    pub tools: Vec<OfferedTool>,
    /// Whether the model is kept from calling tools: none is offered, or their use is switched off.
    pub tools_off: bool,
    pub headers: HeaderMap,
    /// The body as it was sent.
    pub json: Value,
    pub hangup: Hangup,
}

/// An entry of the history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Turn {
    User(String),
    Assistant(AssistantTurn),
    Tool(ToolOutcome),
}

/// An earlier completion of the model.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AssistantTurn {
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<Call>,
}

/// A tool call in an earlier completion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub id: String,
    pub name: String,
    pub arguments: String,
}

/// What the model is told about one of its calls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolOutcome {
    pub call_id: String,
    pub text: String,
}

/// An image or a document, decoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub mime_type: String,
    pub data: Vec<u8>,
}

/// Reasoning in an earlier completion, with the proof that the model wrote it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignedReasoning {
    pub text: String,
    pub signature: String,
}

/// A tool that the model may call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OfferedTool {
    pub name: String,
    pub description: String,
    pub input_schema: Value,
}

impl ModelRequest {
    pub fn user_texts(&self) -> Vec<&str> {
        self.pick(|turn| if let Turn::User(text) = turn { Some(text.as_str()) } else { None })
    }

    /// The newest user text, or "" if there is none.
    pub fn last_user_text(&self) -> &str {
        self.user_texts().pop().unwrap_or_default()
    }

    pub fn assistant_turns(&self) -> Vec<&AssistantTurn> {
        self.pick(|turn| if let Turn::Assistant(completion) = turn { Some(completion) } else { None })
    }

    /// The text of every tool result in the history.
    pub fn tool_results(&self) -> Vec<&str> {
        self.pick(|turn| if let Turn::Tool(outcome) = turn { Some(outcome.text.as_str()) } else { None })
    }

    /// Whether the history ends with a tool result.
    pub fn follows_tool(&self) -> bool {
        matches!(self.turns.last(), Some(Turn::Tool(_)))
    }

    pub fn tool_names(&self) -> Vec<&str> {
        self.tools.iter().map(|tool| tool.name.as_str()).collect()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn pick<'a, T>(&'a self, select: impl FnMut(&'a Turn) -> Option<T>) -> Vec<T> {
        self.turns.iter().filter_map(select).collect()
    }
}
