//! Asks a model for a step's completion, and judges what comes back.

use std::{sync::Arc, time::Duration};

use rewake_api::{
    Blame, TaskArguments,
    v1::{self, ErrorReason, event::Kind, part},
};
use rewake_common::Found;
use rewake_config::Agent;
use rewake_providers::Request;
use rewake_session::{
    Ask, AttemptFailure, AttemptReport, Completion, CompletionPart, History, Refusal, Seq, SessionKey, Step,
};
use rewake_tools::Kit;

use crate::{
    Runner, activities::Finished, leases::Permit, live::Topic, outage::outlast, output, setbacks::Seen,
};

/// What every model request starts from.
pub struct Asking {
    pub key: SessionKey,
    /// These two tell which budgets bind it.
    pub root: String,
    pub subject: String,
    pub delay: Duration,
    pub messages: Vec<Arc<v1::Message>>,
    pub permit: Permit,
    pub trace_parent: String,
}

impl Asking {
    /// Waits out the delay before a retry.
    pub async fn pause(&self) {
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
    }
}

pub struct StepRequest {
    pub step: Step,
    pub agent: Found,
    /// The tree has room for another level.
    pub may_delegate: bool,
    /// The event that announced this attempt.
    pub opened: Seq,
    pub system: Arc<str>,
    /// The event that holds the turn's output schema.
    pub schema: Option<Seq>,
    /// The event that holds the session's client-side tools.
    pub client_tools: Option<Seq>,
    pub topic: Arc<Topic>,
}

pub fn report_of(completion: &rewake_providers::Completion, seen: Seen) -> AttemptReport {
    AttemptReport {
        traffic: seen.traffic,
        finish_reason: completion.finish_reason,
        usage: completion.usage,
        request_id: completion.request_id.clone(),
        ..Default::default()
    }
}

pub fn unreadable(error: rewake_store::Error) -> AttemptFailure {
    tracing::error!(%error, "cannot read what a request needs");
    ErrorReason::Internal.because("The runner cannot read the session; its log has the detail").into()
}

impl Runner {
    pub(crate) async fn ask_for_step(self: Arc<Self>, asking: Asking, request: StepRequest) -> Finished {
        Finished::Completion(self.completion(asking, request).await)
    }

    async fn completion(
        &self,
        mut asking: Asking,
        request: StepRequest,
    ) -> Result<Completion, AttemptFailure> {
        let StepRequest { step, agent, may_delegate, opened, system, schema, client_tools, topic } = request;
        let (agent, settings) = (&*agent?, self.config.model(&step.model)?);
        let fallback = step.next_model(&agent.fallback_models);
        asking.pause().await;
        if let Some(failure) = self.skip_if_down(&step.model, fallback) {
            return Err(failure);
        }
        let mut history = History::for_step(std::mem::take(&mut asking.messages), &step.model);
        let so_far = history.completion_so_far();
        if let Some(note) = step.note_to_model() {
            history.add_note(note);
        }
        let attachments = self.load_files(&asking.key, &mut history, &step.model).await?;
        let client_tools =
            outlast(|| self.store.client_tools(&asking.key, client_tools)).await.map_err(unreadable)?;
        let pools =
            outlast(|| self.store.pools(&asking.key.tenant, &agent.pools)).await.map_err(unreadable)?;
        let pools: Vec<_> = pools.iter().map(|pool| (pool.name.as_str(), pool.tools.as_slice())).collect();
        let subagents = if may_delegate { agent.subagents.as_slice() } else { &[] };
        let subagents = self.subagents(&asking.key.tenant, subagents).await.map_err(unreadable)?;
        let kit = self.tools.kit(agent, &subagents, &pools, &client_tools).await?;
        let tools: Vec<_> = kit.offered().cloned().collect();
        let schema = self.output_schema(&asking.key, schema).await?;
        self.check_budgets(&asking, &step.model, fallback).await?;
        asking.permit.valid().await;
        let request = Request {
            model: &step.model,
            system: &system,
            messages: &history.messages,
            tools: &tools,
            tool_use: !step.last_allowed,
            attachments: &attachments,
            max_output_tokens: None,
            // The provider's own mode would have the model start its value again.
            output_schema: schema.as_deref().filter(|_| so_far.is_empty()),
            cache_key: &asking.key.to_string(),
        };
        let mut seen = Seen::default();
        seen.traffic.tool_bytes = kit.offered_bytes() as i64;
        let on_fragment = |fragment: rewake_providers::Fragment<'_>| {
            if !seen.has_begun {
                self.breakers.answered(&step.model);
            }
            seen.add(&fragment);
            topic.streamed(opened, fragment, asking.permit.is_valid());
        };
        let streamed = self.measured_completion(&asking, &request, on_fragment).await;
        let remedies = |reason, blame| {
            history.remedies(Refusal { reason, blame, after_output: seen.has_begun }, agent.auto_compact)
        };
        let mut completion = streamed.map_err(|failure| {
            let remedies = remedies(failure.error.reason(), failure.blame);
            AttemptFailure { remedies, ..self.classify(failure, &asking.key, &step.model, fallback, seen) }
        })?;
        rewake_session::drop_restart(&so_far, &mut completion.parts);
        let is_filtered = completion.finish_reason == v1::FinishReason::ContentFilter;
        Ok(Completion {
            output: schema.and_then(|schema| {
                output::judge(&schema, so_far, &completion.parts, agent.max_output_retries)
            }),
            is_capped: settings.caps_output(),
            remedies: if is_filtered {
                remedies(ErrorReason::ModelFiltered, Blame::Unclear)
            } else {
                Vec::new()
            },
            report: report_of(&completion, seen),
            parts: completion.parts.into_iter().map(|part| vet(&kit, agent, part)).collect(),
        })
    }

    async fn output_schema(
        &self,
        key: &SessionKey,
        admitted: Option<Seq>,
    ) -> Result<Option<String>, AttemptFailure> {
        let Some(seq) = admitted else { return Ok(None) };
        let event = outlast(|| self.store.event_at(key, seq)).await.map_err(unreadable)?;
        let Some(Kind::InputAdmitted(admitted)) = event.kind else { return Ok(None) };
        Ok(admitted.prompt.map(|prompt| prompt.output_schema))
    }
}

/// Decides whether a call may be sent, whether it must ask first, and whether it may be sent twice.
fn vet(kit: &Kit, agent: &Agent, mut part: v1::Part) -> CompletionPart {
    let (mut refusal, mut ask) = (None, None);
    if let Some(part::Kind::ToolCall(call)) = &mut part.kind {
        match kit.check(&call.name, &call.arguments) {
            Ok(checked) => {
                call.idempotent = checked.idempotent;
                call.delegation = kit.delegates(&call.name).then(|| delegation(&call.arguments));
                call.pool = kit.pool_of(&call.name).unwrap_or_default().into();
                ask = checked.asks.map(|kind| Ask {
                    kind,
                    allows_always: checked.allows_always,
                    end_user_approves: agent.end_user_approves(&call.name),
                    timeout: agent.request_timeout,
                });
            }
            Err(error) => refusal = Some(error),
        }
    }
    CompletionPart { part, refusal, ask }
}

fn delegation(arguments: &str) -> v1::Delegation {
    let TaskArguments { agent, session_id, background, prompt: _ } = TaskArguments::read(arguments);
    // Postgres takes no U+0000, and no id has a control character.
    v1::Delegation { agent, session_id: session_id.replace(char::is_control, "?"), background }
}
