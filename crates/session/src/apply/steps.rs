//! The part of the fold that concerns one step: its attempts, calls and requests.

use prost::Message;
use prost_types::Timestamp;
use rewake_api::v1::{self, FinishReason, StepState, part};

use super::{Applied, require};
use crate::{
    Attempt, Call, CallId, CallState, Claim, ClaimId, Crashes, Destination, Handover, MessageId, OpenRequest,
    Outage, OutageStage, Phase, PoolName, RequestId, State, Step, answer::calls_for_correction,
};

fn pool_named(name: &str) -> Option<PoolName> {
    (!name.is_empty()).then(|| PoolName::new(name))
}

impl State {
    pub(super) fn step_started(&mut self, started: &v1::StepStarted) -> Applied {
        require(self.execution.is_some() && self.step().is_none(), "no step can start now")?;
        let message = MessageId::new(&started.message_id);
        let turn = self.turn.get_or_insert_default();
        turn.steps += 1;
        turn.last_message = Some(message.clone());
        turn.step = Some(Step {
            message,
            agent: started.agent.clone(),
            model: started.model.clone().unwrap_or_default(),
            first_model: started.model.clone().unwrap_or_default(),
            last_allowed: started.last_allowed,
            halt_after_crash: started.halt_after_crash,
            attempt: Some(Attempt { number: 1, opened: self.seq }),
            attempts: 1,
            failures: 0,
            passed_outage: None,
            outage: None,
            compacted: false,
            omissions: Vec::new(),
            corrections: 0,
            correction: None,
            parts: 0,
            part_bytes: 0,
            calls: Vec::new(),
            max_parallel: None,
        });
        self.resume_owed = false;
        self.context.has_epoch = true;
        self.enter(Phase::Unknown);
        Ok(())
    }

    pub(super) fn step_retried(&mut self, retried: &v1::StepRetried) -> Applied {
        let attempt = Attempt { number: retried.attempt, opened: self.seq };
        let step = self.open_step(&retried.message_id)?;
        step.attempts = attempt.number;
        step.omissions.extend(retried.omissions());
        if let Some(error) = retried.error.as_ref().filter(|error| calls_for_correction(error)) {
            step.corrections += 1;
            step.correction = Some(error.clone());
        } else if let Some(model) = &retried.model {
            let passed =
                retried.error.clone().filter(|_| retried.passes_outage).map(|it| (step.model.clone(), it));
            step.passed_outage = step.passed_outage.take().or(passed).filter(|_| *model != step.first_model);
            (step.model, step.failures) = (model.clone(), 0);
        } else if retried.omissions().next().is_none() {
            step.failures += 1;
        }
        // However long a budget was waited for, that is none of the provider's patience.
        step.outage.take_if(|outage| outage.is_for_budget());
        if let Some(outage) = &mut step.outage {
            outage.stage = OutageStage::Trying;
        }
        require(step.attempt.replace(attempt).is_none(), "an attempt is open")?;
        self.enter(Phase::Unknown);
        Ok(())
    }

    pub(super) fn step_postponed(&mut self, postponed: &v1::StepPostponed) -> Applied {
        let step = self.open_step(&postponed.message_id)?;
        require(step.attempt.is_none() && step.calls.is_empty(), "the step is not waiting for a model")?;
        let outage = postponed.outage.as_ref().ok_or("it has no outage")?;
        let time = |time: Option<Timestamp>| time.and_then(|it| it.try_into().ok());
        step.outage = Some(Outage {
            error: outage.error.clone().unwrap_or_default(),
            start: time(outage.start_time).ok_or("it lacks a time")?,
            give_up: time(outage.give_up_time),
            waits: step.outage.as_ref().map_or(0, |earlier| earlier.waits) + 1,
            stage: OutageStage::ParkedUntil(time(outage.retry_time)),
        });
        step.compacted = false;
        Ok(())
    }

    /// Ends a wait for the provider, if the step is in one. After any wait, `model` is asked first.
    pub(super) fn stop_waiting(&mut self, model: Option<&v1::ModelRef>) {
        let Some(step) = self.turn.as_mut().and_then(|turn| turn.step.as_mut()) else { return };
        model.inspect(|model| step.first_model.clone_from(model));
        if let Some(Outage { stage: stage @ OutageStage::ParkedUntil(_), .. }) = &mut step.outage {
            *stage = OutageStage::Due;
        }
    }

    pub(super) fn part_finished(&mut self, finished: &v1::PartFinished) -> Applied {
        let call_seq = self.seq;
        let step = self.open_step(&finished.message_id)?;
        require(step.attempt.is_some(), "no attempt is open")?;
        step.parts += 1;
        step.part_bytes += finished.part.as_ref().map_or(0, Message::encoded_len);
        if let Some(v1::Part { kind: Some(part::Kind::ToolCall(call)), .. }) = &finished.part {
            let id = CallId::new(&call.id);
            let to = pool_named(&call.pool)
                .map(Destination::Pool)
                .or(call.delegation.clone().map(Destination::Child));
            step.calls.push(Call {
                id,
                idempotent: call.idempotent,
                maybe_sent: false,
                state: CallState::Waiting,
                handover: to.map(|to| Handover { to, tool: call.name.clone(), call_seq }),
                request: None,
            });
        }
        Ok(())
    }

