//! The calls on a session that several commands make. Each is safe to repeat.

use anyhow::Result;
use rewake_api::v1::{
    CompactRequest, GetSessionRequest, InterruptRequest, ModelRef, Session, SetInstructionsRequest,
    SwitchAgentRequest, SwitchModelRequest,
};

use super::Connection;
use crate::{exit::Exit, output::note, visible::shell_word};

/// Ids are made here, so that a request that is sent twice is recorded once.
pub fn new_id(prefix: &str) -> String {
    format!("{prefix}_{:032x}", rand::random::<u128>())
}

/// A call that got no answer may have been recorded, and the id may be one that the user has never seen.
pub fn suggest_repeating(error: &anyhow::Error, id: &str) {
    if Exit::of(error) == Exit::Unreachable {
        note(format_args!("it is safe to repeat this command with --id {}", shell_word(id)));
    }
}

impl Connection {
    pub async fn session(&self, session_id: &str) -> Result<Session> {
        let request = GetSessionRequest { session_id: session_id.into() };
        self.call(async || self.admission().get_session(request.clone()).await).await
    }

    pub async fn interrupt(&self, session_id: &str) -> Result<Session> {
        let request = InterruptRequest { session_id: session_id.into(), idempotency_key: new_id("key") };
        self.call(async || self.admission().interrupt(request.clone()).await).await
    }

    pub async fn compact(&self, session_id: &str) -> Result<Session> {
        let request = CompactRequest { session_id: session_id.into() };
        self.call(async || self.admission().compact(request.clone()).await).await
    }

    pub async fn switch_agent(&self, session_id: &str, agent: &str) -> Result<Session> {
        let request = SwitchAgentRequest { session_id: session_id.into(), agent: agent.into() };
        self.call(async || self.admission().switch_agent(request.clone()).await).await
    }

    /// With no model, the session follows its agent's again.
    pub async fn switch_model(&self, session_id: &str, model: Option<ModelRef>) -> Result<Session> {
        let request = SwitchModelRequest { session_id: session_id.into(), model };
        self.call(async || self.admission().switch_model(request.clone()).await).await
    }

    pub async fn set_instructions(&self, session_id: &str, instructions: String) -> Result<Session> {
        let request = SetInstructionsRequest { session_id: session_id.into(), instructions };
        self.call(async || self.admission().set_instructions(request.clone()).await).await
    }
}
