//! Writes an answer as a UI message stream.

use std::collections::HashMap;

use rewake_api::v1::{Request, RequestKind, ToolResult};
use serde_json::{Value, json};
use tonic::Status;

use super::parts::{self, Outcome};
use crate::{
    http::invalid,
    reading::{Ending, TextPart, Update},
    sse::Frames,
};

/// How text is sent that may yet be withdrawn.
///
/// No request tells the SDK's version, and version 6 has no chunk that erases text and fails on `reset-step`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Live {
    /// Not until it is final.
    Off,
    #[default]
    ResetStep,
    /// The page hides the parts that are marked as withdrawn.
    Mark,
}

impl Live {
    pub fn named(name: Option<String>) -> Result<Self, Status> {
        match name.as_deref() {
            None => Ok(Self::default()),
            Some("off") => Ok(Self::Off),
            Some("reset-step") => Ok(Self::ResetStep),
            Some("mark") => Ok(Self::Mark),
            Some(_) => Err(invalid("live must be off, reset-step or mark")),
        }
    }
}

/// How far a call has come on the page.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shown {
    Open,
    Asked,
    Responded { approved: bool },
    Finished,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// The next part begins a step, and this stream has begun none.
    First,
    /// It begins another.
    Next,
    Open,
    /// All its parts were withdrawn, so the next attempt can have it.
    Emptied,
}

pub struct Chunks {
    frames: Frames,
    live: Live,
    step: Step,
    /// The parts that are not settled, each with the text that is held back.
    texts: Vec<(TextPart, String)>,
    calls: HashMap<String, Shown>,
}

impl Chunks {
    pub fn new(answer_id: String, live: Live, calls: HashMap<String, Shown>) -> Self {
        let mut frames = Frames::default();
        frames.push(json!({"type": "start", "messageId": answer_id}));
        Self { frames, live, step: Step::First, texts: Vec::new(), calls }
    }

    pub fn take(&mut self) -> Frames {
        std::mem::take(&mut self.frames)
    }

    pub fn write(&mut self, update: Update) {
        match update {
            Update::Attempt => self.end_step(),
            Update::Text { part, text } => self.text(part, text),
            Update::Settled => self.settle(),
            Update::Withdrawn => self.withdraw(),
            Update::Call { call, .. } => self.call(&call.id, &call.name, &call.arguments, true),
            Update::Result { call_id, result } => self.result(call_id, &result),
            Update::Waiting { id, wait, is_over } => {
                self.frames.push(json!({"type": "data-waiting", "id": id, "data": wait.to_json(is_over)}));
            }
            Update::KeepAlive => self.frames.keep_alive(),
            Update::End(ending) => self.end(ending),
        }
    }

    fn end_step(&mut self) {
        if self.step == Step::Open {
            self.step = Step::Next;
        }
    }

    fn begin_part(&mut self) {
        if self.step == Step::Next {
            self.frames.push(json!({"type": "finish-step"}));
        }
        if matches!(self.step, Step::First | Step::Next) {
            self.frames.push(json!({"type": "start-step"}));
        }
        self.step = Step::Open;
    }

    fn text(&mut self, part: TextPart, text: String) {
        let open = self.texts.iter().position(|(other, _)| *other == part);
        let position = open.unwrap_or(self.texts.len());
        if open.is_none() {
            self.texts.push((part.clone(), String::new()));
        }
        if self.live == Live::Off {
            self.texts[position].1.push_str(&text);
        } else {
            self.send_text(&part, text, open.is_none());
        }
    }

    fn send_text(&mut self, part: &TextPart, text: String, is_first: bool) {
        if is_first {
            self.begin_part();
            self.frames.push(text_chunk(part, "start"));
        }
        let mut chunk = text_chunk(part, "delta");
        chunk["delta"] = text.into();
        self.frames.push(chunk);
    }

    fn settle(&mut self) {
        for (part, held) in std::mem::take(&mut self.texts) {
            if !held.is_empty() {
                self.send_text(&part, held, true);
            }
            self.frames.push(text_chunk(&part, "end"));
        }
    }

