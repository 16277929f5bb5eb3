//! The fold of a log's content into messages.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use prost::Message as _;
use rewake_api::v1::{
    self, AssistantMessage, Event, Message, StepState, UserMessage, event::Kind, message, part,
};

use crate::{CallId, IllegalEvent, PendingInput, Seq};

/// The messages in a stretch of a session's log.
#[derive(Clone, Debug, Default)]
pub struct Transcript {
    seq: Seq,
    pub(crate) messages: Vec<Arc<Message>>,
    /// What the session was created with, once that event was folded in or recalled.
    created: Option<Arc<v1::SessionCreated>>,
    /// The epoch's system prompt.
    system: Arc<str>,
    /// The system prompt that the model was last told of, in the epoch or in a message.
    told: Arc<str>,
    /// The newest instructions that were folded in or recalled, and their event.
    instructions: (Seq, String),
    /// Set while `messages` has ones that a summary has replaced.
    pub(crate) has_new_summary: bool,
    /// Where the step began that was open during the newest summary.
    pub(crate) overflowed_step: Option<i64>,
    /// Prompts that are admitted and not promoted, by the position of their event.
    prompts: HashMap<Seq, v1::InputAdmitted>,
    /// Promotions from before this transcript began, which a summary keeps and whose prompts are still missing.
    recalled_promotions: HashMap<Seq, Event>,
    /// The messages that they became.
    pub(crate) recalled_requests: BTreeMap<Seq, Arc<Message>>,
    pub(crate) bytes: usize,
}

impl Transcript {
    /// A transcript of what comes after `seq`.
    pub fn after(seq: Seq) -> Self {
        Self { seq, ..Self::default() }
    }

    /// Passes over the events through `seq`.
    pub fn skip_to(&mut self, seq: Seq) {
        self.seq = seq;
    }

    /// The last event that was folded in.
    pub fn seq(&self) -> Seq {
        self.seq
    }

    pub fn messages(&self) -> &[Arc<Message>] {
        &self.messages
    }

    pub fn created(&self) -> Option<&Arc<v1::SessionCreated>> {
        self.created.as_ref()
    }

    pub fn system(&self) -> &Arc<str> {
        &self.system
    }

    pub fn told(&self) -> &Arc<str> {
        &self.told
    }

    /// The instructions in event `seq`, if this transcript has seen no newer ones.
    pub fn instructions(&self, seq: Seq) -> Option<&str> {
        (self.instructions.0 == seq).then_some(&self.instructions.1)
    }

    /// The content of an input, if this transcript has seen its admission.
    pub(crate) fn admission(&self, input: &PendingInput) -> Option<&v1::InputAdmitted> {
        self.prompts.get(&input.admitted)
    }

    /// About how much memory the content takes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A call of the newest assistant message.
    pub fn call(&self, id: &CallId) -> Option<&v1::ToolCall> {
        let assistant = self.messages.iter().rev().find_map(|message| message.as_assistant())?;
        assistant.parts.iter().find_map(|part| match &part.kind {
            Some(part::Kind::ToolCall(call)) if *id == call.id => Some(call),
            _ => None,
        })
    }

    /// An event from before this transcript began that must be [recalled](Self::recall) before `events`.
    pub fn missing(&self, events: &[Event]) -> Option<Seq> {
        let has_request = |seq: &Seq| {
            self.recalled_requests.contains_key(seq)
                || self.messages.iter().any(|message| message.seq == seq.0)
        };
        let lacks = |event: &Event| {
            if let Some(Kind::InputPromoted(promoted)) = &event.kind {
                return Some(Seq(promoted.admitted_seq))
                    .filter(|seq| *seq <= self.seq && !self.prompts.contains_key(seq));
            }
            let Some(Kind::CompactionEnded(ended)) = &event.kind else { return None };
            let mut requests = ended.summary.as_ref()?.kept_prompt_seqs.iter().copied().map(Seq);
            requests.find(|seq| *seq <= self.seq && !has_request(seq))
        };
        self.recalled_promotions.keys().next().copied().or_else(|| events.iter().find_map(lacks))
    }

