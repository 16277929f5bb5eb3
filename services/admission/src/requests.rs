//! The inbox of requests, and replies to them.

use rewake_access::{Caller, validate};
use rewake_api::{
    check_id,
    v1::{self, ErrorReason, RequestState},
};
use rewake_common::paging::List;
use rewake_session::{ClaimId, RequestId, SessionKey, check_answer, judge_closed};
use rewake_store::{Error, RequestFilter, StoredRequest};

use crate::Admission;

const REQUESTS: List = List("requests");

impl Admission {
    pub async fn get_request(
        &self,
        caller: &Caller,
        request: v1::GetRequestRequest,
    ) -> Result<v1::Request, v1::Error> {
        let id = RequestId::new(check_id("request_id", &request.request_id)?);
        Ok(self.own_request(&caller.session(&request.session_id)?, &id).await?.request)
    }

    pub async fn own_request(&self, key: &SessionKey, id: &RequestId) -> Result<StoredRequest, Error> {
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
    ) -> Result<v1::ListRequestsResponse, v1::Error> {
        validate::optional_id("subject", &request.subject)?;
        validate::optional_id("tool", &request.tool)?;
        let page = REQUESTS.request(request.page_size, &request.page_token)?;
        let mut filter = RequestFilter {
            session_id: None,
            root_id: None,
            subject: Some(request.subject).filter(|subject| !subject.is_empty()),
            ids: None,
            state: validate::known_or_any("state", request.state)?,
            kind: validate::known_or_any("kind", request.kind)?,
            tool: Some(request.tool).filter(|tool| !tool.is_empty()),
            start: validate::time("start_time", request.start_time)?,
            end: validate::time("end_time", request.end_time)?,
        };
        if !request.session_id.is_empty() {
            let state = self.store.load(&caller.session(&request.session_id)?).await?.state;
            // One session has one subject, which its own index serves better.
            filter.subject.take_if(|subject| *subject == state.subject);
            *(if state.caller.is_some() { &mut filter.session_id } else { &mut filter.root_id }) =
                Some(request.session_id);
        }
        let page = self.store.list_requests(&caller.tenant, &filter, &page).await?;
        Ok(v1::ListRequestsResponse { requests: page.items, next_page_token: REQUESTS.token(page.next) })
    }

    pub async fn reply(&self, caller: &Caller, request: v1::ReplyRequest) -> Result<v1::Request, v1::Error> {
        let (key, id) = (
            caller.session(&request.session_id)?,
            RequestId::new(check_id("request_id", &request.request_id)?),
        );
        validate::optional_id("claim_id", &request.claim_id)?;
        let claim = (!request.claim_id.is_empty()).then(|| ClaimId::new(&request.claim_id));
        let mut stored = self.own_request(&key, &id).await?;
        // It may be a child's.
        let key = caller.session(&stored.request.session_id)?;
        caller.may_handle(&stored.request, claim.is_some())?;
        let reply = request
            .reply
            .filter(|reply| reply.kind.is_some())
            .ok_or_else(|| validate::invalid("reply is required"))?;
        if stored.request.state() == RequestState::Open {
            check_answer(&stored.request, &reply)?;
            let mut session = self.store.load(&key).await?;
            let taken = self.commit(caller, &mut session, |change| change.reply(&id, &reply, claim.as_ref()));
            if let Some(state) = taken.await? {
                return Ok(v1::Request { state: state.into(), claimed: false, ..stored.request });
            }
            // Another reply may have come first.
            stored = self.own_request(&key, &id).await?;
        }
        judge_closed(stored.request.state(), &stored.reply_digest, &reply, claim.as_ref())?;
        Ok(stored.request)
    }
}
