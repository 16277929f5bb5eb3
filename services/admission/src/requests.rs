//! The inbox of requests, and replies to them.

use rewake_api::{
    Scope, check_id,
    v1::{self, ErrorReason, RequestState, reply},
};
use rewake_common::{Caller, paging::List};
use rewake_session::{RequestId, SessionKey, check_answer, judge_closed};
use rewake_store::{Error, RequestFilter, StoredRequest};
use tonic::Status;

use crate::{Admission, validate};

const REQUESTS: List = List("requests");

impl Admission {
    pub async fn get_request(
        &self,
        caller: &Caller,
        request: v1::GetRequestRequest,
    ) -> Result<v1::Request, Status> {
        let id = RequestId::new(check_id("request_id", &request.request_id)?);
        Ok(self.own_request(&caller.session(&request.session_id)?, &id).await?.request)
    }

    async fn own_request(&self, key: &SessionKey, id: &RequestId) -> Result<StoredRequest, Error> {
        if let Some(stored) = self.store.find_request(key, id).await? {
            return Ok(stored);
        }
        // If the session is unknown too, that is the better error.
        self.store.load(key).await?;
        Err(ErrorReason::RequestNotFound.because(format!("the session has no request {id:?}")).into())
    }

    pub async fn list_requests(
        &self,
        caller: &Caller,
        request: v1::ListRequestsRequest,
    ) -> Result<v1::ListRequestsResponse, Status> {
        validate::optional_id("tool", &request.tool)?;
        let page = REQUESTS.request(request.page_size, &request.page_token)?;
        let filter = RequestFilter {
            session_id: Some(request.session_id).filter(|id| !id.is_empty()),
            state: validate::known_or_any("state", request.state)?,
            kind: validate::known_or_any("kind", request.kind)?,
            tool: Some(request.tool).filter(|tool| !tool.is_empty()),
            start: validate::time("start_time", request.start_time)?,
            end: validate::time("end_time", request.end_time)?,
        };
        if let Some(id) = &filter.session_id {
            self.store.load(&caller.session(id)?).await?;
        }
        let page = self.store.list_requests(&caller.tenant, &filter, &page).await?;
        Ok(v1::ListRequestsResponse { requests: page.items, next_page_token: REQUESTS.token(page.next) })
    }

    pub async fn reply(&self, caller: &Caller, request: v1::ReplyRequest) -> Result<v1::Request, Status> {
        let (key, id) = (
            caller.session(&request.session_id)?,
            RequestId::new(check_id("request_id", &request.request_id)?),
        );
        let mut stored = self.own_request(&key, &id).await?;
        let reply = request
            .reply
            .filter(|reply| reply.kind.is_some())
            .ok_or_else(|| validate::invalid("reply is required"))?;
        if stored.request.state() == RequestState::Open {
            check_answer(&stored.request, &reply)?;
            self.commit(caller, &mut self.store.load(&key).await?, |change| change.reply(&id, &reply))
                .await?;
            // Another reply may have come first.
            stored = self.own_request(&key, &id).await?;
        }
        judge_closed(stored.request.state(), &stored.reply_digest, &reply)?;
        Ok(stored.request)
    }
}

/// Whoever may prompt may also answer a question or give a client-side tool's result. An application that
/// does so then needs no key that could approve.
pub fn lesser_scope(request: &v1::ReplyRequest) -> Option<Scope> {
    let kind = request.reply.as_ref()?.kind.as_ref()?;
    matches!(kind, reply::Kind::Answer(_) | reply::Kind::Output(_) | reply::Kind::Error(_))
        .then_some(Scope::Prompt)
}
