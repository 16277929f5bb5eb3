//! Forking, reading, listing and deleting sessions, and erasing all of a subject's.

use rewake_access::{Caller, validate};
use rewake_api::{
    check_id,
    v1::{self, ErrorReason, Outcome},
};
use rewake_common::{new_id, paging::List};
use rewake_session::MessageId;
use rewake_store::SessionFilter;

use crate::Admission;

const SESSIONS: List = List("sessions");

pub fn or_new_id(session_id: String) -> String {
    if session_id.is_empty() { new_id("ses_") } else { session_id }
}

impl Admission {
    pub async fn fork_session(
        &self,
        caller: &Caller,
        request: v1::ForkSessionRequest,
    ) -> Result<v1::Session, v1::Error> {
        validate::optional_id("message_id", &request.message_id)?;
        validate::optional_id("fork_session_id", &request.fork_session_id)?;
        let key = caller.session(&or_new_id(request.fork_session_id))?;
        let last_message = (!request.message_id.is_empty()).then(|| MessageId::new(&request.message_id));
        let parent = self.store.load(&caller.session(&request.session_id)?).await?;
        let fork = self.store.fork_session(&parent, last_message.as_ref(), &key, &caller.origin).await?;
        if fork.parent_session_id != request.session_id {
            let message = format!("the session {:?} exists and is not a fork of {:?}", key.id, parent.key.id);
            return Err(ErrorReason::SessionConflict.because(message));
        }
        Ok(fork)
    }

    pub async fn delete_session(
        &self,
        caller: &Caller,
        request: v1::DeleteSessionRequest,
    ) -> Result<v1::DeleteSessionResponse, v1::Error> {
        let key = caller.session(&request.session_id)?;
        self.store.delete_session(&key, &caller.origin).await?;
        self.tails.get(&key).inspect(|tail| tail.end());
        Ok(v1::DeleteSessionResponse {})
    }

    pub async fn erase_subject(
        &self,
        caller: &Caller,
        request: v1::EraseSubjectRequest,
    ) -> Result<v1::Erasure, v1::Error> {
        self.store.order_erasure(&caller.tenant, check_id("subject", &request.subject)?).await?;
        Ok(v1::Erasure { state: v1::ErasureState::UnderWay.into() })
    }

    pub async fn get_erasure(
        &self,
        caller: &Caller,
        request: v1::GetErasureRequest,
    ) -> Result<v1::Erasure, v1::Error> {
        let state = self.store.erasure_state(&caller.tenant, check_id("subject", &request.subject)?).await?;
        Ok(v1::Erasure { state: state.into() })
    }

    pub async fn get_session(
        &self,
        caller: &Caller,
        request: v1::GetSessionRequest,
    ) -> Result<v1::Session, v1::Error> {
        Ok(self.store.get_session(&caller.session(&request.session_id)?).await?)
    }

    pub async fn list_sessions(
        &self,
        caller: &Caller,
        request: v1::ListSessionsRequest,
    ) -> Result<v1::ListSessionsResponse, v1::Error> {
        validate::optional_id("subject", request.subject.as_deref().unwrap_or_default())?;
        validate::optional_id("caller_session_id", &request.caller_session_id)?;
        validate::text_map("labels", &request.labels)?;
        let filter = SessionFilter {
            status: validate::known_or_any("status", request.status)?,
            subject: request.subject,
            labels: request.labels,
            with_children: request.include_children,
            caller: Some(request.caller_session_id).filter(|id| !id.is_empty()),
            outcome: validate::known_or_any("last_outcome", request.last_outcome)?,
            reason: validate::known_or_any("last_error_reason", request.last_error_reason)?,
            start: validate::time("error_start_time", request.error_start_time)?,
            end: validate::time("error_end_time", request.error_end_time)?,
        };
        if !matches!(filter.outcome, None | Some(Outcome::Answered | Outcome::Failed | Outcome::Interrupted))
        {
            return Err(validate::invalid("last_outcome must be answered, failed or interrupted"));
        }
        let page = SESSIONS.request(request.page_size, &request.page_token)?;
        let page = self.store.list_sessions(&caller.tenant, &filter, &page).await?;
        Ok(v1::ListSessionsResponse { sessions: page.items, next_page_token: SESSIONS.token(page.next) })
    }
}
