//! How a session's next step would run, given its agent.

use rewake_api::v1::ModelRef;

use crate::{
    BYTES_PER_TOKEN, ModelLimits, PendingInput, State, Transcript, context::input_tokens,
    summary::summary_would_shrink,
};

/// The reserve for a completion where no output cap is set, unless the window is small.
const USUAL_RESERVE: u32 = 16_384;

/// What the configuration says of the session's agent and model.
pub struct AgentFacts<'a> {
    pub system: &'a str,
    pub revision: &'a str,
    pub max_steps: u32,
    pub halt_after_crash: bool,
    pub auto_compact: bool,
    pub model: &'a ModelRef,
    pub limits: ModelLimits,
    /// The size of the tools' definitions, which is worked out only where it matters.
    pub tool_bytes: &'a dyn Fn() -> usize,
}

#[derive(Clone, Debug, Default)]
pub struct StepPlan {
    pub model: ModelRef,
    pub max_steps: u32,
    pub halt_after_crash: bool,
    pub agent_revision: String,
    /// The system prompt, if it is not what the model was last told.
    pub new_system: Option<String>,
    /// The step would not fit the model's window, and a summary would help.
    pub overfull: bool,
}

impl StepPlan {
    pub fn new(state: &State, context: &Transcript, inputs: &[PendingInput], agent: &AgentFacts<'_>) -> Self {
        let instructions = state.instructions.and_then(|seq| context.instructions(seq)).unwrap_or_default();
        let separator = if agent.system.is_empty() || instructions.is_empty() { "" } else { "\n\n" };
        let new_system =
            Some([agent.system, separator, instructions].concat()).filter(|it| *it != **context.told());

        let prompts = inputs
            .iter()
            .filter_map(|input| context.admission(input))
            .map(|it| input_tokens(it.prompt.as_ref(), &it.skills));
        let added =
            prompts.sum::<usize>() + new_system.as_ref().map_or(0, |system| system.len() / BYTES_PER_TOKEN);
        Self {
            model: agent.model.clone(),
            max_steps: agent.max_steps,
            halt_after_crash: agent.halt_after_crash,
            agent_revision: agent.revision.into(),
            overfull: is_overfull(state, context, added, agent),
            new_system,
        }
    }
}

fn is_overfull(state: &State, context: &Transcript, added_tokens: usize, agent: &AgentFacts<'_>) -> bool {
    let Some(window) = agent.limits.context_window.filter(|_| agent.auto_compact) else { return false };
    let reserve = agent.limits.max_output_tokens.unwrap_or(USUAL_RESERVE.min(window / 4));
    let room = (window - reserve.clamp(window / 10, window / 2)) as usize;
    context.estimated_tokens((agent.tool_bytes)() / BYTES_PER_TOKEN).saturating_add(added_tokens) > room
        && summary_would_shrink(
            context.messages(),
            &state.current_requests(context.messages()),
            window as usize,
        )
}
