//! What the model does in answer to one request.

use std::time::Duration;

use bytes::Bytes;

use crate::Gate;

/// A streamed completion, built step by step, or an HTTP error.
#[derive(Clone, Debug, Default)]
pub struct Completion {
    pub(crate) steps: Vec<Step>,
    pub(crate) finish: Option<Finish>,
    pub(crate) usage: Option<Usage>,
    pub(crate) error: Option<(u16, String)>,
    pub(crate) headers: Vec<(String, String)>,
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Content(Content),
    /// Text whose frame is cut inside each of its multi-byte characters.
    SplitText(String),
    /// The signature for this reasoning.
    Sign(String),
    Raw(Bytes),
    Wait(Gate),
    Pause(Duration),
    BreakOff,
    Fail(String),
    KeepAlive,
}

/// A delta, which each wire format encodes in its own way.
#[derive(Clone, Debug)]
pub(crate) enum Content {
    Text(String),
    Reasoning(String),
    Signature(String),
    Call { id: Option<String>, name: String },
    Arguments(String),
}

/// Why the model stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    Stop,
    ToolCalls,
    Length,
    ContentFilter,
}

/// The tokens that a completion claims to have used.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub input: u64,
    pub output: u64,
    pub cached: u64,
    pub reasoning: u64,
}

impl Completion {
    /// A completion with nothing in it yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Short for `Completion::new().text(text)`.
    pub fn say(text: impl Into<String>) -> Self {
        Self::new().text(text)
    }

    /// An HTTP error in place of a stream, with the message in the provider's error body.
    pub fn error(status: u16, message: impl Into<String>) -> Self {
        Self { error: Some((status, message.into())), ..Self::default() }
    }

    /// Adds a response header.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// One delta of text.
    pub fn text(self, text: impl Into<String>) -> Self {
        self.then(Step::Content(Content::Text(text.into())))
    }

    /// One delta of text, sent so that each multi-byte character is split across two writes.
    pub fn split_text(self, text: impl Into<String>) -> Self {
        self.then(Step::SplitText(text.into()))
    }

    /// One delta of reasoning.
    pub fn reasoning(self, text: impl Into<String>) -> Self {
        self.then(Step::Content(Content::Reasoning(text.into())))
    }

    /// A whole block of reasoning. It may come back only unchanged, and only to the same model and format.
    pub fn signed_reasoning(self, text: &str) -> Self {
        self.reasoning(text).then(Step::Sign(text.into()))
    }

    /// A tool call whose id is unique within this completion only, as some providers' ids are.
    pub fn call(self, name: impl Into<String>, arguments: impl ToString) -> Self {
        let id = format!("call_{}", self.call_count());
        self.call_with_id(Some(&id), name, arguments)
    }

    /// A tool call with the given id, or with none.
    pub fn call_with_id(self, id: Option<&str>, name: impl Into<String>, arguments: impl ToString) -> Self {
        let call = Content::Call { id: id.map(str::to_owned), name: name.into() };
        self.then(Step::Content(call)).arguments(arguments.to_string())
    }

    /// One more delta of the latest call's arguments.
    pub fn arguments(self, fragment: impl Into<String>) -> Self {
        self.then(Step::Content(Content::Arguments(fragment.into())))
    }

    /// Bytes that go on the wire as they are, in a write of their own.
    pub fn raw(self, bytes: impl Into<Bytes>) -> Self {
        self.then(Step::Raw(bytes.into()))
    }

    /// Sends nothing more until the gate is open.
    pub fn wait(self, gate: &Gate) -> Self {
        self.then(Step::Wait(gate.clone()))
    }

    pub fn pause(self, duration: Duration) -> Self {
        self.then(Step::Pause(duration))
    }

    /// Drops the connection without ending the completion.
    pub fn break_off(self) -> Self {
        self.then(Step::BreakOff)
    }

    /// Ends the stream with an error of the provider's own making.
    pub fn fail(self, message: impl Into<String>) -> Self {
        self.then(Step::Fail(message.into()))
    }

    /// Sends nothing but comments, until the client hangs up.
    pub fn keep_alive(self) -> Self {
        self.then(Step::KeepAlive)
    }

    /// Sets the finish reason. Without one, it follows from whether the completion has calls.
    pub fn finish(self, finish: Finish) -> Self {
        Self { finish: Some(finish), ..self }
    }

    /// Reports usage. Without this, none is reported.
    pub fn usage(self, usage: Usage) -> Self {
        Self { usage: Some(usage), ..self }
    }

    pub(crate) fn finish_reason(&self) -> Finish {
        self.finish.unwrap_or(if self.call_count() == 0 { Finish::Stop } else { Finish::ToolCalls })
    }

    fn call_count(&self) -> usize {
        self.steps.iter().filter(|step| matches!(step, Step::Content(Content::Call { .. }))).count()
    }

    fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }
}
