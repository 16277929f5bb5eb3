//! Tells the session what the configuration says of its next step.

use rewake_api::v1::Error;
use rewake_config::ModelSettings;
use rewake_session::{AgentFacts, ModelLimits, PendingInput, State, StepPlan, Transcript};

use crate::Runner;

pub fn limits(settings: &ModelSettings) -> ModelLimits {
    ModelLimits { context_window: settings.context_window, max_output_tokens: settings.max_output_tokens }
}

impl Runner {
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
