//! Turns a session's events and deltas into the changes to one answer on a screen. It does no I/O.

use std::collections::{BTreeMap, HashSet, VecDeque};

use rewake_api::v1::{
    self, DeltaKind, Error, ErrorReason, Outcome, RequestKind, ToolCall, ToolResult, event::Kind, part,
};

use crate::{ids, requests::Open};

/// The id of the wait for a model's provider. Any other wait has its request's.
const PROVIDER_WAIT: &str = "provider";

pub enum Update {
    /// What follows is a further reply of the model, or a further attempt at one.
    Attempt,
    /// More text, which a `Withdrawn` may take back until it is `Settled`.
    Text {
        part: TextPart,
        text: String,
    },
    Settled,
    Withdrawn,
    /// A call is under way. One that waits for the page comes in `Ending::Asks` instead.
    Call {
        step: String,
        call: ToolCall,
    },
    Result {
        call_id: String,
        result: ToolResult,
    },
    Waiting {
        id: String,
        wait: Wait,
        is_over: bool,
    },
    KeepAlive,
    /// Always the last.
    End(Ending),
}

#[derive(Clone, PartialEq, Eq)]
pub struct TextPart {
    pub step: String,
    pub index: i32,
    pub is_reasoning: bool,
}

#[derive(Clone)]
pub enum Wait {
    Staff { tool: String, in_subagent: bool },
    Provider,
}

pub enum Ending {
    Answered,
    Stopped,
    /// The turn goes on when the page has replied.
    Asks(Vec<v1::Request>),
    Failed(Error),
}

impl TextPart {
    pub fn id(&self) -> String {
        format!("{}-{}", self.step, self.index)
    }
}

impl Wait {
    pub fn to_json(&self, is_over: bool) -> serde_json::Value {
        let mut json = match self {
            Self::Staff { tool, .. } => serde_json::json!({"for": "staff", "tool": tool}),
            Self::Provider => serde_json::json!({"for": "provider"}),
        };
        if is_over {
            json["done"] = true.into();
        }
        json
    }
}

impl Ending {
    pub fn of_outcome(outcome: Outcome, error: Option<Error>) -> Self {
        match outcome {
            Outcome::Answered | Outcome::Idle => Self::Answered,
            Outcome::Interrupted | Outcome::Cancelled => Self::Stopped,
            _ => Self::Failed(error.unwrap_or_else(|| ErrorReason::Internal.because("the turn failed"))),
        }
    }
}

#[derive(Default)]
pub struct Reading {
    /// The input whose answer is read, until the model has it. What comes before answers something else.
    pub awaited_input: Option<String>,
    /// The calls that the page has replied to. It gets their results even while its input is awaited.
    pub replied_calls: HashSet<String>,
    /// How many finished text parts to pass over, because the page has them.
    pub known_texts: usize,
    pub updates: VecDeque<Update>,
    /// The open attempt's text that was passed on, and its final parts, by index.
    drafts: BTreeMap<i32, (TextPart, String)>,
    finished: BTreeMap<i32, (TextPart, String)>,
    /// With their steps. Until a call starts, nobody knows whether it is the page's to run.
    unshown_calls: Vec<(String, ToolCall)>,
    waits: BTreeMap<String, Wait>,
    /// How the last turn ended, unless another has begun.
    turn_end: Option<Ending>,
}

impl Reading {
    pub fn delta(&mut self, delta: v1::Delta) {
        let is_text = matches!(delta.kind(), DeltaKind::Text | DeltaKind::Reasoning);
        if !is_text || delta.text.is_empty() || self.awaited_input.is_some() || self.known_texts > 0 {
            return;
        }
        self.end_waits(|id, _| id == PROVIDER_WAIT);
        let is_reasoning = delta.kind() == DeltaKind::Reasoning;
        let part = TextPart { step: delta.message_id, index: delta.index, is_reasoning };
        self.drafts
            .entry(part.index)
            .or_insert_with(|| (part.clone(), String::new()))
            .1
            .push_str(&delta.text);
        self.updates.push_back(Update::Text { part, text: delta.text });
    }

