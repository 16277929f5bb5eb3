//! Starting, stopping and reconfiguring a session.

use rewake_api::{check_id, v1};
use rewake_session::{Change, SessionKey};
use tonic::Status;

use crate::{Admission, rpc::Caller, validate};

impl Admission {
    pub async fn resume(&self, caller: &Caller, request: v1::ResumeRequest) -> Result<v1::Session, Status> {
        self.change(&caller.session(&request.session_id)?, Change::resume).await
    }

    pub async fn interrupt(
        &self,
        caller: &Caller,
        request: v1::InterruptRequest,
    ) -> Result<v1::Session, Status> {
        let key = caller.session(&request.session_id)?;
        let interrupted = self.change(&key, |change| {
            change.interrupt();
            Ok(())
        });
        interrupted.await
    }

    pub async fn switch_agent(
        &self,
        caller: &Caller,
        request: v1::SwitchAgentRequest,
    ) -> Result<v1::Session, Status> {
        let key = caller.session(&request.session_id)?;
        let switched = self.change(&key, |change| {
            self.config.agent(check_id("agent", &request.agent)?)?;
            change.switch_agent(&request.agent);
            Ok(())
        });
        switched.await
    }

    pub async fn switch_model(
        &self,
        caller: &Caller,
        request: v1::SwitchModelRequest,
    ) -> Result<v1::Session, Status> {
        let key = caller.session(&request.session_id)?;
        let switched = self.change(&key, |change| {
            let model = validate::model(&self.config, request.model.clone())?;
            let agent = self.config.agents.get(&change.state().agent);
            change.switch_model(model, agent.map(|agent| &agent.model));
            Ok(())
        });
        switched.await
    }

    /// Commits a change and returns the session as it is afterwards.
    async fn change(
        &self,
        key: &SessionKey,
        decide: impl FnMut(&mut Change) -> Result<(), v1::Error> + Send,
    ) -> Result<v1::Session, Status> {
        self.commit(&mut self.store.load(key).await?, decide).await?;
        Ok(self.store.get_session(key).await?)
    }
}
