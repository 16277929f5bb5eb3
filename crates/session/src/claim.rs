//! Decisions on calls that run in a client or a worker: handing them to a pool, claiming them, and claims that lapse.

use std::time::Duration;

use rewake_api::v1::{self, Error, ErrorReason, RequestKind, RequestState, event::Kind};
use serde::{Deserialize, Serialize};

use crate::{CallId, Change, ClaimId, Handover, OpenRequest, PoolName, RequestId, State};

/// How often one call may be claimed. An idempotent one that kills its workers must not kill them all.
pub const MAX_CLAIMS: u32 = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub id: ClaimId,
    /// Only the claimant knows which version of the function it runs, so only it can say this.
    pub idempotent: bool,
    pub lease: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claimed {
    Now,
    /// The call is a retry.
    Before,
    /// The request is over, or has timed out just now.
    TooLate,
}

impl OpenRequest {
    /// Whether it waits for someone who has yet to learn of it.
    pub fn needs_reply(&self) -> bool {
        self.pool.is_none() && self.claim.is_none()
    }

    /// Refuses a reply from anyone but the claimant, if there is one.
    pub(crate) fn check_claimant(&self, given: Option<&ClaimId>) -> Result<(), Error> {
        match (self.claim.as_ref().map(|claim| &claim.id), given) {
            (held, given) if held == given => Ok(()),
            (_, Some(_)) => Err(ErrorReason::ClaimLost.because("the claim has lapsed, or was never made")),
            (_, None) => Err(ErrorReason::CallClaimed
                .because("a client is running the call, and only it can reply; use Interrupt to stop it")),
        }
    }
}

impl State {
    /// The calls that are claimed, or that a worker could claim now.
    pub fn outside_calls(&self) -> impl Iterator<Item = &OpenRequest> {
        self.open_requests()
            .filter(|it| it.claim.is_some() || (it.pool.is_some() && self.quarantine.is_none()))
    }

    pub fn pool_calls(&self) -> Vec<v1::PoolCall> {
        let describe = |request: &OpenRequest| {
            Some(v1::PoolCall {
                pool: request.pool.as_ref()?.to_string(),
                request_id: request.id.to_string(),
                tool: request.tool.clone(),
                claimed: request.claim.is_some(),
            })
        };
        self.open_requests().filter_map(describe).collect()
    }
}

impl Change {
    pub(crate) fn hand_over(
        &mut self,
        call: &CallId,
        pool: &PoolName,
        handover: &Handover,
        timeout: Option<Duration>,
        max_parallel: usize,
    ) {
        let Some(opened) = self.new_request(call, handover.tool.clone(), handover.call_seq, timeout) else {
            return;
        };
        self.record(Kind::RequestOpened(v1::RequestOpened {
            kind: RequestKind::PoolTool.into(),
            pool: pool.to_string(),
            max_parallel_calls: max_parallel as i32,
            ..opened
        }));
    }

    /// Gives a call to the first who asks.
    pub fn claim_call(&mut self, id: &RequestId, claim: &Claim, worker: &str) -> Result<Claimed, Error> {
        self.refuse_if_quarantined()?;
        let now = self.now();
        let Some(request) = self.state.open_requests().find(|it| it.id == *id && !it.is_overdue(now)) else {
            self.expire_requests();
            return Ok(Claimed::TooLate);
        };
        if !request.kind.runs_in_client() {
            let message = "only a call to a client-side tool or to a pool's can be claimed";
            return Err(ErrorReason::InvalidArgument.because(message));
        }
        match &request.claim {
            Some(held) if held.id == claim.id => return Ok(Claimed::Before),
            Some(_) => return Err(ErrorReason::CallClaimed.because("another client has claimed the call")),
            None => {}
        }
        self.record(Kind::CallClaimed(v1::CallClaimed {
            request_id: id.to_string(),
            claim_id: claim.id.to_string(),
            worker: worker.into(),
            idempotent: claim.idempotent,
            lease: claim.lease.try_into().ok(),
        }));
        Ok(Claimed::Now)
    }

    /// Ends a claim that was not renewed, if it still stands. Returns whether it did.
    pub fn lapse(&mut self, id: &RequestId, claim: &ClaimId) -> bool {
        self.expire_requests();
        let is_meant =
            |request: &OpenRequest| request.id == *id && request.check_claimant(Some(claim)).is_ok();
        let Some((call, request)) = self.asking().into_iter().find(|(_, request)| is_meant(request)) else {
            return false;
        };
        let offered_again =
            request.claim.as_ref().is_some_and(|it| it.idempotent) && request.claims < MAX_CLAIMS;
        let (request_id, claim_id) = (id.to_string(), claim.to_string());
        self.record(Kind::ClaimLapsed(v1::ClaimLapsed { request_id, claim_id, offered_again }));
        if !offered_again {
            let error = Some(ErrorReason::ToolInterrupted.because("The process that ran the tool was lost."));
            let result = v1::ToolResult { error, outcome_unknown: true, ..Default::default() };
            self.close_unanswered(&call, &request, RequestState::Lapsed, result);
        }
        true
    }
}
