//! The arguments of the built-in `question` tool.

use serde::Deserialize;

use crate::v1::Question;

pub const QUESTION_TOOL: &str = "question";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    question: String,
    choices: Vec<String>,
    free_text: bool,
}

impl Question {
    /// Reads arguments that have passed the tool's schema.
    pub fn from_arguments(arguments: &str) -> Self {
        let Arguments { question, choices, free_text } = serde_json::from_str(arguments).unwrap_or_default();
        Self { text: question, free_text: free_text || choices.is_empty(), choices }
    }
}
