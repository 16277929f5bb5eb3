//! How the configuration would run a session's next step.

use rewake_api::v1::Error;
use rewake_config::{Agent, ModelSettings};
use rewake_session::{
    BYTES_PER_TOKEN, PendingInput, State, StepPlan, Transcript, prompt_tokens, summary_would_shrink,
};

use crate::Runner;

/// The reserve for a reply where no output cap is set, unless the window is small.
const USUAL_RESERVE: u32 = 16_384;

impl Runner {
    pub(crate) fn plan(
        &self,
        state: &State,
        context: &Transcript,
        inputs: &[PendingInput],
    ) -> Result<StepPlan, Error> {
        let agent = self.config.agent(&state.agent)?;
        let model = state.model.as_ref().unwrap_or(&agent.model);
        let settings = self.config.model(model)?;
        let instructions = state.instructions.and_then(|seq| context.instructions(seq)).unwrap_or_default();
        let separator = if agent.system.is_empty() || instructions.is_empty() { "" } else { "\n\n" };
        let new_system =
            Some([&agent.system, separator, instructions].concat()).filter(|it| *it != **context.told());

        let prompts = inputs.iter().filter_map(|input| context.pending_prompt(input)).map(prompt_tokens);
        let added =
            prompts.sum::<usize>() + new_system.as_ref().map_or(0, |system| system.len() / BYTES_PER_TOKEN);
        Ok(StepPlan {
            model: model.clone(),
            max_steps: agent.max_steps,
            halt_after_crash: agent.halt_after_crash,
            agent_revision: agent.revision.clone(),
            overfull: self.is_overfull(agent, settings, state, context, added),
            new_system,
        })
    }

    fn is_overfull(
        &self,
        agent: &Agent,
        settings: &ModelSettings,
        state: &State,
        context: &Transcript,
        added_tokens: usize,
    ) -> bool {
        let Some(window) = settings.context_window.filter(|_| agent.auto_compact) else { return false };
        let for_reply = settings.max_output_tokens.unwrap_or(USUAL_RESERVE.min(window / 4));
        let room = (window - for_reply.clamp(window / 10, window / 2)) as usize;
        let tool_bytes = self.tools.offered_bytes(agent);
        context.estimated_tokens(tool_bytes / BYTES_PER_TOKEN).saturating_add(added_tokens) > room
            && summary_would_shrink(
                context.messages(),
                &state.current_requests(context.messages()),
                window as usize,
            )
    }
}
