//! The fold of a log's content into messages.

use std::{collections::HashMap, sync::Arc};

use prost::Message as _;
use rewake_api::v1::{
    self, AssistantMessage, Event, Message, StepState, UserMessage, event::Kind, message, part,
};

use crate::{CallId, IllegalEvent, Seq};

/// The messages in a stretch of a session's log.
#[derive(Clone, Debug, Default)]
pub struct Transcript {
    seq: Seq,
    messages: Vec<Arc<Message>>,
    /// Prompts that are admitted and not promoted, by the position of their event.
    prompts: HashMap<Seq, UserMessage>,
    bytes: usize,
}

impl Transcript {
    /// A transcript of what comes after `seq`.
    pub fn after(seq: Seq) -> Self {
        Self { seq, ..Self::default() }
    }

    /// The last event that was folded in.
    pub fn seq(&self) -> Seq {
        self.seq
    }

    pub fn messages(&self) -> &[Arc<Message>] {
        &self.messages
    }

    /// About how much memory the content takes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A call of the newest message.
    pub fn call(&self, id: &CallId) -> Option<&v1::ToolCall> {
        let Some(message::Kind::Assistant(assistant)) = &self.messages.last()?.kind else { return None };
        assistant.parts.iter().find_map(|part| match &part.kind {
            Some(part::Kind::ToolCall(call)) if *id == call.id => Some(call),
            _ => None,
        })
    }

    /// Events from before this transcript began that must be [recalled](Self::recall) before `events`.
    pub fn missing(&self, events: &[Event]) -> Vec<Seq> {
        let admissions = events.iter().filter_map(|event| match &event.kind {
            Some(Kind::InputPromoted(promoted)) => Some(Seq(promoted.admitted_seq)),
            _ => None,
        });
        admissions.filter(|seq| *seq <= self.seq && !self.prompts.contains_key(seq)).collect()
    }

    /// Takes note of an earlier event's content, without moving on.
    pub fn recall(&mut self, event: &Event) {
        if let Some(Kind::InputAdmitted(admitted)) = &event.kind {
            let user = UserMessage { prompt: admitted.prompt.clone(), source: admitted.source };
            self.prompts.insert(Seq(event.seq), user);
        }
    }

    /// Folds in the next event.
    pub fn apply(&mut self, event: &Event) -> Result<(), IllegalEvent> {
        let seq = Seq(event.seq);
        if seq != self.seq.next() {
            return Err(IllegalEvent { seq, why: "it is out of sequence" });
        }
        match &event.kind {
            Some(Kind::InputPromoted(promoted)) => {
                let user = self.prompts.remove(&Seq(promoted.admitted_seq));
                let user = user.ok_or(IllegalEvent { seq, why: "its prompt is missing" })?;
                self.push(event, &promoted.input_id, message::Kind::User(user));
            }
            Some(Kind::StepStarted(started)) => {
                let assistant = AssistantMessage {
                    agent: started.agent.clone(),
                    model: started.model.clone(),
                    state: StepState::Open.into(),
                    ..Default::default()
                };
                self.push(event, &started.message_id, message::Kind::Assistant(assistant));
            }
            Some(kind) => {
                self.recall(event);
                self.amend(kind);
            }
            None => {}
        }
        self.seq = seq;
        self.bytes += event.encoded_len();
        Ok(())
    }

    fn push(&mut self, event: &Event, id: &str, kind: message::Kind) {
        let message =
            Message { id: id.into(), seq: event.seq, create_time: event.create_time, kind: Some(kind) };
        self.messages.push(Arc::new(message));
    }

    /// Only the newest message can be open, so only it is ever amended.
    fn amend(&mut self, kind: &Kind) -> Option<()> {
        match kind {
            Kind::PartFinished(finished) => self.open_message()?.parts.extend(finished.part.clone()),
            Kind::AttemptEnded(ended) => {
                let assistant = self.open_message()?;
                assistant.finish_reason = ended.finish_reason;
                assistant.usage = ended.usage;
            }
            Kind::ToolCallFinished(finished) => {
                let call = self.open_message()?.parts.iter_mut().find_map(|part| match &mut part.kind {
                    Some(part::Kind::ToolCall(call)) if call.id == finished.call_id => Some(call),
                    _ => None,
                });
                call?.result.clone_from(&finished.result);
            }
            Kind::StepEnded(ended) => {
                let assistant = self.open_message()?;
                assistant.state = ended.state;
                assistant.error.clone_from(&ended.error);
            }
            _ => {}
        }
        Some(())
    }

    fn open_message(&mut self) -> Option<&mut AssistantMessage> {
        match &mut Arc::make_mut(self.messages.last_mut()?).kind {
            Some(message::Kind::Assistant(assistant)) => Some(assistant),
            _ => None,
        }
    }
}