    fn withdraw(&mut self) {
        let texts = std::mem::take(&mut self.texts);
        match self.live {
            Live::Off => {}
            Live::ResetStep => {
                self.frames.push(json!({"type": "reset-step"}));
                self.step = Step::Emptied;
            }
            Live::Mark => {
                for (part, _) in texts {
                    let mut chunk = text_chunk(&part, "end");
                    chunk["providerMetadata"] = json!({"rewake": {"withdrawn": true}});
                    self.frames.push(chunk);
                }
            }
        }
    }

    /// The SDK hands a call to `onToolCall` unless it is `providerExecuted`.
    fn call(&mut self, id: &str, tool: &str, arguments: &str, runs_in_rewake: bool) {
        if self.calls.contains_key(id) {
            return;
        }
        self.begin_part();
        self.calls.insert(id.into(), Shown::Open);
        self.frames.push(json!({
            "type": "tool-input-available",
            "toolCallId": id,
            "toolName": tool,
            "input": parts::value(arguments),
            "providerExecuted": runs_in_rewake,
        }));
    }

    /// A result is `providerExecuted` even if the page gave it, or the SDK would post it again without end.
    fn result(&mut self, id: String, result: &ToolResult) {
        let Some(shown) = self.calls.get_mut(&id).map(|shown| std::mem::replace(shown, Shown::Finished))
        else {
            return;
        };
        match Outcome::of(result) {
            Outcome::Output(output) => self.output(&id, output),
            Outcome::Error(text) => self.frames.push(
                json!({"type": "tool-output-error", "toolCallId": id, "errorText": text, "providerExecuted": true}),
            ),
            Outcome::Denied => {
                // A denied part must have an approval.
                if shown == Shown::Open {
                    self.frames.push(json!({"type": "tool-approval-request", "toolCallId": id, "approvalId": id}));
                }
                self.frames.push(json!({"type": "tool-output-denied", "toolCallId": id}));
            }
        }
        result.files.iter().for_each(|file| self.frames.push(parts::file(file)));
    }

    fn output(&mut self, id: &str, output: Value) {
        self.frames.push(
            json!({"type": "tool-output-available", "toolCallId": id, "output": output, "providerExecuted": true}),
        );
    }

    fn ask(&mut self, requests: &[Request]) {
        // The SDK posts the replies only when every call of the last step has one.
        if self.calls.values().any(|shown| *shown == Shown::Open) {
            self.end_step();
        }
        for request in requests {
            let is_approval = request.kind() == RequestKind::Approval;
            self.call(&request.call_id, &request.tool, &request.arguments, is_approval);
            if is_approval {
                self.frames.push(
                    json!({"type": "tool-approval-request", "toolCallId": request.call_id, "approvalId": request.id}),
                );
            }
        }
    }

    /// The result of a subagent's call is in another log, so its part ends with the verdict.
    fn close_responded(&mut self) {
        for (id, shown) in self.calls.clone() {
            match shown {
                Shown::Responded { approved: true } => self.output(&id, json!({"approved": true})),
                Shown::Responded { approved: false } => {
                    self.frames.push(json!({"type": "tool-output-denied", "toolCallId": id}));
                }
                Shown::Open | Shown::Asked | Shown::Finished => {}
            }
        }
    }

    fn end(&mut self, ending: Ending) {
        let (reason, status) = match &ending {
            Ending::Answered => ("stop", "answered"),
            Ending::Stopped => ("other", "stopped"),
            Ending::Asks(requests) => {
                self.ask(requests);
                ("tool-calls", "waiting")
            }
            Ending::Failed(error) => {
                self.frames
                    .push(json!({"type": "message-metadata", "messageMetadata": parts::failure(error)}));
                self.frames.push(json!({"type": "error", "errorText": error.message}));
                return self.frames.done();
            }
        };
        if !matches!(ending, Ending::Asks(_)) {
            self.close_responded();
        }
        if self.step != Step::First {
            self.frames.push(json!({"type": "finish-step"}));
        }
        if matches!(ending, Ending::Stopped) {
            self.frames.push(json!({"type": "abort"}));
        }
        self.frames
            .push(json!({"type": "finish", "finishReason": reason, "messageMetadata": {"status": status}}));
        self.frames.done();
    }
}

fn text_chunk(part: &TextPart, stage: &str) -> Value {
    let kind = if part.is_reasoning { "reasoning" } else { "text" };
    json!({"type": format!("{kind}-{stage}"), "id": part.id()})
}
