//! Runs a call at most once: claims it, renews the claim, stops when the call does, and replies.

use std::{sync::Arc, time::Duration};

use rewake_api::{
    limits::{CLIENT_RESULT_BYTES, ERROR_MESSAGE_BYTES},
    reason_of,
    truncate::fit,
    v1::{ClaimCallRequest, ClaimCallResponse, ClaimRef, ErrorReason, Reply, ReplyRequest, reply},
};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Response, Status};

use super::{
    Connection, Refusal,
    connection::{Admission, FIRST_DELAY, MAX_DELAY, PATIENCE, is_transient},
    heartbeat::Heartbeat,
    new_id,
};
use crate::{output::note, visible::shell_word};

/// Well within a lease, so that a claim whose acknowledgement is lost is found again in time.
const ATTEMPT_TIME: Duration = Duration::from_secs(8);

/// Clones share one heartbeat, which ends with the last of them.
#[derive(Clone)]
pub struct Claimant {
    admission: Admission,
    name: String,
    heartbeat: Arc<Heartbeat>,
}

impl Claimant {
    /// `role` and the process's id name it in sessions' logs.
    pub fn new(connection: &Connection, role: &str) -> Self {
        let heartbeat = Arc::new(Heartbeat::start(connection.admission()));
        Self { admission: connection.admission(), name: format!("{role}-{}", std::process::id()), heartbeat }
    }

    /// Runs `function` if the call can be had, and drops its future if the call is stopped. Its output or error is
    /// the reply.
    ///
    /// Fails only if no other call would fare better, as with a revoked key. Other trouble goes to stderr.
    pub async fn run<F: Future<Output = Result<String, String>>>(
        &self,
        session_id: &str,
        request_id: &str,
        idempotent: bool,
        function: impl FnOnce(ClaimCallResponse) -> F,
    ) -> Result<(), Refusal> {
        let claim = ClaimCallRequest {
            session_id: session_id.into(),
            request_id: request_id.into(),
            claim_id: new_id("clm"),
            idempotent,
            worker: self.name.clone(),
        };
        match self.run_under(claim, function).await {
            Err(status) if matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied) => {
                return Err(Refusal(status));
            }
            Err(status) if !is_not_ours(&status) => {
                note(format_args!("[gave up on request {}: {}]", shell_word(request_id), Refusal(status)));
            }
            _ => {}
        }
        Ok(())
    }

    async fn run_under<F: Future<Output = Result<String, String>>>(
        &self,
        claim: ClaimCallRequest,
        function: impl FnOnce(ClaimCallResponse) -> F,
    ) -> Result<(), Status> {
        let call = self.insist(&claim, |mut to, claim| async move { to.claim_call(claim).await }).await?;
        let ClaimCallRequest { session_id, request_id, claim_id, .. } = claim;
        let held = ClaimRef { request_id: request_id.clone(), claim_id: claim_id.clone() };
        let renewal = self.heartbeat.renew(held, &call);
        let kind = match renewal.ended.run_until_cancelled(function(call)).await {
            Some(Ok(output)) => reply::Kind::Output(fit(output, CLIENT_RESULT_BYTES)),
            Some(Err(error)) => reply::Kind::Error(fit(error, ERROR_MESSAGE_BYTES)),
            None => return Ok(()),
        };
        let reply =
            ReplyRequest { session_id, request_id, claim_id, reply: Some(Reply { kind: Some(kind) }) };
        self.insist(&reply, |mut to, reply| async move { to.reply(reply).await }).await.map(drop)
    }

    /// Sends the same request until the service takes or refuses it.
    async fn insist<R: Clone, T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        request: &R,
        send: impl Fn(Admission, R) -> F,
    ) -> Result<T, Status> {
        let (start, mut delay) = (Instant::now(), FIRST_DELAY);
        loop {
            let attempt = timeout(ATTEMPT_TIME, send(self.admission.clone(), request.clone())).await;
            match attempt.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer came"))) {
                Err(status) if is_transient(&status) && start.elapsed() < PATIENCE => {}
                end => return end.map(Response::into_inner),
            }
            sleep(delay.mul_f64(rand::random_range(0.5..1.0))).await;
            delay = MAX_DELAY.min(delay * 2);
        }
    }
}

/// Someone else has the call, or nobody wants it any more.
fn is_not_ours(status: &Status) -> bool {
    matches!(
        reason_of(status),
        Some(
            ErrorReason::CallClaimed
                | ErrorReason::ClaimLost
                | ErrorReason::RequestClosed
                | ErrorReason::RequestNotFound
                | ErrorReason::SessionNotFound
                | ErrorReason::SessionQuarantined
        )
    )
}
