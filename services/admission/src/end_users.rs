//! Making end users' tokens, and checking that a session is theirs.

use rewake_access::{Caller, Reach};
use rewake_api::v1::{self, ErrorReason};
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
        let (Some(user), Reach::Sees(id) | Reach::Changes(id) | Reach::Starts { id, .. }) =
            (caller.end_user(), &caller.reach)
        else {
            return Ok(None);
        };
        let (key, may_create) =
            (caller.session(id)?, matches!(caller.reach, Reach::Starts { creates: true, .. }));
        match self.store.load(&key).await {
            Ok(session) if user.owns(&key.id, &session.state) => {
                if !matches!(caller.reach, Reach::Sees(_)) {
                    user.may_change(&session.state)?;
                }
            }
            Ok(_) if may_create => {
                return Err(ErrorReason::SessionConflict.because("the session id is taken"));
            }
            Ok(_) => return Err(Error::no_session(&key).into()),
            Err(error) if may_create && error.reason() == ErrorReason::SessionNotFound => {}
            Err(error) => return Err(error.into()),
        }
        if !matches!(caller.reach, Reach::Starts { .. }) {
            return Ok(None);
        }
        let (turn, most) =
            (self.quotas.await_turn(caller.account()).await, self.config.admission.max_subject_turns);
        if self.store.turns_under_way(&key, &user.subject, most).await? >= most {
            let message =
                format!("the end user has reached max_subject_turns, which is {most}; wait for an answer");
            return Err(ErrorReason::LimitReached.because(message));
        }
        Ok(Some(turn))
    }
}
