//! The row changes that go with a decision. They follow from its events and from the states around them.

use std::time::{SystemTime, UNIX_EPOCH};

use prost::Message;
use rewake_api::v1::{Event, InputState, Outcome, event::Kind};
use rewake_session::{Attachment, Continuation, Decision, Seq, SessionKey, State};

use crate::{
    Fence, WakeKind, Writer, inputs, log, requests::RequestRow, sessions::status_name, snapshot,
    usage::UsageRow,
};

/// Everything that one commit writes. The words in it are those of `advance_session` in the schema.
pub(crate) struct Rows {
    pub key: SessionKey,
    pub base: Seq,
    pub seq: Seq,
    pub status: &'static str,
    pub state: Vec<u8>,
    pub commit_id: i64,
    pub events: Vec<u8>,
    pub held: Option<Fence>,
    pub claim: ClaimRow,
    pub wake: Option<&'static str>,
    /// When the wake falls due, in seconds since 1970, unless that is now.
    pub due: Option<f64>,
    pub records: Option<&'static str>,
    pub new_record: Option<Continuation>,
    pub inputs: Vec<InputRow>,
    pub messages: Vec<MessageRow>,
    pub attachments: Vec<Attachment>,
    pub usage: Vec<UsageRow>,
    pub requests: Vec<RequestRow>,
}

#[derive(Default)]
pub(crate) struct ClaimRow {
    pub action: Option<&'static str>,
    pub execution: Option<String>,
    pub owner: Option<String>,
    pub phase: Option<&'static str>,
    pub message: Option<String>,
}

#[derive(Default)]
pub(crate) struct InputRow {
    pub is_new: bool,
    pub id: String,
    pub admitted: Seq,
    pub promoted: Option<Seq>,
    pub state: &'static str,
    pub error: Option<Vec<u8>>,
    pub answer: Option<String>,
}

pub(crate) struct MessageRow {
    pub seq: Seq,
    pub id: String,
    pub role: &'static str,
}

impl Rows {
    pub fn new(key: &SessionKey, before: &State, decision: &Decision, writer: Writer) -> Self {
        let Decision { events, attachments, state: after } = decision;
        let held = match writer {
            Writer::Holder(fence) => Some(fence),
            Writer::Unleased => None,
        };
        let lifted = before.quarantine.is_some() && after.quarantine.is_none();
        let continuation_changed = before.continuation != after.continuation;
        let settled = continuation_changed && before.continuation.is_some();
        let mut rows = Self {
            key: key.clone(),
            base: before.seq,
            seq: after.seq,
            status: status_name(after.status()),
            state: snapshot::encode(after),
            commit_id: rand::random(),
            events: log::encode(events),
            held,
            claim: ClaimRow::new(before, after, held.is_some()),
            wake: (wake(before) != wake(after)).then(|| wake(after).map_or("clear", |(kind, _)| kind.name())),
            due: after
                .parked_until()
                .map(|due| due.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()),
            requests: RequestRow::all(events),
            records: if lifted { Some("replace") } else { settled.then_some("settle") },
            new_record: after.continuation.clone().filter(|_| continuation_changed || lifted),
            inputs: Vec::new(),
            messages: Vec::new(),
            attachments: attachments.clone(),
            usage: events.iter().filter_map(|event| UsageRow::of(event, before)).collect(),
        };
        events.iter().for_each(|event| rows.index(event, before));
        rows
    }

    pub fn bytes(&self) -> usize {
        self.events.len() + self.attachments.iter().map(|attachment| attachment.data.len()).sum::<usize>()
    }

    pub fn takes_claim(&self) -> bool {
        self.claim.action == Some("take")
    }

    fn index(&mut self, event: &Event, before: &State) {
        let seq = Seq(event.seq);
        match &event.kind {
            Some(Kind::InputAdmitted(admitted)) => {
                let state = if admitted.armed { InputState::Armed } else { InputState::Held };
                let row = self.input(&admitted.input_id, state, before);
                (row.is_new, row.admitted) = (true, seq);
            }
            Some(Kind::InputArmed(armed)) => {
                self.set_all(std::slice::from_ref(&armed.input_id), InputState::Armed, before)
            }
            Some(Kind::Resumed(resumed)) => self.set_all(&resumed.input_ids, InputState::Armed, before),
            Some(Kind::InterruptRequested(asked)) => {
                self.set_all(&asked.input_ids, InputState::Disarmed, before)
            }
            Some(Kind::InputCancelled(cancelled)) => {
                self.input(&cancelled.input_id, InputState::Cancelled, before);
            }
            Some(Kind::InputPromoted(promoted)) => {
                self.input(&promoted.input_id, InputState::Promoted, before).promoted = Some(seq);
                self.message(seq, &promoted.input_id, "user");
            }
            Some(Kind::StepStarted(started)) => self.message(seq, &started.message_id, "assistant"),
            Some(Kind::AnswerRejected(rejected)) => self.message(seq, &rejected.message_id, "user"),
            Some(Kind::SystemChanged(changed)) => self.message(seq, &changed.message_id, "system"),
            Some(Kind::CompactionEnded(ended)) if ended.summary.is_some() => {
                self.message(seq, &ended.message_id, "summary")
            }
            Some(Kind::TurnEnded(ended)) => {
                let state = match ended.outcome() {
                    Outcome::Answered => InputState::Answered,
                    Outcome::Interrupted => InputState::Interrupted,
                    _ => InputState::Failed,
                };
                for id in &ended.input_ids {
                    let row = self.input(id, state, before);
                    row.error = ended.error.as_ref().map(Message::encode_to_vec);
                    row.answer = Some(ended.message_id.clone()).filter(|id| !id.is_empty());
                }
            }
            _ => {}
        }
    }

    fn message(&mut self, seq: Seq, id: &str, role: &'static str) {
        self.messages.push(MessageRow { seq, id: id.into(), role });
    }

    fn set_all(&mut self, ids: &[String], state: InputState, before: &State) {
        for id in ids {
            self.input(id, state, before);
        }
    }

    /// One row for each input, however many events of the commit touch it.
    fn input(&mut self, id: &str, state: InputState, before: &State) -> &mut InputRow {
        let index = self.inputs.iter().position(|row| row.id == id).unwrap_or_else(|| {
            let admitted = before.admitted_seq(id).unwrap_or_default();
            self.inputs.push(InputRow { id: id.into(), admitted, ..InputRow::default() });
            self.inputs.len() - 1
        });
        let row = &mut self.inputs[index];
        row.state = inputs::state_name(state);
        row
    }
}

fn wake(state: &State) -> Option<(WakeKind, Option<SystemTime>)> {
    let kind = if state.continuation.is_some() { WakeKind::Recovery } else { WakeKind::Ordinary };
    let later = state.parked_until();
    (state.is_due() || later.is_some()).then_some((kind, later))
}

impl ClaimRow {
    fn new(before: &State, after: &State, fenced: bool) -> Self {
        let action = match (&before.execution, &after.execution) {
            (None, Some(_)) => "take",
            (Some(_), None) => "release",
            // The update is what checks a holder's fence, so it happens even if it changes nothing.
            (Some(was), Some(is)) if fenced || was.phase != is.phase => "update",
            _ => return Self::default(),
        };
        Self {
            action: Some(action),
            execution: after.execution.as_ref().map(|execution| execution.id.to_string()),
            owner: after.last_runner.as_ref().map(ToString::to_string),
            phase: after.phase().map(|phase| phase.name()),
            message: after.step().map(|step| step.message.to_string()),
        }
    }
}
