//! Asks a model for a step's reply, and judges what comes back.

use std::{collections::HashMap, sync::Arc, time::Duration};

use prost::bytes::Bytes;
use rewake_api::v1::{self, Error, ErrorReason, StepState, event::Kind, part};
use rewake_config::{Agent, Media};
use rewake_providers::{Failure, Request, ToolSpec};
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

fn unreadable(error: rewake_store::Error) -> AttemptFailure {
    tracing::error!(%error, "cannot read what a request needs");
    own_failure(ErrorReason::Internal.because("The runner cannot read the session; its log has the detail"))
}

fn media(file: &v1::File) -> Option<Media> {
    match file.mime_type.split(';').next()?.trim().to_ascii_lowercase().as_str() {
        "application/pdf" => Some(Media::Pdf),
        other => other.starts_with("image/").then_some(Media::Image),
    }
}

/// Has a file only named, even if the request carries the same content for another.
fn leave_out(message: &mut Arc<v1::Message>, index: usize) {
    if let Some(file) = Arc::make_mut(message).files_mut().nth(index) {
        file.attachment_id.clear();
    }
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
        let tools = kit.offered().map(|tool| ToolSpec {
            name: tool.name.clone(),
            description: tool.description.clone(),
            input_schema: tool.input_schema.clone(),
        });
        let tools: Vec<ToolSpec> = tools.collect();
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

    /// Reads the content that the request carries, and says whether any of it is an image or a document.
    ///
    /// Once a model has answered only without those, the ones that it refused stay out of its requests.
    async fn load_files(
        &self,
        asking: &mut Asking,
        model: &v1::ModelRef,
    ) -> Result<(HashMap<String, Bytes>, bool), AttemptFailure> {
        let accepted = &self.config.model(model).map_err(own_failure)?.accepts;
        let (mut ids, mut bytes, mut withheld, mut has_media) = (Vec::new(), 0, false, false);
        for message in asking.messages.iter_mut().rev() {
            withheld |= message.as_assistant().is_some_and(|step| {
                let went_through =
                    matches!(step.state(), StepState::Open | StepState::Completed) || !step.parts.is_empty();
                step.files_withheld && went_through && step.model.as_ref() == Some(model)
            });
            let mut left_out = Vec::new();
            for (index, file) in
                message.files().enumerate().filter(|(_, file)| !file.attachment_id.is_empty())
            {
                let wanted = media(file).is_none_or(|media| !withheld && accepted.contains(&media));
                if wanted && bytes + file.size_bytes <= rewake_api::limits::ATTACHMENT_BYTES as i64 {
                    bytes += file.size_bytes;
                    has_media |= media(file).is_some();
                    ids.push(file.attachment_id.clone());
                } else {
                    left_out.push(index);
                }
            }
            left_out.into_iter().for_each(|index| leave_out(message, index));
        }
        if ids.is_empty() {
            return Ok(Default::default());
        }
        let ids: Vec<&str> = ids.iter().map(String::as_str).collect();
        Ok((outlast(|| self.store.attachments(&asking.key, &ids)).await.map_err(unreadable)?, has_media))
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
