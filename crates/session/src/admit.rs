//! Decisions on what users ask for.

use prost::bytes::Bytes;
use rewake_api::v1::{
    self, Delivery, Error, ErrorReason, ModelRef, Outcome, SessionStatus, Source, event::Kind,
};
use sha2::{Digest, Sha256};

use crate::{Arming, Change, Cut, InputId, Seq, SessionId, task_input_id};

/// A prompt whose id is not taken.
#[derive(Clone, Debug)]
pub struct NewInput {
    pub id: InputId,
    pub prompt: v1::Prompt,
    pub delivery: Delivery,
    pub armed: bool,
    pub attachments: Vec<Attachment>,
    /// Those that the prompt names, once the session's agent is known.
    pub skills: Vec<v1::LoadedSkill>,
    /// Set if it replaces an earlier prompt.
    pub cut: Option<Cut>,
}

/// A prompt that is an exact retry.
pub struct Repeat {
    pub receipt: v1::PromptResponse,
    /// The input was held, and this time it is to run.
    pub arms: bool,
}

impl NewInput {
    /// One that Rewake itself makes.
    pub fn of_text(id: InputId, text: String, delivery: Delivery) -> Self {
        let prompt = v1::Prompt { text, ..Default::default() };
        Self { id, prompt, delivery, armed: true, attachments: Vec::new(), skills: Vec::new(), cut: None }
    }

    /// Compares it with the input that has its id. Nothing may be armed before that is known to be this very one.
    pub fn repeats(&self, session: &SessionId, stored: Option<v1::Input>) -> Result<Repeat, Error> {
        let is_same = |stored: &v1::Input| {
            *session == stored.session_id
                && stored.delivery() == self.delivery
                && stored.prompt.as_ref() == Some(&self.prompt)
        };
        let stored = stored.filter(is_same).ok_or_else(|| {
            let message =
                format!("the input id {:?} is taken by another prompt, delivery or session", self.id);
            ErrorReason::PromptConflict.because(message)
        })?;
        let arms = self.armed && stored.state() == v1::InputState::Held;
        let v1::Input { id: input_id, admitted_seq, waiting_on_request_ids, .. } = stored;
        Ok(Repeat { receipt: v1::PromptResponse { input_id, admitted_seq, waiting_on_request_ids }, arms })
    }
}

/// The content of a file. It is stored beside the log, which names it by id.
#[derive(Clone, Debug)]
pub struct Attachment {
    pub id: String,
    pub data: Bytes,
}

impl Attachment {
    /// Makes `file` name this content.
    pub fn of(file: &mut v1::File, data: Bytes) -> Self {
        let id = format!("{:x}", Sha256::digest(&data));
        (file.attachment_id, file.size_bytes) = (id.clone(), data.len() as i64);
        Self { id, data }
    }
}

impl Change {
    pub fn create(&mut self, created: v1::SessionCreated, instructions: &str) {
        self.record(Kind::SessionCreated(created));
        self.set_instructions(instructions);
    }

    /// Makes a copied log the start of a session of its own.
    pub fn fork(&mut self, forked: v1::Forked, instructions: &str) {
        self.record(Kind::Forked(forked));
        self.set_instructions(instructions);
    }

    pub fn set_instructions(&mut self, instructions: &str) {
        if !instructions.is_empty() || self.state.instructions.is_some() {
            self.record(Kind::InstructionsSet(v1::InstructionsSet { instructions: instructions.into() }));
        }
    }

    pub fn set_client_tools(&mut self, tools: &[v1::ClientTool], current: &[v1::ClientTool]) {
        if tools != current {
            self.record(Kind::ClientToolsSet(v1::ClientToolsSet { client_tools: tools.to_vec() }));
        }
    }

    pub fn update(&mut self, updated: v1::SessionUpdated) {
        self.record(Kind::SessionUpdated(updated));
    }

    pub fn request_compaction(&mut self) -> Result<(), Error> {
        self.refuse_if_quarantined()?;
        let context = &self.state.context;
        if !context.owed && (context.has_grown || self.state.step().is_some()) {
            self.record(Kind::CompactionRequested(v1::CompactionRequested {}));
        }
        Ok(())
    }

    /// Records an input and returns its receipt, or returns `None` if the session has an input with its id.
    pub fn admit(
        &mut self,
        input: &NewInput,
        max_pending: usize,
    ) -> Result<Option<v1::PromptResponse>, Error> {
        if self.state.admitted_seq(input.id.as_str()).is_some() {
            return Ok(None);
        }
        self.refuse_if_quarantined()?;
        if let Some(cut) = &input.cut {
            self.rewind(cut)?;
        }
        let unanswered =
            self.state.pending.len() + self.state.turn.as_ref().map_or(0, |turn| turn.inputs.len());
        if unanswered >= max_pending {
            return Err(ErrorReason::LimitReached.because(format!(
                "the session has {unanswered} inputs with no outcome yet, and max_pending_inputs is {max_pending}"
            )));
        }
        self.record_input(input.clone(), Source::User);
        Ok(Some(v1::PromptResponse {
            input_id: input.id.to_string(),
            admitted_seq: self.state.seq.0,
            waiting_on_request_ids: self.waiting_on(),
        }))
    }

    fn waiting_on(&self) -> Vec<String> {
        let requests = if self.state.is_parked() { self.state.waits().requests } else { Vec::new() };
        requests.iter().map(ToString::to_string).collect()
    }

