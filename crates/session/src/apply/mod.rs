//! The fold: how each event changes a state, and which events a state allows.

mod steps;
mod tasks;

use rewake_api::v1::{self, ErrorReason, Event, ExecutionEnd, Outcome, Source, event::Kind};

use crate::{
    Arming, Attempt, CallState, Compaction, ContextState, Continuation, Crashes, Execution, ExecutionId,
    Format, InputId, MessageId, PendingInput, Phase, RunnerId, Seq, State, TurnEnd, Weight,
};

/// An event that cannot follow the ones before it. The log is damaged.
#[derive(Debug, thiserror::Error)]
#[error("event {seq} cannot be applied: {why}")]
pub struct IllegalEvent {
    pub seq: Seq,
    pub why: &'static str,
}

const REMEMBERED_KEYS: usize = 16;

type Applied<T = ()> = Result<T, &'static str>;

fn require(condition: bool, otherwise: &'static str) -> Applied {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn optional_message(id: &str) -> Option<MessageId> {
    (!id.is_empty()).then(|| MessageId::new(id))
}

impl From<&v1::TurnEnded> for TurnEnd {
    fn from(ended: &v1::TurnEnded) -> Self {
        Self {
            outcome: ended.outcome(),
            error: ended.error.clone(),
            message: optional_message(&ended.message_id),
        }
    }
}

impl ContextState {
    pub fn outlined(first_kept_seq: i64, has_epoch: bool, gaps: &[v1::Gap]) -> Self {
        let after = Seq((first_kept_seq - 1).max(0));
        Self { after, gaps: gaps.to_vec(), has_epoch, has_grown: has_epoch, ..Self::default() }
    }
}

impl State {
    /// Folds in the next event. After an error the state is of no further use.
    pub fn apply(&mut self, event: &Event) -> Result<(), IllegalEvent> {
        let seq = Seq(event.seq);
        let illegal = |why| IllegalEvent { seq, why };
        require(seq == self.seq.next(), "it is out of sequence").map_err(illegal)?;
        require(Format::of(event).is_readable(), "it is in a newer format").map_err(illegal)?;
        (self.seq, self.format) = (seq, self.format.max(Format::of(event)));
        self.remember_key(&event.idempotency_key);
        let kind = event.kind.as_ref().ok_or_else(|| illegal("this release does not know its kind"))?;
        self.apply_kind(kind, &event.trace_parent).map_err(illegal)?;
        self.context.weight.follow(seq, kind);
        Ok(())
    }

    fn remember_key(&mut self, key: &String) {
        if !key.is_empty() && !self.idempotency_keys.contains(key) {
            self.idempotency_keys.insert(0, key.clone());
            self.idempotency_keys.truncate(REMEMBERED_KEYS);
        }
    }

    fn apply_kind(&mut self, kind: &Kind, trace_parent: &str) -> Applied {
        match kind {
            Kind::SessionCreated(created) => {
                require(self.seq == Seq(1), "the session exists")?;
                self.subject.clone_from(&created.subject);
                self.labels = crate::label_digests(&created.labels);
                self.caller.clone_from(&created.caller);
                self.agent.clone_from(&created.agent);
                self.model.clone_from(&created.model);
            }
            Kind::AgentSwitched(switched) => self.agent.clone_from(&switched.agent),
            Kind::ModelSwitched(switched) => {
                self.model.clone_from(&switched.model);
                self.stop_waiting(switched.model.as_ref().or(switched.agent_model.as_ref()));
            }
            Kind::Resumed(resumed) => {
                self.set_arming(&resumed.input_ids, Arming::Armed)?;
                self.resume_owed |= resumed.starts_turn;
                self.stop_waiting(None);
                self.join_trace(trace_parent);
                if resumed.retries_turn {
                    self.turn.get_or_insert_default().schema = self.last_schema;
                }
            }
            Kind::InterruptRequested(requested) => self.interrupt_requested(requested)?,
            Kind::InstructionsSet(set) => {
                self.instructions = (!set.instructions.is_empty()).then_some(self.seq)
            }
            Kind::ClientToolsSet(set) => {
                self.client_tools = (!set.client_tools.is_empty()).then_some(self.seq)
            }
            Kind::SessionUpdated(updated) => self.labels = crate::label_digests(&updated.labels),
            Kind::Rewound(rewound) => self.rewound(rewound)?,
            Kind::CompactionRequested(_) => {
                self.context.owed = true;
                self.join_trace(trace_parent);
            }
            Kind::Forked(forked) => *self = Self { format: self.format, ..Self::forked(self.seq, forked) },

            Kind::InputAdmitted(admitted) => self.input_admitted(admitted, trace_parent)?,
            Kind::InputArmed(armed) => {
                self.set_arming(std::slice::from_ref(&armed.input_id), Arming::Armed)?
            }
            Kind::InputCancelled(cancelled) => drop(self.take_pending(&cancelled.input_id)?),
            Kind::InputPromoted(promoted) => self.input_promoted(promoted)?,
            Kind::TurnEnded(ended) => self.turn_ended(ended)?,

            Kind::StepStarted(started) => self.step_started(started)?,
            Kind::PartFinished(finished) => self.part_finished(finished)?,
            Kind::AttemptEnded(ended) => self.attempt_ended(ended)?,
            Kind::StepRetried(retried) => self.step_retried(retried)?,
            Kind::StepPostponed(postponed) => self.step_postponed(postponed)?,
            Kind::ToolCallStarted(started) => self.call_started(started)?,
            Kind::ToolCallFinished(finished) => self.call_finished(finished)?,
            Kind::StepEnded(ended) => self.step_ended(ended)?,
            Kind::RequestOpened(opened) => self.request_opened(opened)?,
            Kind::RequestClosed(closed) => self.request_closed(closed)?,
            Kind::CallClaimed(claimed) => self.call_claimed(claimed)?,
            Kind::ClaimLapsed(lapsed) => self.claim_lapsed(lapsed)?,
            Kind::TaskStarted(started) => self.task_started(started)?,
            Kind::TaskWaits(waits) => self.task_waits(waits)?,
            Kind::TaskEnded(ended) => self.task_ended(ended)?,
            Kind::AnswerRejected(_) => self.turn.as_mut().ok_or("no turn is open")?.rejected_answers += 1,

            Kind::EpochStarted(_) | Kind::SystemChanged(_) => self.context.has_epoch = true,
            Kind::CompactionStarted(started) => self.compaction_started(started)?,
            Kind::CompactionEnded(ended) => self.compaction_ended(ended),

            Kind::ExecutionStarted(started) => self.execution_started(started)?,
            Kind::ExecutionEnded(ended) => self.execution_ended(ended)?,
            Kind::Recovered(recovered) => self.recovery_recorded(recovered)?,
            Kind::Quarantined(quarantined) => self.quarantine = Some(quarantined.reason.clone()),
            Kind::QuarantineLifted(_) => {
                self.quarantine.take().ok_or("the session is not quarantined")?;
                self.crashes = Crashes::default();
            }
        }
        Ok(())
    }

