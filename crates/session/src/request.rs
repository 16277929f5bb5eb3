//! Decisions on calls that wait for a person or a client.

use std::time::{Duration, SystemTime};

use prost::Message;
use rewake_api::{
    limits::{CLIENT_RESULT_BYTES, STEP_RESULT_BYTES},
    truncate,
    v1::{self, Error, ErrorReason, RequestKind, RequestState, ToolResult, event::Kind, reply},
};
use sha2::{Digest, Sha256};

use crate::{CallId, Change, ClaimId, OpenRequest, RequestId, Seq, close::interrupted_call};

/// The request that a call makes.
#[derive(Clone, Copy, Debug)]
pub struct Ask {
    pub kind: RequestKind,
    pub allows_always: bool,
    pub end_user_approves: bool,
    pub timeout: Option<Duration>,
}

/// What tells an exact retry of a reply from another reply.
pub fn reply_digest(reply: &v1::Reply) -> Vec<u8> {
    Sha256::digest(reply.encode_to_vec()).to_vec()
}

impl OpenRequest {
    pub(crate) fn is_overdue(&self, now: SystemTime) -> bool {
        self.expires.is_some_and(|expiry| expiry <= now)
    }

    /// A session's client may have begun to run its tool with no claim. A worker cannot.
    fn may_have_run(&self) -> bool {
        self.kind == RequestKind::ClientTool || self.claims > 0
    }

    /// The state that `reply` leads to, if it suits this request.
    fn state_after(&self, reply: &reply::Kind) -> Result<RequestState, Error> {
        let expected = match (self.kind, reply) {
            (_, reply::Kind::Output(_) | reply::Kind::Error(_)) if self.kind.runs_in_client() => {
                return Ok(RequestState::Answered);
            }
            _ if self.claim.is_some() => {
                return Err(
                    ErrorReason::InvalidArgument.because("a claimant's reply must be output or error")
                );
            }
            (_, reply::Kind::Decline(_)) => return Ok(RequestState::Declined),
            (RequestKind::Approval, reply::Kind::Approve(approve))
                if approve.always && !self.allows_always =>
            {
                "approve without always, which this tool does not allow,"
            }
            (RequestKind::Approval, reply::Kind::Approve(_)) => return Ok(RequestState::Approved),
            (RequestKind::Question, reply::Kind::Answer(_)) => return Ok(RequestState::Answered),
            (RequestKind::Question, _) => "answer",
            (RequestKind::ClientTool | RequestKind::PoolTool, _) => "output, error",
            _ => "approve",
        };
        Err(ErrorReason::InvalidArgument.because(format!("reply must be {expected} or decline")))
    }
}

impl Change {
    pub(crate) fn now(&self) -> SystemTime {
        self.stamp.time.try_into().unwrap_or(SystemTime::UNIX_EPOCH)
    }

    pub(crate) fn open_request(&mut self, call: &CallId, tool: String, call_seq: Seq, ask: Ask) {
        let allows_always = ask.allows_always && ask.kind == RequestKind::Approval;
        if self.state.is_cancelled() || (allows_always && self.state.always_allowed.contains(&tool)) {
            return;
        }
        let Some(opened) = self.new_request(call, tool, call_seq, ask.timeout) else { return };
        self.record(Kind::RequestOpened(v1::RequestOpened {
            kind: ask.kind.into(),
            allows_always,
            end_user_approves: ask.end_user_approves && ask.kind == RequestKind::Approval,
            ..opened
        }));
    }

    /// What requests of every kind have.
    pub(crate) fn new_request(
        &self,
        call: &CallId,
        tool: String,
        call_seq: Seq,
        timeout: Option<Duration>,
    ) -> Option<v1::RequestOpened> {
        Some(v1::RequestOpened {
            request_id: self.state.execution.as_ref()?.id.derive("req_", self.state.seq.next()),
            message_id: self.state.step()?.message.to_string(),
            call_id: call.to_string(),
            call_seq: call_seq.0,
            tool,
            expire_time: timeout.map(|timeout| (self.now() + timeout).into()),
            ..Default::default()
        })
    }

