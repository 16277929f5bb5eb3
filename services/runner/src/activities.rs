//! What a runner does to the world, and how each such activity ends.

use std::sync::Arc;

use rewake_api::v1;
use rewake_session::{AttemptFailure, CallId, Change, Reply, Summary};

use crate::{Runner, leases::Permit};

/// How an activity ended.
pub enum Finished {
    Reply(Result<Reply, AttemptFailure>),
    Summary(Result<Summary, AttemptFailure>),
    Call(CallId, v1::ToolResult),
}

impl Finished {
    pub fn record(&self, change: &mut Change) {
        match self {
            Self::Reply(Ok(reply)) => change.replied(reply),
            Self::Reply(Err(failure)) => change.attempt_failed(failure),
            Self::Summary(Ok(summary)) => change.summarised(summary),
            Self::Summary(Err(failure)) => change.summary_failed(failure),
            Self::Call(id, result) => change.finish_call(id, result.clone()),
        }
    }
}

impl Runner {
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
