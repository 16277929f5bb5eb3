//! The record of what a model request used.

use rewake_api::v1::{Event, event::Kind};
use rewake_session::State;

use super::types::{CommitRow, UsageRow};

impl UsageRow {
    /// The row for an event that ends a request. A request starts in an earlier commit, so `before` has it.
    pub fn of(commit: &CommitRow, event: &Event, before: &State) -> Option<Self> {
        let (agent, model, tokens, request_id) = match event.kind.as_ref()? {
            Kind::AttemptEnded(ended) => {
                let step = before.step()?;
                (&step.agent, &step.model, ended.usage, &ended.provider_request_id)
            }
            Kind::CompactionEnded(ended) => {
                let compaction = before.context.compaction.as_ref()?;
                (&compaction.agent, &compaction.model, ended.usage, &ended.provider_request_id)
            }
            _ => return None,
        };
        let tokens = tokens.unwrap_or_default();
        Some(Self {
            seq: event.seq,
            subject: before.subject.clone(),
            agent: agent.clone(),
            provider: model.provider.clone(),
            model: model.model.clone(),
            variant: model.variant.clone(),
            purpose: if matches!(event.kind, Some(Kind::CompactionEnded(_))) { "summary" } else { "step" },
            input_tokens: tokens.input_tokens,
            output_tokens: tokens.output_tokens,
            cache_read_tokens: tokens.cache_read_tokens,
            cache_write_tokens: tokens.cache_write_tokens,
            reasoning_tokens: tokens.reasoning_tokens,
            provider_request_id: request_id.clone(),
            trace_id: before.trace_parent.split('-').nth(1).unwrap_or_default().into(),
            ..commit.into()
        })
    }
}
