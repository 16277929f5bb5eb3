//! Making end users' tokens, and checking that a session is theirs.

use rewake_access::{Caller, Reach};
use rewake_api::v1::{self, ErrorReason, SessionStatus};
use rewake_store::Error;
use tokio::sync::OwnedMutexGuard;

use crate::Admission;

impl Admission {
    pub async fn create_token(
        &self,
        caller: &Caller,
        request: v1::CreateTokenRequest,
    ) -> Result<v1::Token, v1::Error> {
        caller.make_token(request).await
    }

    /// A session's subject never changes, so this holds for the whole call. The guard must last until its turn has started.
    pub async fn check_reach(&self, caller: &Caller) -> Result<Option<OwnedMutexGuard<()>>, v1::Error> {
        let (Some(user), reach) = (caller.end_user(), &caller.reach) else { return Ok(None) };
        let (Reach::Sees(id) | Reach::Changes(id) | Reach::Answers(id) | Reach::Starts { id, .. }) = reach
        else {
            return Ok(None);
        };
        let (mut key, may_create) =
            (caller.session(id)?, matches!(reach, Reach::Starts { creates: true, .. }));
        let mut state = match self.store.load(&key).await {
            Ok(session) if user.owns(&key.id, &session.state) => Some(session.state),
            Ok(_) if may_create => {
                return Err(ErrorReason::SessionConflict.because("the session id is taken"));
            }
            Ok(_) => return Err(Error::no_session(&key).into()),
            Err(error) if may_create && error.reason() == ErrorReason::SessionNotFound => None,
            Err(error) => return Err(error.into()),
        };
        if let (Reach::Answers(_), Some(link)) =
            (reach, state.as_ref().and_then(|state| state.caller.as_ref()))
        {
            key = caller.session(&link.root_session_id)?;
            state = Some(self.store.load(&key).await?.state);
        }
        if let Some(state) = state.as_ref().filter(|_| !matches!(reach, Reach::Sees(_))) {
            user.may_change(state)?;
        }
        let is_at_work =
            state.is_some_and(|state| matches!(state.status(), SessionStatus::Due | SessionStatus::Running));
        if is_at_work || matches!(reach, Reach::Sees(_) | Reach::Changes(_)) {
            return Ok(None);
        }
        let (turn, most) =
            (self.quotas.await_turn(caller.account()).await, self.config.admission.max_subject_turns);
        if self.store.turns_under_way(&key, &user.subject).await? >= most {
            let message =
                format!("the end user has reached max_subject_turns, which is {most}; wait for an answer");
            return Err(ErrorReason::LimitReached.because(message));
        }
        Ok(Some(turn))
    }
}
