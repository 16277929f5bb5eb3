//! Tells the session what the configuration says of its next step, and of the calls that it hands on.

use rewake_api::v1::{Error, ErrorReason};
use rewake_config::{Agent, ModelSettings, Permission, ToolSource};
use rewake_session::{
    AgentFacts, Destination, Handover, ModelLimits, PendingInput, State, StepPlan, TenantId, Terms,
    Transcript,
};

use crate::Runner;

pub fn limits(settings: &ModelSettings) -> ModelLimits {
    ModelLimits { context_window: settings.context_window, max_output_tokens: settings.max_output_tokens }
}

/// A call that waited for its approval may meet a newer agent.
pub fn terms(agent: Option<&Agent>, call: &Handover) -> Result<Terms, Error> {
    let has_tool = |agent: &&Agent| {
        let (is_listed, own, source) = match &call.to {
            Destination::Pool(pool) => {
                (agent.pools.iter().any(|it| pool == it), Permission::Ask, ToolSource::Pool(pool.as_str()))
            }
            Destination::Child(task) => {
                (agent.subagents.contains(&task.agent), Permission::Allow, ToolSource::Other)
            }
        };
        is_listed && agent.permission(&[&call.tool], own, source) != Permission::Deny
    };
    let gone =
        || ErrorReason::ToolUnknown.because(format!("The tool {:?} is no longer available.", call.tool));
    let agent = agent.filter(has_tool).ok_or_else(gone)?;
    Ok(Terms {
        timeout: agent.request_timeout,
        max_children: agent.max_children,
        max_depth: agent.max_depth as i32,
    })
}

impl Runner {
    pub(crate) fn plan(
        &self,
        tenant: &TenantId,
        agent: &Agent,
        state: &State,
        context: &Transcript,
        inputs: &[PendingInput],
    ) -> Result<StepPlan, Error> {
        // The operator may have forbidden it since it was chosen.
        if let Some(chosen) = &state.model {
            self.config
                .tenants
                .check_model(tenant.as_str(), chosen)
                .map_err(|why| ErrorReason::UnknownModel.because(why))?;
        }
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
