//! How the chat puts a request, and what a line means as its reply.

use anyhow::{Result, bail};
use rewake_api::v1::{Approve, Decline, Question, Request, RequestKind, reply};

use super::line::first_word;

pub fn prompt(request: &Request) -> &'static str {
    match (request.kind(), request.allows_always) {
        (RequestKind::Approval, true) | (RequestKind::ClientTool, _) => {
            "Approve? (yes, always, no, no FEEDBACK) "
        }
        (RequestKind::Approval, false) => "Approve? (yes, no, no FEEDBACK) ",
        _ => "Answer (or /decline): ",
    }
}

pub fn decline(feedback: &str) -> reply::Kind {
    reply::Kind::Decline(Decline { feedback: feedback.into() })
}

pub fn parse(request: &Request, text: &str) -> Result<reply::Kind> {
    let text = text.trim();
    if let Some(question) = &request.question {
        return Ok(reply::Kind::Answer(chosen(question, text).into()));
    }
    let (word, rest) = first_word(text);
    Ok(match (word.trim_end_matches([',', '.', ':']).to_lowercase().as_str(), rest) {
        ("y" | "yes", "") => reply::Kind::Approve(Approve { always: false }),
        ("always", "") => reply::Kind::Approve(Approve { always: true }),
        ("n" | "no", feedback) => decline(feedback),
        _ => bail!("expected yes or no: the call waits, and the line was not sent"),
    })
}

/// A choice's text comes before its number, since choices may be numbers themselves.
fn chosen<'a>(question: &'a Question, text: &'a str) -> &'a str {
    let by_text = question.choices.iter().find(|choice| *choice == text);
    let by_number = || question.choices.get(text.parse::<usize>().ok()?.checked_sub(1)?);
    by_text.or_else(by_number).map_or(text, String::as_str)
}
