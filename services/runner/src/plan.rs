//! Tells the session what the configuration says of its next step, and of its calls to pools.

use std::time::Duration;

use rewake_api::v1::{Error, ErrorReason};
use rewake_config::{ModelSettings, Permission};
use rewake_session::{AgentFacts, Handover, ModelLimits, PendingInput, State, StepPlan, Transcript};

use crate::Runner;

pub fn limits(settings: &ModelSettings) -> ModelLimits {
    ModelLimits { context_window: settings.context_window, max_output_tokens: settings.max_output_tokens }
}

impl Runner {
    /// A call that waited for its approval may meet a newer configuration.
    pub(crate) fn pool_terms(&self, agent: &str, call: &Handover) -> Result<Option<Duration>, Error> {
        let agent = self.config.agents.get(agent).filter(|agent| {
            agent.pools.iter().any(|pool| call.pool == *pool)
                && agent.permission_for(&[&call.tool]) != Some(Permission::Deny)
        });
        let gone =
            || ErrorReason::ToolUnknown.because(format!("The tool {:?} is no longer available.", call.tool));
        Ok(agent.ok_or_else(gone)?.request_timeout)
    }

    pub(crate) fn plan(
        &self,
        state: &State,
        context: &Transcript,
        inputs: &[PendingInput],
    ) -> Result<StepPlan, Error> {
        let agent = self.config.agent(&state.agent)?;
        let model = state.model.as_ref().unwrap_or(&agent.model);
        let facts = AgentFacts {
            system: &agent.system,
            revision: &agent.revision,
            max_steps: agent.max_steps,
            halt_after_crash: agent.halt_after_crash,
            auto_compact: agent.auto_compact,
            limits: limits(self.config.model(model)?),
            tool_bytes: &|| self.tools.offered_bytes(agent),
            model,
        };
        Ok(StepPlan::new(state, context, inputs, &facts))
    }
}