    /// Takes note of an earlier event's content, without moving on.
    pub fn recall(&mut self, event: &Event) {
        if let Some(Kind::InputPromoted(promoted)) = &event.kind {
            self.recalled_promotions.insert(Seq(promoted.admitted_seq), event.clone());
        } else if let Some(Kind::InputAdmitted(admitted)) = &event.kind
            && let Some(promotion) = self.recalled_promotions.remove(&Seq(event.seq))
        {
            let request = message(&promotion, &admitted.input_id, user_message(admitted.clone()));
            self.recalled_requests.insert(Seq(promotion.seq), request);
        } else if let Some(
            kind @ (Kind::InputAdmitted(_) | Kind::SessionCreated(_) | Kind::InstructionsSet(_)),
        ) = &event.kind
        {
            self.take_in(event, kind);
        }
    }

    /// Folds in the next event.
    pub fn apply(&mut self, event: &Event) -> Result<(), IllegalEvent> {
        let seq = Seq(event.seq);
        let illegal = |why| Err(IllegalEvent { seq, why });
        let Some(kind) = &event.kind else { return illegal("this release does not know its kind") };
        if seq != self.seq.next() {
            return illegal("it is out of sequence");
        }
        if matches!(kind, Kind::InputPromoted(promoted) if !self.prompts.contains_key(&Seq(promoted.admitted_seq)))
        {
            return illegal("its prompt is missing");
        }
        self.take_in(event, kind);
        self.seq = seq;
        self.bytes += event.encoded_len();
        Ok(())
    }

    /// Gives `None` for an event that amends a message from before this transcript began.
    fn take_in(&mut self, event: &Event, kind: &Kind) -> Option<()> {
        match kind {
            Kind::SessionCreated(created) => self.created = Some(Arc::new(created.clone())),
            Kind::InstructionsSet(set) => self.instructions = (Seq(event.seq), set.instructions.clone()),
            Kind::Forked(_) => close_at_fork(self.open_message()?),

            Kind::InputAdmitted(admitted) => drop(self.prompts.insert(Seq(event.seq), admitted.clone())),
            Kind::InputCancelled(cancelled) => {
                self.prompts.retain(|_, admitted| admitted.input_id != cancelled.input_id);
            }
            Kind::InputPromoted(promoted) => {
                let admitted = self.prompts.remove(&Seq(promoted.admitted_seq))?;
                self.push(event, &promoted.input_id, user_message(admitted));
            }

            Kind::StepStarted(started) => self.push(event, &started.message_id, open_step(started)),
            Kind::PartFinished(finished) => self.open_message()?.parts.extend(finished.part.clone()),
            Kind::AttemptEnded(ended) => {
                let assistant = self.open_message()?;
                (assistant.finish_reason, assistant.usage) = (ended.finish_reason, ended.usage);
            }
            Kind::StepRetried(retried) => {
                let assistant = self.open_message()?;
                retried.omissions().for_each(|omission| assistant.omit(omission));
                assistant.model = retried.model.clone().or(assistant.model.take());
            }
            Kind::ToolCallFinished(finished) => {
                let call = calls_mut(self.open_message()?).find(|call| call.id == finished.call_id);
                call?.result.clone_from(&finished.result);
            }
            Kind::StepEnded(ended) => {
                let assistant = self.open_message()?;
                assistant.state = ended.state;
                assistant.error.clone_from(&ended.error);
                assistant.structured_output.clone_from(&ended.structured_output);
            }
            Kind::AnswerRejected(rejected) => {
                let prompt = Some(v1::Prompt { text: rejected.text.clone(), ..Default::default() });
                let user = UserMessage { prompt, source: v1::Source::Validation.into(), skills: Vec::new() };
                self.push(event, &rejected.message_id, message::Kind::User(user));
            }

            Kind::EpochStarted(started) => self.start_epoch(&started.system),
            Kind::SystemChanged(changed) => {
                self.told = changed.system.as_str().into();
                let system = v1::SystemMessage { text: changed.system.clone() };
                self.push(event, &changed.message_id, message::Kind::System(system));
            }
            Kind::CompactionEnded(ended) => {
                let summary = ended.summary.clone()?;
                self.start_epoch(&ended.system);
                self.has_new_summary = true;
                self.overflowed_step =
                    self.messages.last().filter(|last| last.is_open()).map(|last| last.seq);
                self.push(event, &ended.message_id, message::Kind::Summary(summary));
            }

            Kind::AgentSwitched(_)
            | Kind::ModelSwitched(_)
            | Kind::Resumed(_)
            | Kind::InterruptRequested(_)
            | Kind::CompactionRequested(_)
            | Kind::ClientToolsSet(_)
            | Kind::SessionUpdated(_)
            // It ends a gap, which whoever folds a context skips.
            | Kind::Rewound(_)
            | Kind::InputArmed(_)
            | Kind::TurnEnded(_)
            | Kind::StepPostponed(_)
            | Kind::ToolCallStarted(_)
            | Kind::RequestOpened(_)
            | Kind::RequestClosed(_)
            | Kind::CallClaimed(_)
            | Kind::ClaimLapsed(_)
            | Kind::TaskStarted(_)
            | Kind::TaskWaits(_)
            | Kind::TaskEnded(_)
            | Kind::CompactionStarted(_)
            | Kind::ExecutionStarted(_)
            | Kind::ExecutionEnded(_)
            | Kind::Recovered(_)
            | Kind::Quarantined(_)
            | Kind::QuarantineLifted(_) => {}
        }
        Some(())
    }

