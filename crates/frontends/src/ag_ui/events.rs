//! Writes an answer as the events of a run.

use std::collections::HashSet;

use rewake_api::v1::{Request, RequestKind};
use serde_json::{Value, json};

use super::messages;
use crate::{
    history::History,
    reading::{Ending, TextPart, Update},
    sse::Frames,
};

const PROTOCOL_VERSION: &str = "1.0";
const WAITING: &str = "waiting";

pub struct Events {
    frames: Frames,
    thread_id: String,
    run_id: String,
    /// The step whose text is open. All its text parts are one message.
    text: Option<String>,
    /// The reasoning messages that are open.
    reasonings: Vec<String>,
    /// The newest that the client has.
    last_reasoning: Option<String>,
    /// Those that this run has started.
    calls: HashSet<String>,
}

impl Events {
    pub fn new(thread_id: String, run_id: String, last_reasoning: Option<String>) -> Self {
        let mut frames = Frames::default();
        frames.push(
            json!({"type": "RUN_STARTED", "threadId": thread_id, "runId": run_id, "protocolVersion": PROTOCOL_VERSION}),
        );
        Self {
            frames,
            thread_id,
            run_id,
            text: None,
            reasonings: Vec::new(),
            last_reasoning,
            calls: HashSet::new(),
        }
    }

    pub fn take(&mut self) -> Frames {
        std::mem::take(&mut self.frames)
    }

    pub fn snapshot(&mut self, history: &History) {
        self.end_texts();
        let mut messages = messages::of(history);
        // The client keeps its own reasoning, withdrawn or not, unless a snapshot has some.
        if let Some(id) = &self.last_reasoning
            && !messages.iter().any(|message| message["role"] == "reasoning")
        {
            messages.push(json!({"id": id, "role": "reasoning", "content": ""}));
        }
        let metadata = json!({"@ag-ui/client": {"authoritativeActivityTypes": [WAITING]}});
        self.frames.push(json!({"type": "MESSAGES_SNAPSHOT", "messages": messages, "metadata": metadata}));
    }

    pub fn write(&mut self, update: Update) {
        match update {
            Update::Attempt => {}
            Update::Text { part, text } if part.is_reasoning => self.reasoning(&part, text),
            Update::Text { part, text } => self.text(part.step, text),
            Update::Settled | Update::Withdrawn => self.end_texts(),
            Update::Call { step, call } => self.call(&step, &call.id, &call.name, &call.arguments),
            Update::Result { call_id, result } => self.frames.push(json!({
                "type": "TOOL_CALL_RESULT",
                "messageId": messages::result_id(&call_id),
                "toolCallId": call_id,
                "role": "tool",
                "content": messages::result_content(&result),
            })),
            Update::Waiting { id, wait, is_over } => self.frames.push(json!({
                "type": "ACTIVITY_SNAPSHOT",
                "messageId": format!("{WAITING}-{id}"),
                "activityType": WAITING,
                "content": wait.to_json(is_over),
            })),
            Update::KeepAlive => self.frames.keep_alive(),
            Update::End(ending) => self.end(ending),
        }
    }

    fn text(&mut self, id: String, text: String) {
        if self.text.replace(id.clone()).is_none() {
            self.frames.push(json!({"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"}));
        }
        self.frames.push(json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": text}));
    }

    fn reasoning(&mut self, part: &TextPart, text: String) {
        let id = part.id();
        if !self.reasonings.contains(&id) {
            self.frames.push(json!({"type": "REASONING_START", "messageId": id}));
            self.frames
                .push(json!({"type": "REASONING_MESSAGE_START", "messageId": id, "role": "reasoning"}));
            self.reasonings.push(id.clone());
            self.last_reasoning = Some(id.clone());
        }
        self.frames.push(json!({"type": "REASONING_MESSAGE_CONTENT", "messageId": id, "delta": text}));
    }

    fn end_texts(&mut self) {
        for id in self.reasonings.drain(..) {
            self.frames.push(json!({"type": "REASONING_MESSAGE_END", "messageId": id}));
            self.frames.push(json!({"type": "REASONING_END", "messageId": id}));
        }
        if let Some(id) = self.text.take() {
            self.frames.push(json!({"type": "TEXT_MESSAGE_END", "messageId": id}));
        }
    }

    /// Harmless for a call that the client has from a snapshot.
    fn call(&mut self, step: &str, id: &str, tool: &str, arguments: &str) {
        if self.calls.insert(id.into()) {
            self.frames.push(
                json!({"type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": tool, "parentMessageId": step}),
            );
            self.frames.push(json!({"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": arguments}));
            self.frames.push(json!({"type": "TOOL_CALL_END", "toolCallId": id}));
        }
    }

    fn end(&mut self, ending: Ending) {
        self.end_texts();
        let outcome = match ending {
            Ending::Answered => json!({"type": "success"}),
            Ending::Stopped => json!({"type": "cancelled"}),
            Ending::Asks(requests) => self.ask(&requests),
            Ending::Failed(error) => {
                let code = error.reason().name();
                return self
                    .frames
                    .push(json!({"type": "RUN_ERROR", "message": error.message, "code": code}));
            }
        };
        self.frames.push(
            json!({"type": "RUN_FINISHED", "threadId": self.thread_id, "runId": self.run_id, "outcome": outcome}),
        );
    }

    fn ask(&mut self, requests: &[Request]) -> Value {
        for request in requests {
            self.call(&request.message_id, &request.call_id, &request.tool, &request.arguments);
        }
        let is_for_person = |request: &&Request| request.kind() != RequestKind::ClientTool;
        let interrupts: Vec<_> = requests.iter().filter(is_for_person).map(interrupt).collect();
        if interrupts.is_empty() {
            let calls: Vec<_> = requests.iter().map(|request| &request.call_id).collect();
            return json!({"type": "success", "pendingToolCallIds": calls});
        }
        json!({"type": "interrupt", "interrupts": interrupts})
    }
}

fn interrupt(request: &Request) -> Value {
    let (reason, message, required, properties) = match &request.question {
        Some(question) if question.free_text => {
            let answer = json!({"type": "string", "examples": question.choices});
            ("input_required", question.text.clone(), "answer", json!({"answer": answer}))
        }
        Some(question) => {
            let answer = json!({"type": "string", "enum": question.choices});
            ("input_required", question.text.clone(), "answer", json!({"answer": answer}))
        }
        None => {
            let properties = json!({"approved": {"type": "boolean"}, "reason": {"type": "string"}});
            ("tool_call", format!("Allow the call to {}?", request.tool), "approved", properties)
        }
    };
    let mut interrupt = json!({
        "id": request.id,
        "reason": reason,
        "message": message,
        "toolCallId": request.call_id,
        "responseSchema": {"type": "object", "properties": properties, "required": [required]},
    });
    if let Some(time) = request.expire_time {
        interrupt["expiresAt"] = time.to_string().into();
    }
    interrupt
}
