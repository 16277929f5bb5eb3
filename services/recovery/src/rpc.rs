//! The operator's gRPC surface.

use std::sync::Arc;

use rewake_access::{Caller, validate};
use rewake_api::{
    check_id,
    v1::{self, recovery_server},
};
use rewake_common::{Wake, authorize, paging::List};
use rewake_session::{Change, SessionKey, TenantId};
use rewake_store::{Backoff, Error, FeedCursor, Writer};
use tonic::{Request, Response, Status};

use crate::Recovery;

const QUARANTINED: List = List("quarantined");
const DELIVERIES: List = List("deliveries");

pub struct Service(pub(crate) Arc<Recovery>);

macro_rules! rpcs {
    ($($name:ident($request:ident) => $response:ident;)*) => {
        #[tonic::async_trait]
        impl recovery_server::Recovery for Service {
            $(async fn $name(&self, request: Request<v1::$request>) -> Result<Response<v1::$response>, Status> {
                let (caller, request) = authorize(request)?;
                Ok(Response::new(self.0.$name(&caller, request).await?))
            })*
        }
    };
}

rpcs! {
    recover(RecoverRequest) => RecoverResponse;
    get_status(GetStatusRequest) => GetStatusResponse;
    list_quarantined(ListQuarantinedRequest) => ListQuarantinedResponse;
    retry_quarantined(RetryQuarantinedRequest) => RetryQuarantinedResponse;
    discard_quarantined(DiscardQuarantinedRequest) => DiscardQuarantinedResponse;
    list_deliveries(ListDeliveriesRequest) => ListDeliveriesResponse;
    retry_deliveries(RetryDeliveriesRequest) => RetryDeliveriesResponse;
}

impl Recovery {
    async fn recover(&self, _: &Caller, _: v1::RecoverRequest) -> Result<v1::RecoverResponse, v1::Error> {
        let now = self.store.now().await?;
        Ok(self.pass(Some(now), Backoff::Skip).await?.counts)
    }

    async fn get_status(
        &self,
        _: &Caller,
        _: v1::GetStatusRequest,
    ) -> Result<v1::GetStatusResponse, v1::Error> {
        Ok(self.store.cluster_status().await?.counts)
    }

    async fn list_quarantined(
        &self,
        _: &Caller,
        request: v1::ListQuarantinedRequest,
    ) -> Result<v1::ListQuarantinedResponse, v1::Error> {
        let page = QUARANTINED.request(request.page_size, &request.page_token)?;
        let page = self.store.list_quarantined(&page).await?;
        Ok(v1::ListQuarantinedResponse {
            sessions: page.items,
            next_page_token: QUARANTINED.token(page.next),
        })
    }

    async fn retry_quarantined(
        &self,
        caller: &Caller,
        request: v1::RetryQuarantinedRequest,
    ) -> Result<v1::RetryQuarantinedResponse, v1::Error> {
        self.lift(caller, request.session, Change::retry_quarantined).await?;
        Ok(v1::RetryQuarantinedResponse {})
    }

    async fn discard_quarantined(
        &self,
        caller: &Caller,
        request: v1::DiscardQuarantinedRequest,
    ) -> Result<v1::DiscardQuarantinedResponse, v1::Error> {
        self.lift(caller, request.session, Change::discard_quarantined).await?;
        Ok(v1::DiscardQuarantinedResponse {})
    }

    async fn list_deliveries(
        &self,
        _: &Caller,
        request: v1::ListDeliveriesRequest,
    ) -> Result<v1::ListDeliveriesResponse, v1::Error> {
        let page = DELIVERIES.request(request.page_size, &request.page_token)?;
        let page =
            self.store.list_deliveries(self.known_webhook(&request.webhook)?, request.failed, &page).await?;
        Ok(v1::ListDeliveriesResponse {
            deliveries: page.items,
            next_page_token: DELIVERIES.token(page.next),
        })
    }

    async fn retry_deliveries(
        &self,
        _: &Caller,
        request: v1::RetryDeliveriesRequest,
    ) -> Result<v1::RetryDeliveriesResponse, v1::Error> {
        let foreign = || validate::invalid("id is not a delivery's webhook-id");
        let only = (!request.id.is_empty())
            .then(|| FeedCursor::parse(&request.id).ok_or_else(foreign))
            .transpose()?;
        let retried = self.store.retry_deliveries(self.known_webhook(&request.webhook)?, only).await?;
        Ok(v1::RetryDeliveriesResponse { retried })
    }

    fn known_webhook<'a>(&self, name: &'a str) -> Result<&'a str, v1::Error> {
        let known = &self.config.webhooks;
        let unknown = || {
            validate::invalid(format!("webhook is {name:?}, and the configuration has {:?}", known.keys()))
        };
        known.contains_key(name).then_some(name).ok_or_else(unknown)
    }

    async fn lift(
        &self,
        caller: &Caller,
        session: Option<v1::SessionRef>,
        decide: fn(&mut Change) -> Result<(), v1::Error>,
    ) -> Result<(), v1::Error> {
        let v1::SessionRef { tenant, session_id } = session.unwrap_or_default();
        let tenant = if tenant.is_empty() { TenantId::default().to_string() } else { tenant };
        let key = SessionKey::new(
            check_id("session.tenant", &tenant)?,
            check_id("session.session_id", &session_id)?,
        );
        let mut session = self.store.mend_quarantined(&key).await.map_err(explain_damage)?;
        let claim = session.state.execution.as_ref().map(|execution| &execution.id);
        let execution = claim.or(session.state.continuation.as_ref().map(|record| &record.execution));
        let execution = execution.map(ToString::to_string).unwrap_or_default();
        let lifted = self.store.commit(&mut session, Writer::Unleased, |change| {
            change.attribute_to(&caller.origin);
            decide(change)
        });
        lifted.await?;
        tracing::info!(tenant = ?key.tenant, session = ?key.id, ?execution, "an operator ended the quarantine");
        if session.state.is_due() {
            self.runners.wake(vec![Wake::from(key)]).await;
        }
        Ok(())
    }
}

/// Other callers are spared the detail of damaged data, but an operator is the one who must mend it.
fn explain_damage(error: Error) -> v1::Error {
    let Error::Damaged(why) = &error else { return error.into() };
    error.reason().because(format!("the session's log is unreadable and must be restored first: {why}"))
}
