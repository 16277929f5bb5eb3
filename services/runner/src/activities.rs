//! The two things that a runner does to the world: ask a model, and call a tool.

use std::{sync::Arc, time::Duration};

use rewake_api::v1::{self, Error, ErrorReason, part};
use rewake_config::Agent;
use rewake_providers::{Failure, Request, ToolSpec};
use rewake_session::{Attempt, AttemptFailure, AttemptReport, CallId, Change, Reply, ReplyPart, Step};

use crate::{Runner, leases::Permit, live::Topic};

/// How an activity ended.
pub enum Finished {
    Reply(Reply),
    Failure(AttemptFailure),
    Call(CallId, v1::ToolResult),
}

impl Finished {
    pub fn record(&self, change: &mut Change) {
        match self {
            Self::Reply(reply) => change.replied(reply),
            Self::Failure(failure) => change.attempt_failed(failure),
            Self::Call(id, result) => change.finish_call(id, result.clone()),
        }
    }
}

/// One attempt of a step's model request.
pub struct ModelRequest {
    pub step: Step,
    pub attempt: Attempt,
    pub delay: Duration,
    pub messages: Vec<Arc<v1::Message>>,
    pub topic: Arc<Topic>,
}

impl Runner {
    pub(crate) async fn ask_model(self: Arc<Self>, asked: ModelRequest, mut permit: Permit) -> Finished {
        let ModelRequest { step, attempt, delay, messages, topic } = asked;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        permit.valid().await;
        let agent = match self.config.agent(&step.agent) {
            Ok(agent) => agent,
            Err(error) => {
                return Finished::Failure(AttemptFailure {
                    error,
                    retry_after: None,
                    report: Default::default(),
                });
            }
        };
        let tools = self.tools.offered(agent).into_iter().map(|tool| ToolSpec {
            name: tool.name.clone(),
            description: tool.description.clone(),
            input_schema: tool.input_schema.clone(),
        });
        let request = Request {
            model: &step.model,
            system: &agent.system,
            messages: &messages,
            tools: &tools.collect::<Vec<_>>(),
            tool_use: !step.last_allowed,
        };
        let streamed = self
            .providers
            .reply(&request, &mut |text| topic.streamed(attempt.opened, text, permit.is_valid()))
            .await;
        match streamed {
            Ok(reply) => Finished::Reply(Reply {
                parts: reply.parts.into_iter().map(|part| self.vet(agent, part)).collect(),
                report: AttemptReport {
                    finish_reason: reply.finish_reason,
                    usage: reply.usage,
                    request_id: reply.request_id,
                },
            }),
            Err(failure) => Finished::Failure(self.judge(failure, &step, attempt)),
        }
    }

    fn judge(&self, failure: Failure, step: &Step, attempt: Attempt) -> AttemptFailure {
        let provider = self.config.providers.get(&step.model.provider);
        let retry_after =
            provider.and_then(|it| failure.retry_delay(&it.retry, attempt.number.unsigned_abs()));
        let Failure { error, usage, request_id, .. } = failure;
        tracing::warn!(
            attempt = attempt.number,
            error = error.message,
            ?retry_after,
            "a model request failed"
        );
        AttemptFailure {
            error,
            retry_after,
            report: AttemptReport { usage, request_id, ..Default::default() },
        }
    }

    /// Decides whether a call may be sent, and whether it may be sent twice.
    fn vet(&self, agent: &Agent, mut part: v1::Part) -> ReplyPart {
        let mut refusal = None;
        if let Some(part::Kind::ToolCall(call)) = &mut part.kind {
            match self
                .tools
                .check(agent, &call.name, &call.arguments)
                .and_then(|checked| complete(call, checked))
            {
                Ok(checked) => call.idempotent = checked.idempotent,
                Err(error) => refusal = Some(error),
            }
        }
        ReplyPart { part, refusal }
    }

    pub(crate) async fn call_tool(
        self: Arc<Self>,
        call: v1::ToolCall,
        max_output_bytes: usize,
        mut permit: Permit,
    ) -> Finished {
        permit.valid().await;
        let v1::ToolCall { id, name, arguments, .. } = &call;
        let result = self.tools.call(rewake_tools::Call { id, name, arguments, max_output_bytes }).await;
        Finished::Call(CallId::new(id), result)
    }
}

/// Providers give `{}` for a call without arguments, so nothing at all means that the reply was cut here.
fn complete<T>(call: &v1::ToolCall, checked: T) -> Result<T, Error> {
    if call.arguments.is_empty() {
        return Err(
            ErrorReason::ToolInvalidArguments.because("The reply was cut off before this call's arguments.")
        );
    }
    Ok(checked)
}
