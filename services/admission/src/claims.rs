//! Claiming calls, and keeping the claims.

use rewake_access::{Caller, validate};
use rewake_api::{
    check_id,
    v1::{self, ErrorReason},
};
use rewake_session::{Claim, ClaimId, Claimed, RequestId};

use crate::Admission;

const MAX_RENEWED: usize = 1000;

impl Admission {
    pub async fn claim_call(
        &self,
        caller: &Caller,
        asked: v1::ClaimCallRequest,
    ) -> Result<v1::ClaimCallResponse, v1::Error> {
        let key = caller.session(&asked.session_id)?;
        let id = RequestId::new(check_id("request_id", &asked.request_id)?);
        validate::optional_id("worker", &asked.worker)?;
        let settings = &self.config.recovery;
        let claim = Claim {
            id: ClaimId::new(check_id("claim_id", &asked.claim_id)?),
            idempotent: asked.idempotent,
            lease: settings.claim_lease,
        };
        // All is read first, so that nothing but the way back can fail once the claim is made.
        let (stored, described) = tokio::join!(self.own_request(&key, &id), self.store.get_with_state(&key));
        let (request, (described, mut session)) = (stored?.request, described?);
        caller.may_handle(&request, true)?;
        if request.session_id != asked.session_id {
            return Err(validate::invalid("session_id must be the request's own"));
        }
        match self
            .commit(caller, &mut session, |change| change.claim_call(&id, &claim, &asked.worker))
            .await?
        {
            Claimed::Now => {}
            Claimed::Before => {
                let held = v1::ClaimRef { request_id: asked.request_id, claim_id: asked.claim_id };
                if !self.store.renew_claims(&caller.tenant, &[held]).await?.is_empty() {
                    return Err(ErrorReason::ClaimLost.because("the claim has lapsed"));
                }
            }
            Claimed::TooLate => return Err(ErrorReason::RequestClosed.because("the request is over")),
        }
        Ok(v1::ClaimCallResponse {
            request: Some(v1::Request { claimed: true, ..request }),
            subject: described.subject,
            context: described.context,
            trace_parent: session.state.trace_parent,
            lease: claim.lease.try_into().ok(),
            renew_interval: settings.claim_renewal_interval().try_into().ok(),
        })
    }

    pub async fn renew_claims(
        &self,
        caller: &Caller,
        request: v1::RenewClaimsRequest,
    ) -> Result<v1::RenewClaimsResponse, v1::Error> {
        validate::at_most("claims", request.claims.len(), MAX_RENEWED, "entries")?;
        for claim in &request.claims {
            check_id("claims.request_id", &claim.request_id)?;
            check_id("claims.claim_id", &claim.claim_id)?;
        }
        Ok(v1::RenewClaimsResponse { ended: self.store.renew_claims(&caller.tenant, &request.claims).await? })
    }
}
