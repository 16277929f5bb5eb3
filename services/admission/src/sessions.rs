//! Forking, reading, listing and deleting sessions, and erasing all of a subject's.

use rewake_access::{Caller, denied, validate};
use rewake_api::{
    check_id,
    v1::{self, ErrorReason, Outcome},
};
use rewake_common::{new_id, paging::List};
use rewake_session::{Change, MessageId};
use rewake_store::SessionFilter;

use crate::Admission;

const SESSIONS: List = List("sessions");
const ACTIVE_SESSIONS: List = List("active-sessions");
/// How often an update is tried on a session whose labels keep changing in between.
const TRIES: usize = 10;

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
        if caller.end_user().is_some() {
            let standings = self.catalog.standings(&caller.tenant, parent.key.id.as_str(), "").await?;
            if standings.iter().any(|standing| standing.budget.scope() == v1::BudgetScope::Session) {
                return Err(denied("a fork of a session that has a budget"));
            }
        }
        let fork = self.store.fork_session(&parent, last_message.as_ref(), &key, &caller.origin).await?;
        if fork.parent_session_id != request.session_id || fork.subject != parent.state.subject {
            let message = format!("the session {:?} exists and is not a fork of {:?}", key.id, parent.key.id);
            return Err(ErrorReason::SessionConflict.because(message));
        }
        Ok(fork)
    }

    pub async fn update_session(
        &self,
        caller: &Caller,
        request: v1::UpdateSessionRequest,
    ) -> Result<v1::Session, v1::Error> {
        let v1::UpdateSessionRequest { session_id, title, set_labels, remove_labels } = request;
        validate::one_line("title", title.as_deref().unwrap_or_default())?;
        let key = caller.session(&session_id)?;
        for _ in 0..TRIES {
            let (described, mut session) = self.store.get_with_state(&key).await?;
            let (mut labels, seen) = (described.labels.clone(), session.state.labels.clone());
            remove_labels.iter().for_each(|key| drop(labels.remove(key)));
            labels.extend(set_labels.clone());
            validate::text_map("labels", &labels)?;
            if labels == described.labels && title.as_ref().is_none_or(|title| *title == described.title) {
                return Ok(described);
            }
            let updated = v1::SessionUpdated { title: title.clone(), labels };
            let update = |change: &mut Change| {
                Ok((change.state().labels == seen).then(|| change.update(updated.clone())))
            };
            if self.commit(caller, &mut session, update).await?.is_some() {
                return Ok(self.store.get_session(&key).await?);
            }
        }
        Err(ErrorReason::RateLimited.because("the labels are being changed by other calls; try again"))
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
        validate::optional_id("agent", &request.agent)?;
        validate::one_line("search", &request.search)?;
        validate::optional_id("caller_session_id", &request.caller_session_id)?;
        validate::text_map("labels", &request.labels)?;
        let filter = SessionFilter {
            status: validate::known_or_any("status", request.status)?,
            subject: request.subject,
            labels: request.labels,
            with_children: request.include_children,
            by_activity: request.by_activity,
            caller: Some(request.caller_session_id).filter(|id| !id.is_empty()),
            outcome: validate::known_or_any("last_outcome", request.last_outcome)?,
            reason: validate::known_or_any("last_error_reason", request.last_error_reason)?,
            start: validate::time("error_start_time", request.error_start_time)?,
            end: validate::time("error_end_time", request.error_end_time)?,
            waits_for: validate::known_or_any("waits_for", request.waits_for)?,
            active_start: validate::time("active_start_time", request.active_start_time)?,
            active_end: validate::time("active_end_time", request.active_end_time)?,
            search: Some(request.search).filter(|text| !text.is_empty()),
            agent: Some(request.agent).filter(|name| !name.is_empty()),
        };
        if !matches!(filter.outcome, None | Some(Outcome::Answered | Outcome::Failed | Outcome::Interrupted))
        {
            return Err(validate::invalid("last_outcome must be answered, failed or interrupted"));
        }
        if filter.by_activity && (filter.with_children || filter.caller.is_some()) {
            return Err(validate::invalid("by_activity lists no children"));
        }
        let list = if filter.by_activity { ACTIVE_SESSIONS } else { SESSIONS };
        let page = list.request(request.page_size, &request.page_token)?;
        let page = self.store.list_sessions(&caller.tenant, &filter, &page).await?;
        Ok(v1::ListSessionsResponse { sessions: page.items, next_page_token: list.token(page.next) })
    }
}
