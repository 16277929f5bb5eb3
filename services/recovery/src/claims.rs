//! Settles an expired claim that this process has taken over.

use rewake_api::v1::ErrorReason;
use rewake_common::telemetry;
use rewake_session::{Loss, Phase, Verdict};
use rewake_store::{Error, ExpiredClaim, Result, Writer};

use crate::{Recovery, pass::Handling};

impl Recovery {
    pub(crate) async fn settle(&self, claim: &ExpiredClaim, loss: Loss) -> Result<Handling> {
        match self.judge(claim, loss).await? {
            Verdict::Continued => {
                tracing::info!(phase = claim.phase, "the runner was lost; the turn continues");
                Ok(Handling::Continued)
            }
            Verdict::Cleared => {
                tracing::info!(phase = claim.phase, "the runner was lost; the claim is cleared");
                Ok(Handling::Cleared)
            }
            Verdict::Quarantine(reason) => self.quarantine(&claim.key, &claim.row, &reason).await,
        }
    }

    /// Commits the verdict, unless it is a quarantine.
    async fn judge(&self, claim: &ExpiredClaim, loss: Loss) -> Result<Verdict> {
        if Phase::from_name(&claim.phase).is_none() {
            return Ok(Verdict::Quarantine(format!("Invalid execution phase: {:.100}", claim.phase)));
        }
        let mut session = match self.store.load(&claim.key).await {
            Ok(session) if session.state.execution.is_some() => session,
            Err(Error::Damaged(why)) => return Ok(Verdict::Quarantine(format!("Unreadable log: {why}"))),
            Err(error) if error.reason() != ErrorReason::SessionNotFound => return Err(error),
            _ => return self.store.drop_claim(claim.fence).await.map(|()| Verdict::Cleared),
        };
        let lost = session.state.clone();
        let committed = self.store.commit(&mut session, Writer::Holder(claim.fence), |change| {
            Ok(if claim.superseded {
                change.supersede()
            } else {
                change.recover(loss, self.settings.max_crashes)
            })
        });
        let verdict = committed.await?.value;
        telemetry::took_over(&claim.key, &lost);
        Ok(verdict)
    }
}
