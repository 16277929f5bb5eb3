//! The operator's gRPC surface.

use std::sync::Arc;

use rewake_api::{
    Scope, check_id,
    v1::{self, recovery_server},
};
use rewake_common::{Caller, Wake, paging::List};
use rewake_session::{Change, SessionKey, TenantId};
use rewake_store::{Backoff, Error, Writer};
use tonic::{Request, Response, Status};

use crate::Recovery;

const QUARANTINED: List = List("quarantined");

pub struct Service(pub(crate) Arc<Recovery>);

type Answered<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl recovery_server::Recovery for Service {
    async fn recover(&self, mut request: Request<v1::RecoverRequest>) -> Answered<v1::RecoverResponse> {
        Caller::of(&mut request, Scope::Operator)?;
        let now = self.0.store.now().await?;
        Ok(Response::new(self.0.pass(Some(now), Backoff::Skip).await?.counts))
    }

    async fn get_status(
        &self,
        mut request: Request<v1::GetStatusRequest>,
    ) -> Answered<v1::GetStatusResponse> {
        Caller::of(&mut request, Scope::Operator)?;
        Ok(Response::new(self.0.store.cluster_status().await?))
    }

    async fn list_quarantined(
        &self,
        mut request: Request<v1::ListQuarantinedRequest>,
    ) -> Answered<v1::ListQuarantinedResponse> {
        Caller::of(&mut request, Scope::Operator)?;
        let page = QUARANTINED.request(request.get_ref().page_size, &request.get_ref().page_token)?;
        let page = self.0.store.list_quarantined(&page).await?;
        let next_page_token = QUARANTINED.token(page.next);
        Ok(Response::new(v1::ListQuarantinedResponse { sessions: page.items, next_page_token }))
    }

    async fn retry_quarantined(
        &self,
        mut request: Request<v1::RetryQuarantinedRequest>,
    ) -> Answered<v1::RetryQuarantinedResponse> {
        let caller = Caller::of(&mut request, Scope::Operator)?;
        self.lift(&caller, request.into_inner().session, Change::retry_quarantined).await?;
        Ok(Response::new(v1::RetryQuarantinedResponse {}))
    }

    async fn discard_quarantined(
        &self,
        mut request: Request<v1::DiscardQuarantinedRequest>,
    ) -> Answered<v1::DiscardQuarantinedResponse> {
        let caller = Caller::of(&mut request, Scope::Operator)?;
        self.lift(&caller, request.into_inner().session, Change::discard_quarantined).await?;
        Ok(Response::new(v1::DiscardQuarantinedResponse {}))
    }
}

impl Service {
    async fn lift(
        &self,
        caller: &Caller,
        session: Option<v1::SessionRef>,
        decide: fn(&mut Change) -> Result<(), v1::Error>,
    ) -> Result<(), Status> {
        let v1::SessionRef { tenant, session_id } = session.unwrap_or_default();
        let tenant = if tenant.is_empty() { TenantId::default().to_string() } else { tenant };
        let key = SessionKey::new(
            check_id("session.tenant", &tenant)?,
            check_id("session.session_id", &session_id)?,
        );
        let mut session = self.0.store.mend_quarantined(&key).await.map_err(explain_damage)?;
        let claim = session.state.execution.as_ref().map(|execution| &execution.id);
        let execution = claim.or(session.state.continuation.as_ref().map(|record| &record.execution));
        let execution = execution.map(ToString::to_string).unwrap_or_default();
        let lifted = self.0.store.commit(&mut session, Writer::Unleased, |change| {
            change.attribute_to(&caller.origin);
            decide(change)
        });
        lifted.await?;
        tracing::info!(tenant = ?key.tenant, session = ?key.id, ?execution, "an operator ended the quarantine");
        if session.state.is_due() {
            self.0.runners.wake(vec![Wake::from(key)]).await;
        }
        Ok(())
    }
}

/// Other callers are spared the detail of damaged data, but an operator is the one who must mend it.
fn explain_damage(error: Error) -> Status {
    let Error::Damaged(why) = &error else { return error.into() };
    error
        .reason()
        .because(format!("the session's log is unreadable and must be restored first: {why}"))
        .into()
}