    fn forked(seq: Seq, forked: &v1::Forked) -> Self {
        let v1::SessionCreated { subject, labels, agent, model, .. } =
            forked.session.clone().unwrap_or_default();
        let context = ContextState::outlined(forked.first_kept_seq, forked.has_epoch, &forked.gaps);
        Self {
            seq,
            subject,
            labels: crate::label_digests(&labels),
            agent,
            model,
            context,
            has_history: !forked.message_id.is_empty(),
            ..Self::default()
        }
    }

    fn rewound(&mut self, rewound: &v1::Rewound) -> Applied {
        require(self.turn.is_none() && self.execution.is_none(), "a turn is under way")?;
        self.context = ContextState::outlined(rewound.first_kept_seq, rewound.has_epoch, &rewound.gaps);
        Ok(())
    }

    /// A turn stays in the trace that started it.
    fn join_trace(&mut self, trace_parent: &str) {
        if self.turn.is_none() && !trace_parent.is_empty() {
            trace_parent.clone_into(&mut self.trace_parent);
        }
    }

    fn interrupt_requested(&mut self, requested: &v1::InterruptRequested) -> Applied {
        self.set_arming(&requested.input_ids, Arming::Disarmed)?;
        self.resume_owed = false;
        self.context.owed = false;
        self.continuation = None;
        self.recovered = false;
        self.enter(Phase::Cancelled);
        if let Some(turn) = &mut self.turn {
            turn.declined |= requested.declined;
        } else {
            let error = Some(crate::close::interrupted());
            self.last_turn = Some(TurnEnd { outcome: Outcome::Interrupted, error, message: None });
        }
        Ok(())
    }

    fn input_admitted(&mut self, admitted: &v1::InputAdmitted, trace_parent: &str) -> Applied {
        require(self.admitted_seq(&admitted.input_id).is_none(), "the input exists")?;
        self.pending.push(PendingInput {
            id: InputId::new(&admitted.input_id),
            admitted: self.seq,
            delivery: admitted.delivery(),
            source: admitted.source(),
            arming: if admitted.armed { Arming::Armed } else { Arming::Held },
            has_schema: admitted.prompt.as_ref().is_some_and(|prompt| !prompt.output_schema.is_empty()),
            weight: Weight::of_prompt(admitted),
            trace_parent: trace_parent.into(),
        });
        Ok(())
    }

    fn input_promoted(&mut self, promoted: &v1::InputPromoted) -> Applied {
        require(self.step().is_none(), "a step is open")?;
        let input = self.take_pending(&promoted.input_id)?;
        self.join_trace(&input.trace_parent);
        self.context.weight.add(self.seq, input.weight);
        let turn = self.turn.get_or_insert_default();
        // A crash must not refill the allowance, or a turn that keeps crashing would never reach it.
        if input.source == Source::User {
            (turn.steps, self.unattended_tasks) = (0, 0);
        }
        if input.has_schema {
            (turn.schema, turn.rejected_answers) = (Some(input.admitted), 0);
        }
        turn.inputs.push((input.id, input.admitted));
        self.has_history = true;
        Ok(())
    }

