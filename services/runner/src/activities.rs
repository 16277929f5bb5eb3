//! What a runner does to the world, and how each such activity ends.

use std::sync::Arc;

use rewake_api::v1;
use rewake_common::telemetry::ToolRun;
use rewake_config::Agent;
use rewake_session::{AttemptFailure, CallId, Change, Completion, SessionKey, Summary};

use crate::{Runner, leases::Permit};

/// How an activity ended.
pub enum Finished {
    Completion(Result<Completion, AttemptFailure>),
    Summary(Result<Summary, AttemptFailure>),
    Call(CallId, v1::ToolResult),
}

impl Finished {
    pub fn record(&self, change: &mut Change) {
        match self {
            Self::Completion(Ok(completion)) => change.completed(completion),
            Self::Completion(Err(failure)) => change.attempt_failed(failure),
            Self::Summary(Ok(summary)) => change.summarised(summary),
            Self::Summary(Err(failure)) => change.summary_failed(failure),
            Self::Call(id, result) => change.finish_call(id, result.clone()),
        }
    }
}

/// A call, and what its tool is told of the session.
pub struct ToolCall {
    pub call: v1::ToolCall,
    pub max_output_bytes: usize,
    pub maybe_sent: bool,
    /// As it is now, if it still is.
    pub agent: Option<Arc<Agent>>,
    pub key: SessionKey,
    pub session: Arc<v1::SessionCreated>,
    pub trace_parent: String,
}

impl Runner {
    pub(crate) async fn call_tool(self: Arc<Self>, asked: ToolCall, mut permit: Permit) -> Finished {
        permit.valid().await;
        let run = ToolRun::start(&asked.trace_parent, &asked.key, &asked.call);
        let call = rewake_tools::Call {
            id: &asked.call.id,
            name: &asked.call.name,
            arguments: &asked.call.arguments,
            max_output_bytes: asked.max_output_bytes,
            maybe_sent: asked.maybe_sent,
            agent: asked.agent.as_deref(),
            tenant: asked.key.tenant.as_str(),
            session_id: asked.key.id.as_str(),
            session: &asked.session,
            trace_parent: &run.trace_parent,
        };
        let result = self.tools.call(call).await;
        run.ended(&result);
        Finished::Call(CallId::new(&asked.call.id), result)
    }
}
