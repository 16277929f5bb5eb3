//! Asks a model for a step's reply, and judges what comes back.

use std::{sync::Arc, time::Duration};

use rewake_api::v1::{self, Error, ErrorReason, event::Kind, part};
use rewake_config::Agent;
use rewake_providers::{Failure, Request};
use rewake_session::{Ask, AttemptFailure, AttemptReport, Remedy, Reply, ReplyPart, Seq, SessionKey, Step};
use rewake_tools::Kit;

use crate::{Runner, activities::Finished, leases::Permit, live::Topic, outage::outlast, output};

/// What every model request starts from.
pub struct Asking {
    pub key: SessionKey,
    pub delay: Duration,
    pub messages: Vec<Arc<v1::Message>>,
    pub permit: Permit,
    pub trace_parent: String,
}

impl Asking {
    /// Waits out the delay, and any lapse of the lease.
    pub async fn ready(&mut self) {
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        self.permit.valid().await;
    }
}

pub struct StepRequest {
    pub step: Step,
    /// The event that announced this attempt.
    pub opened: Seq,
    pub system: Arc<str>,
    /// The event that holds the turn's output schema.
    pub schema: Option<Seq>,
    /// The event that holds the session's client-side tools.
    pub client_tools: Option<Seq>,
    pub topic: Arc<Topic>,
}

/// A failure that no provider had a part in.
pub fn own_failure(error: Error) -> AttemptFailure {
    AttemptFailure { error, remedy: Remedy::None, report: AttemptReport::default() }
}

pub fn unreadable(error: rewake_store::Error) -> AttemptFailure {
    tracing::error!(%error, "cannot read what a request needs");
    own_failure(ErrorReason::Internal.because("The runner cannot read the session; its log has the detail"))
}

impl Runner {
    pub(crate) async fn ask_for_step(self: Arc<Self>, asking: Asking, request: StepRequest) -> Finished {
        Finished::Reply(self.reply(asking, request).await)
    }

    async fn reply(&self, mut asking: Asking, request: StepRequest) -> Result<Reply, AttemptFailure> {
        let StepRequest { step, opened, system, schema, client_tools, topic } = request;
        let agent = self.config.agent(&step.agent).map_err(own_failure)?;
        let (attachments, has_media) = self.load_files(&mut asking, &step.model).await?;
        let client_tools =
            outlast(|| self.store.client_tools(&asking.key, client_tools)).await.map_err(unreadable)?;
        let kit = self.tools.kit(agent, &client_tools).await;
        let tools: Vec<_> = kit.offered().cloned().collect();
        let schema = self.output_schema(&mut asking, schema).await?;
        asking.ready().await;
        let request = Request {
            model: &step.model,
            system: &system,
            messages: &asking.messages,
            tools: &tools,
            tool_use: !step.last_allowed,
            attachments: &attachments,
            max_output_tokens: None,
            output_schema: schema.as_deref(),
            cache_key: &asking.key.to_string(),
        };
        let mut has_output = false;
        let on_fragment = |fragment: rewake_providers::Fragment<'_>| {
            has_output = true;
            topic.streamed(opened, fragment, asking.permit.is_valid());
        };
        let streamed = self.measured_reply(&asking, &request, on_fragment).await;
        let reply = streamed.map_err(|failure| {
            let mut failure = self.classify(failure, &step.model, step.attempts);
            match failure.error.reason() {
                ErrorReason::ModelContextOverflow if agent.auto_compact && !has_output => {
                    failure.remedy = Remedy::Compact
                }
                ErrorReason::ModelRejected if has_media => failure.remedy = Remedy::WithholdFiles,
                _ => {}
            }
            failure
        })?;
        Ok(Reply {
            output: schema.and_then(|schema| output::judge(&schema, &reply.parts, agent.max_output_retries)),
            parts: reply.parts.into_iter().map(|part| vet(&kit, agent, part)).collect(),
            report: AttemptReport {
                finish_reason: reply.finish_reason,
                usage: reply.usage,
                request_id: reply.request_id,
            },
        })
    }

    pub(crate) fn classify(&self, failure: Failure, model: &v1::ModelRef, attempt: i32) -> AttemptFailure {
        let provider = self.config.providers.get(&model.provider);
        let delay =
            provider.and_then(|provider| failure.retry_delay(&provider.retry, attempt.unsigned_abs()));
        let Failure { error, usage, request_id, .. } = failure;
        tracing::warn!(attempt, error = error.message, retry_after = ?delay, "a model request failed");
        let report = AttemptReport { usage, request_id, ..Default::default() };
        AttemptFailure { error, remedy: delay.map_or(Remedy::None, Remedy::Wait), report }
    }

    /// Reads the turn's output schema. If a summary has replaced its prompt, the request repeats it after that.
    async fn output_schema(
        &self,
        asking: &mut Asking,
        admitted: Option<Seq>,
    ) -> Result<Option<String>, AttemptFailure> {
        let Some(seq) = admitted else { return Ok(None) };
        let event = outlast(|| self.store.event_at(&asking.key, seq)).await.map_err(unreadable)?;
        let Some(Kind::InputAdmitted(admitted)) = event.kind else { return Ok(None) };
        let output_schema = admitted.prompt.unwrap_or_default().output_schema;
        if !asking.messages.iter().any(|message| message.id == admitted.input_id) {
            let prompt = Some(v1::Prompt { output_schema: output_schema.clone(), ..Default::default() });
            let kind = Some(v1::message::Kind::User(v1::UserMessage { prompt, ..Default::default() }));
            asking
                .messages
                .insert(asking.messages.len().min(1), Arc::new(v1::Message { kind, ..Default::default() }));
        }
        Ok(Some(output_schema))
    }
}

/// Decides whether a call may be sent, whether it must ask first, and whether it may be sent twice.
fn vet(kit: &Kit, agent: &Agent, mut part: v1::Part) -> ReplyPart {
    let (mut refusal, mut ask) = (None, None);
    if let Some(part::Kind::ToolCall(call)) = &mut part.kind {
        match kit.check(&call.name, &call.arguments) {
            // Providers give `{}` for a call without arguments, so nothing at all means a cut reply.
            Ok(_) if call.arguments.is_empty() => {
                refusal = Some(
                    ErrorReason::ToolInvalidArguments
                        .because("The reply was cut off before this call's arguments."),
                );
            }
            Ok(checked) => {
                call.idempotent = checked.idempotent;
                ask = checked.asks.map(|kind| Ask {
                    kind,
                    allows_always: checked.allows_always,
                    timeout: agent.request_timeout,
                });
            }
            Err(error) => refusal = Some(error),
        }
    }
    ReplyPart { part, refusal, ask }
}