    pub fn event(&mut self, kind: Kind) {
        match kind {
            Kind::InputPromoted(promoted) => self.promote(&promoted.input_id),
            Kind::RequestClosed(closed) => self.end_waits(|id, _| id == closed.request_id),
            Kind::TaskWaits(waits) => self.end_waits(|id, wait| {
                matches!(wait, Wait::Staff { in_subagent: true, .. })
                    && !waits.request_ids.iter().any(|it| it == id)
            }),
            Kind::ToolCallFinished(v1::ToolCallFinished { call_id, result, .. })
                if self.awaited_input.is_none() || self.replied_calls.contains(&call_id) =>
            {
                self.show_call(&call_id);
                self.updates.push_back(Update::Result { call_id, result: result.unwrap_or_default() });
            }
            _ if self.awaited_input.is_some() => {}
            Kind::StepStarted(_) | Kind::StepRetried(_) => {
                self.turn_end = None;
                self.updates.push_back(Update::Attempt);
            }
            Kind::PartFinished(finished) => self.finish_part(finished),
            Kind::AttemptEnded(_) => self.settle(),
            Kind::ToolCallStarted(started) => self.show_call(&started.call_id),
            Kind::TaskStarted(started) => self.show_call(&started.task.unwrap_or_default().call_id),
            Kind::RequestOpened(opened) if opened.kind() == RequestKind::PoolTool => {
                self.show_call(&opened.call_id)
            }
            Kind::TurnEnded(ended) => self.turn_end = Some(Ending::of_outcome(ended.outcome(), ended.error)),
            _ => {}
        }
    }

    /// Ends the answer if the page has something to reply to. Otherwise it waits.
    pub fn need_replies(&mut self, session: &str, open: Open) {
        if !open.callers.is_empty() {
            return self.end(Ending::Asks(open.callers));
        }
        for request in open.staffs {
            self.show_call(&request.call_id);
            self.wait(
                request.id,
                Wait::Staff { tool: request.tool, in_subagent: request.session_id != session },
            );
        }
    }

    pub fn wait_for_provider(&mut self) {
        self.wait(PROVIDER_WAIT.into(), Wait::Provider);
    }

    pub fn end(&mut self, ending: Ending) {
        self.end_waits(|_, _| true);
        self.updates.push_back(Update::End(ending));
    }

    fn promote(&mut self, input: &str) {
        match &self.awaited_input {
            Some(awaited) if awaited == input => self.awaited_input = None,
            None if ids::is_from_user(input) => {
                let ending = self.turn_end.take().unwrap_or(Ending::Answered);
                self.end(ending);
            }
            _ => {}
        }
    }

    fn finish_part(&mut self, finished: v1::PartFinished) {
        self.end_waits(|id, _| id == PROVIDER_WAIT);
        let (text, is_reasoning) = match finished.part.and_then(|part| part.kind) {
            Some(part::Kind::Text(text)) if !text.is_empty() => (text, false),
            Some(part::Kind::Reasoning(text)) if !text.is_empty() => (text, true),
            Some(part::Kind::ToolCall(call)) => return self.unshown_calls.push((finished.message_id, call)),
            _ => return,
        };
        if self.known_texts > 0 {
            self.known_texts -= 1;
        } else {
            let part = TextPart { step: finished.message_id, index: finished.index, is_reasoning };
            self.finished.insert(part.index, (part, text));
        }
    }

    /// A final part usually continues its draft. It need not: reasoning can stream as text.
    fn settle(&mut self) {
        let (mut drafts, finished) = (std::mem::take(&mut self.drafts), std::mem::take(&mut self.finished));
        let stands = |(part, draft): &(TextPart, String)| {
            finished
                .get(&part.index)
                .is_some_and(|(other, text)| other == part && text.starts_with(draft.as_str()))
        };
        if !drafts.values().all(stands) {
            drafts.clear();
            self.updates.push_back(Update::Withdrawn);
        }
        for (index, (part, mut text)) in finished {
            let text = text.split_off(drafts.get(&index).map_or(0, |(_, draft)| draft.len()));
            if !text.is_empty() {
                self.updates.push_back(Update::Text { part, text });
            }
        }
        self.updates.push_back(Update::Settled);
    }

    fn show_call(&mut self, id: &str) {
        if let Some(position) = self.unshown_calls.iter().position(|(_, call)| call.id == id) {
            let (step, call) = self.unshown_calls.remove(position);
            self.updates.push_back(Update::Call { step, call });
        }
    }

    fn wait(&mut self, id: String, wait: Wait) {
        if self.waits.insert(id.clone(), wait.clone()).is_none() {
            self.updates.push_back(Update::Waiting { id, wait, is_over: false });
        }
    }

    fn end_waits(&mut self, is_over: impl Fn(&str, &Wait) -> bool) {
        let over = self.waits.extract_if(.., |id, wait| is_over(id, wait));
        self.updates.extend(over.map(|(id, wait)| Update::Waiting { id, wait, is_over: true }));
    }
}