    pub(crate) fn record_input(&mut self, input: NewInput, source: Source) {
        self.attachments.extend(input.attachments);
        self.record(Kind::InputAdmitted(v1::InputAdmitted {
            input_id: input.id.to_string(),
            prompt: Some(input.prompt),
            delivery: input.delivery.into(),
            source: source.into(),
            armed: input.armed,
            skills: input.skills,
            waiting_on_request_ids: self.waiting_on(),
        }));
    }

    /// Arms an input if it is held. One that was disarmed stays so: a late retry must not undo an interrupt.
    pub fn arm(&mut self, id: &InputId) -> Result<(), Error> {
        if self.state.pending_input(id.as_str()).is_some_and(|input| input.arming == Arming::Held) {
            self.refuse_if_quarantined()?;
            self.record(Kind::InputArmed(v1::InputArmed { input_id: id.to_string() }));
        }
        Ok(())
    }

    /// Withdraws a user's input if it is pending. Recovery's belongs to a turn that is under way.
    pub fn cancel_own_input(&mut self, id: &InputId) -> Result<(), Error> {
        if self.state.continuation.as_ref().is_some_and(|continuation| continuation.input == *id) {
            let message = "the input continues a turn that is under way; use Interrupt to stop it";
            return Err(ErrorReason::InputNotPending.because(message));
        }
        self.cancel_input(id);
        Ok(())
    }

    pub(crate) fn cancel_input(&mut self, id: &InputId) {
        if self.state.pending_input(id.as_str()).is_some() {
            self.record(Kind::InputCancelled(v1::InputCancelled { input_id: id.to_string() }));
        }
    }

    pub fn resume(&mut self) -> Result<(), Error> {
        self.refuse_if_quarantined()?;
        let state = &self.state;
        // A continuation that was disarmed belongs to a turn that is over.
        let pending = || state.pending.iter().filter(|input| input.source != Source::Recovery);
        let unarmed = pending().filter(|input| input.arming != Arming::Armed);
        let input_ids: Vec<String> = unarmed.map(|input| input.id.to_string()).collect();
        let turn_goes_on = state.resume_owed || (state.turn.is_some() && !state.is_cancelled());
        let starts_turn = state.has_history && pending().next().is_none() && !turn_goes_on;
        if starts_turn || !input_ids.is_empty() || state.outage().is_some() {
            self.record(Kind::Resumed(v1::Resumed { input_ids, starts_turn, retries_turn: false }));
        }
        Ok(())
    }

    /// Runs the last turn again if it failed and the session is idle, with its log still ending at `seen`. Returns
    /// whether it does.
    pub fn retry_turn(&mut self, seen: Option<Seq>) -> bool {
        let state = &self.state;
        let retries = state.status() == SessionStatus::Idle
            && state.last_turn.as_ref().is_some_and(|turn| turn.outcome == Outcome::Failed)
            && seen.is_none_or(|seq| seq == state.seq);
        if retries {
            self.record(Kind::Resumed(v1::Resumed {
                input_ids: Vec::new(),
                starts_turn: true,
                retries_turn: true,
            }));
        }
        retries
    }

    /// Disarms all owed work. A runner that holds the session closes the turn, since only it has the partial
    /// text; otherwise the turn closes here.
    pub fn interrupt(&mut self) {
        self.request_stop(false);
    }

    pub(crate) fn request_stop(&mut self, declined: bool) {
        let state = &self.state;
        let quarantined = state.quarantine.is_some();
        let input_ids: Vec<String> = state.armed().map(|input| input.id.to_string()).collect();
        let under_way = (state.turn.is_some() || state.execution.is_some()) && !state.is_cancelled();
        if under_way || state.resume_owed || state.context.owed || !input_ids.is_empty() {
            self.record(Kind::InterruptRequested(v1::InterruptRequested { input_ids, declined }));
        }
        self.cancel_requests();
        // A decline is about this turn alone.
        self.cancel_tasks(|task| !declined || !task.background);
        if quarantined || self.state.execution.is_none() {
            self.stop(Vec::new());
        }
        if quarantined {
            self.record(Kind::QuarantineLifted(v1::QuarantineLifted { discarded: true }));
        }
    }

    /// Closes whatever is open, without waiting for a runner, so that a request under way is accounted for.
    pub fn terminate(&mut self) {
        self.stop(Vec::new());
        self.cancel_tasks(|_| true);
        // So that the caller hears of it.
        self.state
            .callers_calls()
            .collect::<Vec<_>>()
            .iter()
            .for_each(|call| self.cancel_input(&task_input_id(call)));
    }

    pub fn switch_agent(&mut self, agent: &str) {
        self.record(Kind::AgentSwitched(v1::AgentSwitched { agent: agent.into() }));
    }

    /// `agent_model` is what the session uses while it has no choice of its own.
    pub fn switch_model(&mut self, model: Option<ModelRef>, agent_model: Option<&ModelRef>) {
        let model = model.map(ModelRef::normalised);
        let in_use = self.state.model.as_ref().or(agent_model).cloned().map(ModelRef::normalised);
        if model != self.state.model && model != in_use {
            let agent_model = agent_model.filter(|_| model.is_none()).cloned();
            self.record(Kind::ModelSwitched(v1::ModelSwitched { model, agent_model }));
        }
    }

    pub fn refuse_if_quarantined(&self) -> Result<(), Error> {
        self.state.quarantine.as_deref().map_or(Ok(()), |reason| Err(crate::recover::quarantined(reason)))
    }
}