    fn turn_ended(&mut self, ended: &v1::TurnEnded) -> Applied {
        require(self.step().is_none(), "a step is open")?;
        // A Resume that came after the interrupt is still owed.
        self.resume_owed &= ended.outcome() == Outcome::Interrupted;
        self.last_schema = self.turn.take().and_then(|turn| turn.schema);
        self.crashes = Crashes::default();
        self.last_turn = Some(ended.into());
        self.enter(Phase::Ready);
        Ok(())
    }

    fn compaction_started(&mut self, started: &v1::CompactionStarted) -> Applied {
        require(self.execution.is_some() && self.attempt().is_none(), "no compaction can start now")?;
        if let Some(step) = self.turn.as_mut().and_then(|turn| turn.step.as_mut()) {
            step.compacted = true;
        }
        self.context.owed |= started.cause() == v1::CompactionCause::Requested;
        self.enter(Phase::Unknown);
        let earlier = self.context.compaction.replace(Compaction {
            cause: started.cause(),
            agent: started.agent.clone(),
            model: started.model.clone().unwrap_or_default(),
            attempt: Attempt { number: started.attempt, opened: self.seq },
            cuts: if started.attempt > 1 { self.context.summary_cuts } else { 0 },
            overflow: started.overflow.clone(),
        });
        require(earlier.is_none(), "a compaction is open")
    }

    fn compaction_ended(&mut self, ended: &v1::CompactionEnded) {
        let reason = ended.error.as_ref().map(v1::Error::reason);
        let cuts = self.context.compaction.take().map_or(0, |compaction| compaction.cuts);
        self.context.summary_cuts = cuts + u32::from(reason == Some(ErrorReason::ModelReplyCut));
        if matches!(reason, Some(ErrorReason::RunnerLost | ErrorReason::Interrupted)) {
            return;
        }
        (self.context.owed, self.context.was_tried) = (false, true);
        if let Some(summary) = &ended.summary {
            (self.context.after, self.context.has_grown) = (Seq(summary.first_kept_seq).previous(), false);
            self.context.gaps.retain(|gap| gap.through_seq >= summary.first_kept_seq);
        }
        match &self.turn {
            Some(turn) if turn.step.is_some() => {}
            Some(_) => self.enter(Phase::Continue),
            None => {
                self.crashes = Crashes::default();
                self.enter(Phase::Ready);
            }
        }
    }

    fn execution_started(&mut self, started: &v1::ExecutionStarted) -> Applied {
        self.stop_waiting(None);
        require(self.is_due(), "the session is not due")?;
        self.execution = Some(Execution {
            id: ExecutionId::new(&started.execution_id),
            phase: Phase::Ready,
            format: Format(started.runner_format),
        });
        self.last_runner = Some(RunnerId::new(&started.runner_id));
        self.generation = started.config_generation;
        Ok(())
    }

    fn execution_ended(&mut self, ended: &v1::ExecutionEnded) -> Applied {
        self.execution.take_if(|open| open.id == ended.execution_id).ok_or("the execution is not open")?;
        if let Some(step) = self.turn.as_mut().and_then(|turn| turn.step.as_mut()) {
            require(step.attempt.is_none(), "an attempt is open")?;
            for call in step.calls.iter_mut().filter(|call| call.state == CallState::Running) {
                require(call.idempotent, "a call that cannot be sent again is running")?;
                call.state = CallState::Orphaned;
                call.maybe_sent = true;
            }
        }
        require(self.context.compaction.is_none(), "a compaction is open")?;
        if ended.reason() == ExecutionEnd::Lost {
            self.crashes = self.crashes.after(ended.excuse());
        }
        self.recovered &= self.owes_work() || self.is_parked();
        Ok(())
    }

    fn recovery_recorded(&mut self, recovered: &v1::Recovered) -> Applied {
        require(self.continuation.is_none(), "a continuation is pending")?;
        self.recovered = true;
        self.continuation = Some(Continuation {
            execution: ExecutionId::new(&recovered.execution_id),
            input: InputId::new(&recovered.input_id),
            message: optional_message(&recovered.message_id),
        });
        Ok(())
    }

    /// `Cancelled` lasts until the execution ends.
    fn enter(&mut self, phase: Phase) {
        if let Some(execution) = self.execution.as_mut().filter(|open| open.phase != Phase::Cancelled) {
            execution.phase = phase;
        }
    }

    fn set_arming(&mut self, ids: &[String], arming: Arming) -> Applied {
        for id in ids {
            let input = self.pending.iter_mut().find(|input| input.id == *id);
            input.ok_or("the input is not pending")?.arming = arming;
        }
        Ok(())
    }

    fn take_pending(&mut self, id: &String) -> Applied<PendingInput> {
        let index =
            self.pending.iter().position(|input| input.id == *id).ok_or("the input is not pending")?;
        self.continuation.take_if(|continuation| continuation.input == *id);
        Ok(self.pending.remove(index))
    }
}
