//! Starting, stopping and reconfiguring a session.

use rewake_access::{Caller, denied, validate};
use rewake_api::{check_id, unpinned, v1};
use rewake_session::{Change, Seq};

use crate::Admission;

impl Admission {
    pub async fn resume(
        &self,
        caller: &Caller,
        request: v1::ResumeRequest,
    ) -> Result<v1::Session, v1::Error> {
        let caller = &caller.with_idempotency_key(&request.idempotency_key)?;
        self.change(caller, &request.session_id, Change::resume).await
    }

    pub async fn retry_turn(
        &self,
        caller: &Caller,
        request: v1::RetryTurnRequest,
    ) -> Result<v1::RetryTurnResponse, v1::Error> {
        if request.last_seq < 0 {
            return Err(validate::invalid("last_seq must not be negative"));
        }
        let caller = &caller.with_idempotency_key(&request.idempotency_key)?;
        let seen = (request.last_seq > 0).then_some(Seq(request.last_seq));
        let mut session = self.store.load(&caller.session(&request.session_id)?).await?;
        let retried =
            self.commit(caller, &mut session, |change| Ok(change.is_retry() || change.retry_turn(seen)));
        Ok(v1::RetryTurnResponse { retried: retried.await? })
    }

    pub async fn interrupt(
        &self,
        caller: &Caller,
        request: v1::InterruptRequest,
    ) -> Result<v1::Session, v1::Error> {
        let caller = &caller.with_idempotency_key(&request.idempotency_key)?;
        let interrupted = self.change(caller, &request.session_id, |change| {
            // That would end the quarantine, which is the operator's to judge.
            if caller.end_user().is_some() {
                change.refuse_if_quarantined()?;
            }
            change.interrupt();
            Ok(())
        });
        interrupted.await
    }

    pub async fn switch_agent(
        &self,
        caller: &Caller,
        request: v1::SwitchAgentRequest,
    ) -> Result<v1::Session, v1::Error> {
        let found = self.catalog.agent(&caller.tenant, check_id("agent", &request.agent)?).await?;
        let switched = self.change(caller, &request.session_id, |change| {
            found.clone()?;
            if caller.end_user().is_some() && unpinned(&change.state().agent).1.is_some() {
                return Err(denied("leaving the revision that the session is pinned to"));
            }
            change.switch_agent(&request.agent);
            Ok(())
        });
        switched.await
    }

    pub async fn switch_model(
        &self,
        caller: &Caller,
        request: v1::SwitchModelRequest,
    ) -> Result<v1::Session, v1::Error> {
        let session = self.store.load(&caller.session(&request.session_id)?).await?;
        let agent = self.catalog.agent(&caller.tenant, &session.state.agent).await?.ok();
        let switched = self.change(caller, &request.session_id, |change| {
            let model = validate::model(&self.config, &caller.tenant, request.model.clone())?;
            let agent = agent.as_ref().filter(|_| change.state().agent == session.state.agent);
            change.switch_model(model, agent.map(|agent| &agent.model));
            Ok(())
        });
        switched.await
    }

    pub async fn set_instructions(
        &self,
        caller: &Caller,
        request: v1::SetInstructionsRequest,
    ) -> Result<v1::Session, v1::Error> {
        validate::instructions(&request.instructions)?;
        let set = self.change(caller, &request.session_id, |change| {
            change.set_instructions(&request.instructions);
            Ok(())
        });
        set.await
    }

    pub async fn set_client_tools(
        &self,
        caller: &Caller,
        request: v1::SetClientToolsRequest,
    ) -> Result<v1::Session, v1::Error> {
        let tools = validate::client_tools(&self.config, request.client_tools)?;
        let mut session = self.store.load(&caller.session(&request.session_id)?).await?;
        let current = self.store.client_tools(&session.key, session.state.client_tools).await?;
        let set = self.commit(caller, &mut session, |change| {
            change.set_client_tools(&tools, &current);
            Ok(())
        });
        set.await?;
        Ok(self.store.get_session(&session.key).await?)
    }

    pub async fn compact(
        &self,
        caller: &Caller,
        request: v1::CompactRequest,
    ) -> Result<v1::Session, v1::Error> {
        self.change(caller, &request.session_id, Change::request_compaction).await
    }

    /// Commits a change, unless the call is a retry that the session knows, and returns the session as it is afterwards.
    async fn change(
        &self,
        caller: &Caller,
        session_id: &str,
        mut decide: impl FnMut(&mut Change) -> Result<(), v1::Error> + Send,
    ) -> Result<v1::Session, v1::Error> {
        let key = &caller.session(session_id)?;
        let once = |change: &mut Change| if change.is_retry() { Ok(()) } else { decide(change) };
        self.commit(caller, &mut self.store.load(key).await?, once).await?;
        Ok(self.store.get_session(key).await?)
    }
}