    pub(super) fn attempt_ended(&mut self, ended: &v1::AttemptEnded) -> Applied {
        let step = self.open_step(&ended.message_id)?;
        step.attempt.take().ok_or("no attempt is open")?;
        if !step.calls.is_empty() {
            let turn = self.turn.get_or_insert_default();
            let is_unfinished = matches!(ended.finish_reason(), FinishReason::Length | FinishReason::Paused);
            turn.unfinished_steps = if is_unfinished { turn.unfinished_steps + 1 } else { 0 };
        }
        Ok(())
    }

    pub(super) fn call_started(&mut self, started: &v1::ToolCallStarted) -> Applied {
        let call = self.open_call(&started.message_id, &started.call_id)?;
        require(call.state.is_ready(), "the call cannot start now")?;
        call.state = CallState::Running;
        self.enter(Phase::Unknown);
        Ok(())
    }

    pub(super) fn call_finished(&mut self, finished: &v1::ToolCallFinished) -> Applied {
        let call = self.open_call(&finished.message_id, &finished.call_id)?;
        require(call.request.is_none(), "its request is open")?;
        call.state = CallState::Finished;
        Ok(())
    }

    pub(super) fn request_opened(&mut self, opened: &v1::RequestOpened) -> Applied {
        let call = self.open_call(&opened.message_id, &opened.call_id)?;
        let pool = pool_named(&opened.pool);
        let is_approved_for_pool = call.state == CallState::Approved && pool.is_some();
        require(call.state == CallState::Waiting || is_approved_for_pool, "the call is under way")?;
        call.state = CallState::Asking;
        call.request = Some(OpenRequest {
            id: RequestId::new(&opened.request_id),
            kind: opened.kind(),
            tool: opened.tool.clone(),
            allows_always: opened.allows_always,
            expires: opened.expire_time.and_then(|time| time.try_into().ok()),
            claim: None,
            claims: 0,
            pool,
        });
        self.limit_parallel_calls(&opened.message_id, opened.max_parallel_calls)
    }

    pub(super) fn limit_parallel_calls(&mut self, message_id: &String, limit: i32) -> Applied {
        if let Ok(limit @ 1..) = usize::try_from(limit) {
            self.open_step(message_id)?.max_parallel = Some(limit);
        }
        Ok(())
    }

    pub(super) fn call_claimed(&mut self, claimed: &v1::CallClaimed) -> Applied {
        let lease = claimed.lease.and_then(|lease| lease.try_into().ok()).ok_or("it has no lease")?;
        let claim = Claim { id: ClaimId::new(&claimed.claim_id), idempotent: claimed.idempotent, lease };
        let request = self.open_request(&claimed.request_id)?;
        request.claims += 1;
        require(request.claim.replace(claim).is_none(), "the call is claimed")
    }

    pub(super) fn claim_lapsed(&mut self, lapsed: &v1::ClaimLapsed) -> Applied {
        let claim = &mut self.open_request(&lapsed.request_id)?.claim;
        claim.take_if(|claim| claim.id == lapsed.claim_id).map(drop).ok_or("the claim does not stand")
    }

    pub(super) fn request_closed(&mut self, closed: &v1::RequestClosed) -> Applied {
        let calls = self.turn.iter_mut().flat_map(|turn| &mut turn.step).flat_map(|step| &mut step.calls);
        for call in calls {
            if let Some(request) = call.request.take_if(|request| request.id == closed.request_id) {
                let approved = closed.state() == v1::RequestState::Approved;
                call.state = if approved { CallState::Approved } else { CallState::Waiting };
                if closed.always && !self.always_allowed.contains(&request.tool) {
                    self.always_allowed.push(request.tool);
                }
                return Ok(());
            }
        }
        Err("the request is not open")
    }

    pub(super) fn step_ended(&mut self, ended: &v1::StepEnded) -> Applied {
        let step = self.open_step(&ended.message_id)?;
        require(step.attempt.is_none() && step.open_calls().next().is_none(), "the step is not settled")?;
        self.turn.get_or_insert_default().step = None;
        (self.context.has_grown, self.context.was_tried) = (true, false);
        if ended.state() != StepState::Interrupted {
            self.crashes = Crashes::default();
        }
        self.enter(Phase::Continue);
        Ok(())
    }

    fn open_step(&mut self, message_id: &String) -> Applied<&mut Step> {
        let step = self.turn.as_mut().and_then(|turn| turn.step.as_mut());
        step.filter(|step| step.message == *message_id).ok_or("the step is not open")
    }

    fn open_request(&mut self, id: &String) -> Applied<&mut OpenRequest> {
        let calls = self.turn.iter_mut().flat_map(|turn| &mut turn.step).flat_map(|step| &mut step.calls);
        calls
            .flat_map(|call| &mut call.request)
            .find(|request| request.id == *id)
            .ok_or("the request is not open")
    }

    pub(super) fn open_call(&mut self, message_id: &String, call_id: &String) -> Applied<&mut Call> {
        let call = self.open_step(message_id)?.calls.iter_mut().find(|call| call.id == *call_id);
        call.filter(|call| call.state != CallState::Finished).ok_or("the call is not open")
    }
}
