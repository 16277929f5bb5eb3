//! Ends the claims on calls that clients and workers have stopped renewing.

use futures::future::join_all;
use rewake_api::v1::ErrorReason;
use rewake_common::{Wake, telemetry};
use rewake_store::{LapsedClaim, Result, Writer};

use crate::Recovery;

impl Recovery {
    /// Returns how many it ended, and how many it could not.
    pub(crate) async fn end_claims(&self, claims: &[LapsedClaim]) -> (i32, i32) {
        let (mut ended, mut failed, mut wakes) = (0, 0, Vec::new());
        let ending = claims.iter().map(|claim| self.within_lease(self.end_claim(claim)));
        for (claim, result) in claims.iter().zip(join_all(ending).await) {
            let (tenant, session, request) =
                (claim.key.tenant.as_str(), claim.key.id.as_str(), claim.request.as_str());
            match result {
                Ok(false) => {}
                Ok(true) => {
                    tracing::warn!(
                        tenant,
                        session,
                        request,
                        "a client or a worker let its claim on a call lapse"
                    );
                    telemetry::claim_lapsed();
                    wakes.push(Wake::from(claim.key.clone()));
                    ended += 1;
                }
                Err(error) => {
                    tracing::warn!(tenant, session, request, %error, "cannot end a claim; a later pass will try again");
                    failed += 1;
                }
            }
        }
        self.runners.wake(wakes).await;
        (ended, failed)
    }

    /// Returns false if a reply, an interrupt or a deletion came first.
    async fn end_claim(&self, LapsedClaim { key, request, claim }: &LapsedClaim) -> Result<bool> {
        let ended = async {
            let mut session = self.store.load(key).await?;
            self.store.commit(&mut session, Writer::Unleased, |change| Ok(change.lapse(request, claim))).await
        };
        match ended.await {
            Err(error) if error.reason() == ErrorReason::SessionNotFound => Ok(false),
            ended => Ok(ended?.value),
        }
    }
}
