//! One call at each interval renews all of a client's claims.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rewake_api::v1::{ClaimCallResponse, ClaimRef, RenewClaimsRequest};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::connection::Admission;

/// The most that one RenewClaims takes.
pub const MAX_CLAIMS: usize = 1000;

pub struct Heartbeat {
    claims: Arc<Claims>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Claims {
    by_id: Mutex<HashMap<String, Held>>,
    added: Notify,
}

struct Held {
    claim: ClaimRef,
    interval: Duration,
    lease: Duration,
    ended: CancellationToken,
}

/// The claim is renewed until this is dropped.
pub struct Renewal<'a> {
    claims: &'a Claims,
    claim_id: String,
    /// Cancelled once the service says that the claim is over.
    pub ended: CancellationToken,
}

impl Heartbeat {
    pub fn start(admission: Admission) -> Self {
        let claims = Arc::new(Claims::default());
        Self { _task: AbortOnDropHandle::new(tokio::spawn(beat(admission, claims.clone()))), claims }
    }

    pub fn renew(&self, claim: ClaimRef, terms: &ClaimCallResponse) -> Renewal<'_> {
        let (claim_id, ended) = (claim.claim_id.clone(), CancellationToken::new());
        let (interval, lease) = (duration(terms.renew_interval), duration(terms.lease));
        self.claims
            .by_id
            .lock()
            .insert(claim_id.clone(), Held { claim, interval, lease, ended: ended.clone() });
        self.claims.added.notify_one();
        Renewal { claims: &self.claims, claim_id, ended }
    }
}

impl Drop for Renewal<'_> {
    fn drop(&mut self) {
        self.claims.by_id.lock().remove(&self.claim_id);
    }
}

async fn beat(mut admission: Admission, claims: Arc<Claims>) {
    loop {
        let pace = claims.by_id.lock().values().map(|held| (held.interval, held.lease)).min();
        let Some((interval, lease)) = pace else {
            claims.added.notified().await;
            continue;
        };
        sleep(interval).await;
        let all: Vec<ClaimRef> = claims.by_id.lock().values().map(|held| held.claim.clone()).collect();
        for batch in all.chunks(MAX_CLAIMS) {
            // A renewal that fails or hangs leaves time for others within the lease.
            let renewal = admission.renew_claims(RenewClaimsRequest { claims: batch.into() });
            let Ok(Ok(response)) = timeout(lease / 4, renewal).await else { continue };
            let by_id = claims.by_id.lock();
            let ended = response.get_ref().ended.iter().filter_map(|claim| by_id.get(&claim.claim_id));
            ended.for_each(|held| held.ended.cancel());
        }
    }
}

/// A second, if the service gave none.
pub fn duration(given: Option<prost_types::Duration>) -> Duration {
    let given = given.and_then(|duration| Duration::try_from(duration).ok());
    given.filter(|duration| !duration.is_zero()).unwrap_or(Duration::from_secs(1))
}