    /// Records the reply if the request is still open. One that is overdue times out instead. Returns the state
    /// that the reply led to, if it was taken.
    pub fn reply(
        &mut self,
        id: &RequestId,
        reply: &v1::Reply,
        claim: Option<&ClaimId>,
    ) -> Result<Option<RequestState>, Error> {
        // What a claimant did has happened, and must not be lost.
        if claim.is_none() {
            self.refuse_if_quarantined()?;
        }
        let is_meant = |request: &OpenRequest| request.id == *id && !request.is_overdue(self.now());
        let Some((call, request)) = self.asking().into_iter().find(|(_, request)| is_meant(request)) else {
            self.expire_requests();
            return Ok(None);
        };
        request.check_claimant(claim)?;
        let kind =
            reply.kind.as_ref().ok_or_else(|| ErrorReason::InvalidArgument.because("reply is required"))?;
        let state = request.state_after(kind)?;
        self.expire_requests();
        self.record(Kind::RequestClosed(v1::RequestClosed {
            request_id: id.to_string(),
            state: state.into(),
            always: matches!(kind, reply::Kind::Approve(approve) if approve.always),
            reply_digest: reply_digest(reply),
        }));
        let calls = self.state.step().map_or(1, |step| step.calls.len());
        let fit =
            |text: &String| truncate::fit(text.clone(), CLIENT_RESULT_BYTES.min(STEP_RESULT_BYTES / calls));
        // However it ends now, the run under that claim may have taken effect.
        let had_lapsed = request.claims > u32::from(request.claim.is_some());
        let failure = |reason: ErrorReason, text: &String| ToolResult {
            error: Some(reason.because(text)),
            outcome_unknown: had_lapsed,
            ..Default::default()
        };
        match kind {
            reply::Kind::Approve(_) => {}
            reply::Kind::Answer(text) | reply::Kind::Output(text) => {
                self.finish_call(&call, ToolResult { output: fit(text), ..Default::default() });
            }
            reply::Kind::Error(text) => self.finish_call(&call, failure(ErrorReason::ToolFailed, text)),
            reply::Kind::Decline(v1::Decline { feedback }) if !feedback.trim().is_empty() => {
                self.finish_call(&call, failure(ErrorReason::ToolDeclined, feedback));
            }
            reply::Kind::Decline(_) => {
                self.finish_call(&call, interrupted_call(had_lapsed));
                self.request_stop(true);
            }
        }
        Ok(Some(state))
    }

    /// Fails the calls whose requests are overdue.
    pub(crate) fn expire_requests(&mut self) {
        let now = self.now();
        for (call, request) in self.asking() {
            if request.is_overdue(now) && self.state.quarantine.is_none() {
                let error = Some(ErrorReason::ToolTimeout.because(match request {
                    OpenRequest { claim: Some(_), .. } => "The tool did not finish in time.",
                    OpenRequest { pool: Some(_), .. } => "No worker took the call in time.",
                    OpenRequest { .. } => "Nobody replied to the request in time.",
                }));
                let result =
                    ToolResult { error, outcome_unknown: request.may_have_run(), ..Default::default() };
                self.close_unanswered(&call, &request, RequestState::TimedOut, result);
            }
        }
    }

    pub(crate) fn cancel_requests(&mut self) {
        for (call, request) in self.asking() {
            self.close_unanswered(
                &call,
                &request,
                RequestState::Cancelled,
                interrupted_call(request.may_have_run()),
            );
        }
    }

    pub(crate) fn close_unanswered(
        &mut self,
        call: &CallId,
        request: &OpenRequest,
        state: RequestState,
        result: ToolResult,
    ) {
        let (request_id, state) = (request.id.to_string(), state.into());
        self.record(Kind::RequestClosed(v1::RequestClosed { request_id, state, ..Default::default() }));
        self.finish_call(call, result);
    }

    pub(crate) fn asking(&self) -> Vec<(CallId, OpenRequest)> {
        let calls = self.state.step().into_iter().flat_map(|step| &step.calls);
        calls.filter_map(|call| Some((call.id.clone(), call.request.clone()?))).collect()
    }
}

/// Refuses an answer that the question does not allow.
pub fn check_answer(request: &v1::Request, reply: &v1::Reply) -> Result<(), Error> {
    match (&request.question, &reply.kind) {
        (Some(question), Some(reply::Kind::Answer(answer)))
            if !question.free_text && !question.choices.contains(answer) =>
        {
            Err(ErrorReason::InvalidArgument
                .because(format!("reply.answer must be one of the choices: {:?}", question.choices)))
        }
        _ => Ok(()),
    }
}

/// What a reply to a request that is over comes to. Only an exact retry of the reply that closed it succeeds.
pub fn judge_closed(
    state: RequestState,
    closed_by: &[u8],
    reply: &v1::Reply,
    claim: Option<&ClaimId>,
) -> Result<(), Error> {
    match state {
        _ if closed_by == reply_digest(reply) => Ok(()),
        RequestState::TimedOut => Err(ErrorReason::RequestClosed.because("the request has timed out")),
        RequestState::Cancelled => Err(ErrorReason::RequestClosed.because("the request's turn was stopped")),
        RequestState::Lapsed => Err(ErrorReason::RequestClosed.because("the request's claim has lapsed")),
        _ if claim.is_some() => Err(ErrorReason::ClaimLost.because("the request has had another reply")),
        _ => Err(ErrorReason::ReplyConflict.because("the request has had another reply")),
    }
}
