//! A pool's worker. Now and then it dies, in the middle of whatever it has claimed, and another takes its place.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::channel::mpsc;
use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use rewake_api::{
    reason_of,
    v1::{self, ErrorReason, admission_client::AdmissionClient, work_response::Kind},
};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::{Response, Status, transport::Channel};

use super::{
    client::{CALL_TIMEOUT, MAX_SILENCE, RETRY_PAUSE},
    fleet::{Address, LEASE},
    journal::Journal,
    script,
};
use crate::harness::replies;

const MAX_CALLS: usize = 8;
/// That a worker dies during a call, before or after its effect.
const DEATH_CHANCE: f64 = 0.15;

/// One life of a worker.
#[derive(Clone)]
struct Worker {
    admissions: Vec<Address>,
    journal: Arc<Journal>,
    held: Arc<Mutex<HashSet<v1::ClaimRef>>>,
}

struct Died;

pub async fn work(mut dice: StdRng, admissions: Vec<Address>, journal: Arc<Journal>) {
    loop {
        let worker =
            Worker { admissions: admissions.clone(), journal: journal.clone(), held: Arc::default() };
        let mut calls = JoinSet::new();
        let serve = async {
            while worker.serve_one_stream(&mut calls, &mut dice).await.is_ok() {
                sleep(RETRY_PAUSE).await;
            }
        };
        tokio::select! {
            () = serve => {}
            () = worker.renew() => {}
        }
    }
}

impl Worker {
    async fn serve_one_stream(
        &self,
        calls: &mut JoinSet<Result<(), Died>>,
        dice: &mut StdRng,
    ) -> Result<(), Died> {
        let (credits, requests) = mpsc::unbounded();
        let tools = script::POOL_TOOLS.map(|name| v1::ClientTool { name: name.into(), ..Default::default() });
        let worker = Some(v1::Worker { pool: script::POOL.into(), tools: tools.into() });
        credits.unbounded_send(v1::WorkRequest { worker, credit: (MAX_CALLS - calls.len()) as i32 }).unwrap();
        let Some(mut admission) = self.any_admission() else { return Ok(()) };
        let Ok(Ok(stream)) = timeout(CALL_TIMEOUT, admission.work(requests)).await else { return Ok(()) };
        let mut stream = stream.into_inner();
        loop {
            tokio::select! {
                Some(end) = calls.join_next() => {
                    end.unwrap()?;
                    let _ = credits.unbounded_send(v1::WorkRequest { worker: None, credit: 1 });
                }
                message = timeout(MAX_SILENCE, stream.message()) => {
                    let Ok(Ok(Some(message))) = message else { return Ok(()) };
                    if let Some(Kind::Offer(offer)) = message.kind {
                        calls.spawn(self.clone().run(offer, script::dice(0, dice.random())));
                    }
                }
            }
        }
    }

    async fn run(self, offer: v1::Offer, mut dice: StdRng) -> Result<(), Died> {
        let v1::Offer { session_id, request_id, tool } = offer;
        let (claim_id, idempotent) =
            (format!("{:x}", dice.random::<u64>()), tool == script::IDEMPOTENT_POOL_TOOL);
        let held = v1::ClaimRef { request_id: request_id.clone(), claim_id: claim_id.clone() };
        let claim =
            v1::ClaimCallRequest { session_id, request_id, claim_id, idempotent, worker: String::new() };
        let Some(call) = self.insist(&claim, |mut to, claim| async move { to.claim_call(claim).await }).await
        else {
            return Ok(());
        };
        self.held.lock().unwrap().insert(held.clone());
        // At the end, one lapse after another would look like a stall.
        let survive = |dice: &mut StdRng| {
            if dice.random_bool(DEATH_CHANCE / 2.0) && !self.journal.is_winding_down() {
                Err(Died)
            } else {
                Ok(())
            }
        };
        survive(&mut dice)?;
        let output = self.journal.note_run(call.request.unwrap().call_id);
        sleep(Duration::from_millis(dice.random_range(0..80))).await;
        survive(&mut dice)?;
        let v1::ClaimCallRequest { session_id, request_id, claim_id, .. } = claim;
        let reply =
            v1::ReplyRequest { session_id, request_id, claim_id, reply: Some(replies::output(&output)) };
        self.insist(&reply, |mut to, reply| async move { to.reply(reply).await }).await;
        self.held.lock().unwrap().remove(&held);
        Ok(())
    }

    async fn renew(&self) {
        loop {
            sleep(LEASE / 4).await;
            let claims = self.held.lock().unwrap().iter().cloned().collect();
            if let Some(mut admission) = self.any_admission() {
                let _ = timeout(LEASE / 4, admission.renew_claims(v1::RenewClaimsRequest { claims })).await;
            }
        }
    }

    /// Repeats a call until it is answered. `None` if the request is not this worker's.
    async fn insist<R: Clone, T, F>(
        &self,
        request: &R,
        call: impl Fn(AdmissionClient<Channel>, R) -> F,
    ) -> Option<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        use ErrorReason::{CallClaimed, ClaimLost, DatabaseUnavailable, RequestClosed, ShuttingDown};
        loop {
            if let Some(admission) = self.any_admission()
                && let Ok(answer) = timeout(CALL_TIMEOUT, call(admission, request.clone())).await
            {
                match answer.map_err(|status| reason_of(&status)) {
                    Ok(response) => return Some(response.into_inner()),
                    Err(Some(CallClaimed | ClaimLost | RequestClosed)) => return None,
                    Err(None | Some(DatabaseUnavailable | ShuttingDown)) => {}
                    Err(Some(reason)) => self.journal.note_surprise(format!("a worker was told {reason:?}")),
                }
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    fn any_admission(&self) -> Option<AdmissionClient<Channel>> {
        self.admissions.choose(&mut rand::rng())?.channel().map(AdmissionClient::new)
    }
}
