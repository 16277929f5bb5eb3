//! The row changes that go with a decision. They follow from its events and from the states around them.

use std::time::{SystemTime, UNIX_EPOCH};

use prost::Message;
use rewake_api::v1::{Event, InputState, Outcome, event::Kind};
use rewake_session::{Attachment, Decision, SessionKey, State};
use serde_json::json;

use super::types::*;
use crate::{WakeKind, Writer, encoding, inputs, sessions::status_name, state_cache};

/// A commit with no lease is followed by a direct call to a runner, which gets this long before recovery repeats it.
const HEAD_START_SECONDS: f64 = 1.0;

/// Everything that one commit writes.
pub(crate) struct Rows {
    pub key: SessionKey,
    pub commit: CommitRow,
    /// Set in a session's first commit.
    pub session: Option<SessionRow>,
    pub claim: Option<(ClaimChange, ClaimRow)>,
    /// One with no kind clears the session's wake.
    pub wake: Option<WakeRow>,
    pub recovery: Option<RecoveryRow>,
    pub inputs: Vec<InputRow>,
    pub messages: Vec<MessageRow>,
    pub attachments: Vec<AttachmentRow>,
    pub usage: Vec<UsageRow>,
    pub requests: Vec<RequestRow>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ClaimChange {
    Take,
    Update,
    Release,
}

impl Rows {
    pub fn new(key: &SessionKey, before: &State, decision: &Decision, writer: Writer) -> Self {
        let Decision { events, attachments, state: after } = decision;
        let commit = CommitRow {
            commit_id: rand::random(),
            tenant: key.tenant.to_string(),
            session_id: key.id.to_string(),
            base_seq: before.seq.0,
            seq: after.seq.0,
            status: status_name(after.status()),
            state: state_cache::encode(after),
            events: encoding::encode(events),
            held: match writer {
                Writer::Holder(fence) => Some(fence.0),
                Writer::Unleased | Writer::Claimant => None,
            },
        };
        let attachment = |Attachment { id, data }: &Attachment| AttachmentRow {
            id: id.clone(),
            seq: before.seq.next().0,
            data: data.to_vec(),
            ..(&commit).into()
        };
        let mut rows = Self {
            key: key.clone(),
            claim: claim(&commit, before, after),
            wake: wake(&commit, before, after),
            recovery: recovery(&commit, before, after),
            requests: RequestRow::all(&commit, events),
            attachments: attachments.iter().map(attachment).collect(),
            usage: events.iter().filter_map(|event| UsageRow::of(&commit, event, before)).collect(),
            session: None,
            inputs: Vec::new(),
            messages: Vec::new(),
            commit,
        };
        events.iter().for_each(|event| rows.index(event, before));
        rows
    }

    pub fn new_claim(&self) -> Option<&ClaimRow> {
        self.claim.as_ref().filter(|(change, _)| *change == ClaimChange::Take).map(|(_, claim)| claim)
    }

    fn index(&mut self, event: &Event, before: &State) {
        let seq = event.seq;
        match &event.kind {
            Some(Kind::SessionCreated(created)) => {
                self.session = Some(SessionRow {
                    subject: created.subject.clone(),
                    labels: json!(created.labels).to_string(),
                    context: json!(created.context).to_string(),
                    ..(&self.commit).into()
                });
            }
            Some(Kind::InputAdmitted(admitted)) => {
                let state = if admitted.armed { InputState::Armed } else { InputState::Held };
                self.input(&admitted.input_id, state, before).admitted_seq = seq;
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
                self.input(&promoted.input_id, InputState::Promoted, before).promoted_seq = Some(seq);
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
                    row.answer_id = Some(ended.message_id.clone()).filter(|id| !id.is_empty());
                }
            }
            _ => {}
        }
    }

    fn message(&mut self, seq: i64, id: &str, role: &'static str) {
        self.messages.push(MessageRow { seq, id: id.into(), role, ..(&self.commit).into() });
    }

    fn set_all(&mut self, ids: &[String], state: InputState, before: &State) {
        for id in ids {
            self.input(id, state, before);
        }
    }

    /// One row for each input, however many events of the commit touch it.
    fn input(&mut self, id: &str, state: InputState, before: &State) -> &mut InputRow {
        let index = self.inputs.iter().position(|row| row.id == id).unwrap_or_else(|| {
            let admitted_seq = before.admitted_seq(id).unwrap_or_default().0;
            self.inputs.push(InputRow { id: id.into(), admitted_seq, ..(&self.commit).into() });
            self.inputs.len() - 1
        });
        let row = &mut self.inputs[index];
        row.state = inputs::state_name(state);
        row
    }
}

fn claim(commit: &CommitRow, before: &State, after: &State) -> Option<(ClaimChange, ClaimRow)> {
    let message = |state: &State| state.step().map(|step| step.message.clone());
    let (change, execution) = match (&before.execution, &after.execution) {
        (None, Some(is)) => (ClaimChange::Take, is),
        (Some(was), None) => (ClaimChange::Release, was),
        (Some(was), Some(is)) if was.phase != is.phase || message(before) != message(after) => {
            (ClaimChange::Update, is)
        }
        _ => return None,
    };
    let row = ClaimRow {
        id: execution.id.to_string(),
        owner: after.last_runner.as_ref().map(ToString::to_string),
        phase: execution.phase.name(),
        message_id: message(after).map(|id| id.to_string()),
        last_seq: (change == ClaimChange::Take || commit.held.is_some()).then_some(commit.seq),
        ..commit.into()
    };
    Some((change, row))
}

fn wake(commit: &CommitRow, before: &State, after: &State) -> Option<WakeRow> {
    let owed = |state: &State| {
        let kind = if state.continuation.is_some() { WakeKind::Recovery } else { WakeKind::Ordinary };
        let later = state.parked_until();
        (state.is_due() || later.is_some()).then_some((kind, later))
    };
    let seconds = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    (owed(before) != owed(after)).then(|| WakeRow {
        kind: owed(after).map(|(kind, _)| kind.name()),
        due: after.parked_until().map(seconds),
        head_start: if commit.held.is_none() { HEAD_START_SECONDS } else { 0.0 },
        ..commit.into()
    })
}

fn recovery(commit: &CommitRow, before: &State, after: &State) -> Option<RecoveryRow> {
    let lifted = before.quarantine.is_some() && after.quarantine.is_none();
    let new = after.continuation.as_ref();
    (lifted || before.continuation != after.continuation).then(|| RecoveryRow {
        earlier: if lifted { Some("replace") } else { before.continuation.is_some().then_some("settle") },
        execution_id: new.map(|record| record.execution.to_string()),
        input_id: new.map(|record| record.input.to_string()),
        message_id: new.and_then(|record| record.message.as_ref()).map(ToString::to_string),
        seq: commit.seq,
        ..commit.into()
    })
}
