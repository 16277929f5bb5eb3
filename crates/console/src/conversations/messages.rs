//! The messages of a transcript.

use maud::{Markup, html};
use rewake_api::{
    Scope,
    v1::{self, Source, StepState, message::Kind, part},
};

use super::{below, calls, excerpt, files, log::Courses, markdown, usage};
use crate::frame::{Visit, text};

const PROSE_BYTES: usize = 32 * 1024;
const PROMPT_BYTES: usize = 8 * 1024;

/// Renders one message.
#[derive(Clone, Copy)]
pub struct Shown<'a> {
    pub visit: &'a Visit,
    pub message: &'a v1::Message,
    pub courses: &'a Courses,
    /// The name of the reply that is streaming into the open step.
    pub draft: Option<&'a str>,
    /// With nothing cut short or folded away.
    pub is_whole: bool,
}

impl<'a> Shown<'a> {
    pub fn new(visit: &'a Visit, message: &'a v1::Message, courses: &'a Courses) -> Self {
        Self { visit, message, courses, draft: None, is_whole: false }
    }

    pub fn render(self) -> Markup {
        let id = &self.message.id;
        match &self.message.kind {
            Some(Kind::User(user)) if user.source() == Source::User => html! {
                article.message.user data-key=(id) { (self.prompt()) footer { (self.tools()) } }
            },
            Some(Kind::User(user)) => {
                let what = match user.source() {
                    Source::Recovery => "After a crash, the model was told to go on",
                    Source::Validation => "The answer did not match its schema, and the model was told why",
                    Source::Task => "News of a task in the background",
                    Source::User | Source::Unspecified => "A message from Rewake",
                };
                self.aside(what, self.prompt())
            }
            Some(Kind::Assistant(step)) => {
                html! { article.message.assistant data-key=(id) { (self.step(step)) } }
            }
            Some(Kind::Summary(summary)) => self.aside(
                "Summary of the earlier messages",
                self.bounded(&summary.text, PROSE_BYTES, markdown::render),
            ),
            Some(Kind::System(system)) => {
                self.aside("The system prompt changed", self.bounded(&system.text, PROMPT_BYTES, verbatim))
            }
            None => self.aside("A kind of message that this console does not know", html! {}),
        }
    }

    /// The start of a text, with a link to all of it if there is more.
    pub fn bounded(self, text: &str, bytes: usize, render: fn(&str) -> Markup) -> Markup {
        let shown = if self.is_whole { text } else { excerpt::start(text, bytes) };
        html! {
            (render(shown))
            @if shown.len() < text.len() {
                p.more {
                    a href=(below(self.visit, &["messages", &self.message.id], &[])) {
                        "Show all " (excerpt::size(text.len() as u64))
                    }
                }
            }
        }
    }

    pub fn prompt(self) -> Markup {
        html! {
            @if let Some(prompt) = self.message.prompt() {
                div.said {
                    @if !prompt.text.is_empty() { (self.bounded(&prompt.text, PROMPT_BYTES, verbatim)) }
                    (files::list(self.visit, &prompt.files))
                    @if !prompt.skills.is_empty() { p.muted { "Skills: " (text::exact(&prompt.skills.join(", "))) } }
                    @if !prompt.output_schema.is_empty() {
                        (self.folded("Schema of the answer", self.bounded(&prompt.output_schema, PROMPT_BYTES, code)))
                    }
                }
            }
        }
    }

    fn step(self, step: &v1::AssistantMessage) -> Markup {
        html! {
            @for part in &step.parts {
                @match &part.kind {
                    Some(part::Kind::Text(text)) => { (self.bounded(text, PROSE_BYTES, markdown::render)) }
                    Some(part::Kind::Reasoning(text)) if text.is_empty() => {
                        p.muted { "The provider hides the reasoning." }
                    }
                    Some(part::Kind::Reasoning(text)) => {
                        (self.folded("Reasoning", self.bounded(text, PROSE_BYTES, markdown::render)))
                    }
                    Some(part::Kind::ToolCall(call)) => { (calls::render(self, call)) }
                    None => {}
                }
            }
            @if let Some(draft) = self.draft.filter(|_| self.message.is_open()) { div.drafts data-draft=(draft) {} }
            @match (step.state(), &step.error) {
                (StepState::Failed, Some(error)) => {
                    p.ending.failed { "This step failed: " (text::exact(&error.message)) }
                }
                (StepState::Interrupted, Some(error)) => { p.ending { "Cut short: " (text::exact(&error.message)) } }
                (StepState::Interrupted, None) => { p.ending { "Cut short" } }
                _ => {}
            }
            footer {
                span {
                    (text::exact(&step.agent))
                    @if let Some(model) = &step.model { " · " (text::exact(&model.to_string())) }
                }
                @if let Some(tokens) = step.usage.as_ref().and_then(usage::tokens) { span { (tokens) } }
                (self.tools())
            }
        }
    }

    fn tools(self) -> Markup {
        let Self { visit, message, .. } = self;
        html! {
            (text::time(message.create_time))
            @if message.as_assistant().is_some() {
                a href=(below(visit, &["steps", &message.id], &[])) title="What the model was given for this step" {
                    "Context"
                }
            }
            @if visit.may(Scope::Prompt) && message.seq > 0 && !message.is_open() {
                form method="post" action=(below(visit, &["messages", &message.id, "fork"], &[])) {
                    button title="Start a new conversation with all up to here" { "Fork" }
                }
            }
        }
    }

    fn folded(self, name: &str, content: Markup) -> Markup {
        html! { details.folded open[self.is_whole] { summary { (name) } div { (content) } } }
    }

    /// What neither the user nor the model said to the other.
    fn aside(self, what: &str, content: Markup) -> Markup {
        html! {
            article.message.note data-key=(self.message.id) {
                (self.folded(what, html! { (content) footer { (self.tools()) } }))
            }
        }
    }
}

pub fn verbatim(text: &str) -> Markup {
    html! { div.verbatim dir="auto" { (text) } }
}

pub fn code(text: &str) -> Markup {
    // An element in between keeps a leading line end, which HTML drops.
    html! { pre { code { (text) } } }
}

/// An input that the model has yet to see, as the message that it will be.
pub fn of_input(input: v1::Input) -> v1::Message {
    let user = v1::UserMessage { prompt: input.prompt, source: input.source, skills: Vec::new() };
    v1::Message { id: input.id, seq: 0, create_time: input.create_time, kind: Some(Kind::User(user)) }
}
