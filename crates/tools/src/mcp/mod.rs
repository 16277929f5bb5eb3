//! An MCP server as a source of tools.

mod connection;
mod entry;
mod http;
mod json;
mod keeper;
mod listing;
mod message;
mod program;
mod python;
mod result;
mod structured;

use std::sync::Arc;

use rewake_api::v1::{ErrorReason, ToolResult};
use rewake_config::{McpServer, Permission};
use rewake_outbound::Clients;
use rmcp::{
    ServiceError,
    model::{CallToolRequestParams, ErrorCode},
};
use tokio::{
    task::JoinSet,
    time::{Instant, timeout_at},
};

use self::connection::Connection;
pub use self::keeper::Keeper;
use crate::{
    arguments,
    call::{BROKEN, Call, UNREACHABLE, failure},
    kit::Entry,
};

pub struct Server {
    keeper: Arc<Keeper>,
    /// Until when steps wait for the first list of tools.
    startup_ends: Instant,
    _keeping: JoinSet<()>,
}

impl Server {
    /// The error completes a sentence that begins with the server's name.
    pub fn start(name: &str, settings: &McpServer, clients: &mut Clients) -> Result<Self, String> {
        let keeper = Arc::new(Keeper::new(name, settings, clients)?);
        let mut keeping = JoinSet::new();
        keeping.spawn(keeper.clone().run());
        Ok(Self { keeper, startup_ends: Instant::now() + settings.startup_wait, _keeping: keeping })
    }

    pub async fn started(&self) {
        if Instant::now() < self.startup_ends {
            let _ = timeout_at(self.startup_ends, self.keeper.listed()).await;
        }
    }

    /// The last known tools.
    pub fn entries(&self) -> Vec<Arc<Entry>> {
        self.keeper.tools().values().map(|tool| tool.entry.clone()).collect()
    }

    pub fn permission(&self, agent: &rewake_config::Agent, name: &str) -> Permission {
        let listed = self.keeper.tools().get(name).map(|tool| tool.entry.permission(agent));
        listed.or_else(|| agent.permission_for(&[name])).unwrap_or(self.keeper.settings.permission)
    }

    pub async fn send(&self, call: Call<'_>) -> ToolResult {
        let Keeper { settings, secrets, .. } = &*self.keeper;
        let limit = call.max_output_bytes.min(settings.max_output_bytes);
        let fail =
            |reason, message, outcome_unknown| failure(reason, secrets.hide(message), limit, outcome_unknown);
        let deadline = Instant::now() + settings.timeout;
        let late = || format!("The tool did not answer within {:?}.", settings.timeout);

        let connection: Arc<Connection> = match timeout_at(deadline, self.keeper.live_connection()).await {
            Ok(Some(connection)) => connection,
            Ok(None) => return call.unsent(ErrorReason::ToolFailed, UNREACHABLE, limit),
            Err(_) => return call.unsent(ErrorReason::ToolTimeout, &late(), limit),
        };
        let Some(name) = self.keeper.tools().get(call.name).map(|tool| tool.own_name.clone()) else {
            return call.no_longer_available();
        };
        let mut params = CallToolRequestParams::new(name);
        match serde_json::from_str(arguments::body(call.arguments)) {
            Ok(arguments) => params.arguments = Some(arguments),
            Err(error) => return fail(ErrorReason::ToolInvalidArguments, error.to_string(), false),
        }
        match timeout_at(deadline, connection.call(params, call.meta())).await {
            Ok(Ok(answer)) => message::call_result(answer)
                .and_then(|answer| result::convert(answer, secrets, call.max_output_bytes, limit))
                .unwrap_or_else(|| {
                    fail(ErrorReason::ToolFailed, "The tool's answer is not a tool result.".into(), true)
                }),
            Ok(Err(ServiceError::McpError(error))) => {
                // A server that failed within itself may have got anywhere.
                let outcome_unknown = error.code == ErrorCode::INTERNAL_ERROR;
                fail(
                    ErrorReason::ToolFailed,
                    format!("MCP error {}: {}", error.code.0, error.message),
                    outcome_unknown,
                )
            }
            Ok(Err(ServiceError::ResponseTooLarge { max_line_length })) => fail(
                ErrorReason::ToolFailed,
                format!("The tool's answer exceeds {max_line_length} bytes."),
                true,
            ),
            Ok(Err(error)) => {
                // The cause may name the server's host, so it goes to the operator and not to the model.
                let error = self.keeper.describe(&error);
                tracing::warn!(tool = call.name, call = call.id, error, "tool call failed");
                fail(ErrorReason::ToolFailed, BROKEN.into(), true)
            }
            Err(_) => fail(ErrorReason::ToolTimeout, late(), true),
        }
    }
}