    fn start_epoch(&mut self, system: &str) {
        self.system = system.into();
        self.told = self.system.clone();
    }

    fn push(&mut self, event: &Event, id: &str, kind: message::Kind) {
        self.messages.push(message(event, id, kind));
    }

    /// Only the newest assistant message can be open, so only it is ever amended.
    fn open_message(&mut self) -> Option<&mut AssistantMessage> {
        let newest = self.messages.iter_mut().rfind(|message| message.as_assistant().is_some());
        match &mut Arc::make_mut(newest.filter(|message| message.is_open())?).kind {
            Some(message::Kind::Assistant(assistant)) => Some(assistant),
            _ => None,
        }
    }
}

fn message(event: &Event, id: &str, kind: message::Kind) -> Arc<Message> {
    Arc::new(Message { id: id.into(), seq: event.seq, create_time: event.create_time, kind: Some(kind) })
}

fn open_step(started: &v1::StepStarted) -> message::Kind {
    message::Kind::Assistant(AssistantMessage {
        agent: started.agent.clone(),
        agent_revision: started.agent_revision.clone(),
        model: started.model.clone(),
        state: StepState::Open.into(),
        ..Default::default()
    })
}

fn user_message(admitted: v1::InputAdmitted) -> message::Kind {
    message::Kind::User(UserMessage {
        prompt: admitted.prompt,
        source: admitted.source,
        skills: admitted.skills,
    })
}

/// The step goes on in the parent alone, so the fork never learns what its open calls did.
fn close_at_fork(step: &mut AssistantMessage) {
    step.set_state(StepState::Interrupted);
    for call in calls_mut(step) {
        call.result.get_or_insert_with(|| crate::close::interrupted_call(true));
    }
}

fn calls_mut(step: &mut AssistantMessage) -> impl Iterator<Item = &mut v1::ToolCall> {
    step.parts.iter_mut().filter_map(|part| match &mut part.kind {
        Some(part::Kind::ToolCall(call)) => Some(call),
        _ => None,
    })
}
