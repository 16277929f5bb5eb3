//! A call, what its tool is told about it, and how it fails.

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use rewake_api::{
    limits::ERROR_MESSAGE_BYTES,
    truncate,
    v1::{self, ErrorReason, ToolResult},
};
use rewake_config::Agent;
use serde_json::{Map, Value, json};

/// Some decoders read "+" as a space.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'+');

/// A call that passed [`crate::Kit::check`], has any approval that it needs, and has been recorded.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub id: &'a str,
    pub name: &'a str,
    pub arguments: &'a str,
    /// This call's share of the step's results. The tool's own limit applies if it is smaller.
    pub max_output_bytes: usize,
    /// Whether a runner that was lost may have sent it already.
    pub maybe_sent: bool,
    /// The agent as it is configured now, if it still is.
    pub agent: Option<&'a Agent>,
    pub tenant: &'a str,
    pub session_id: &'a str,
    /// For the session's subject and context.
    pub session: &'a v1::SessionCreated,
    pub trace_parent: &'a str,
}

impl Call<'_> {
    /// Those that have a value.
    pub(crate) fn headers(&self) -> impl Iterator<Item = (&'static str, String)> {
        let text = |value| utf8_percent_encode(value, ESCAPED).to_string();
        // Percent-encoded, a full context could outgrow the 8 KiB that proxies allow a header.
        let context = Some(&self.session.context).filter(|context| !context.is_empty());
        let context = context.map(|context| BASE64_STANDARD.encode(json!(context).to_string()));
        let headers = [
            ("idempotency-key", text(self.id)),
            ("traceparent", text(self.trace_parent)),
            ("rewake-tenant", text(self.tenant)),
            ("rewake-session-id", text(self.session_id)),
            ("rewake-call-id", text(self.id)),
            ("rewake-subject", text(&self.session.subject)),
            ("rewake-context", context.unwrap_or_default()),
        ];
        headers.into_iter().filter(|(_, value)| !value.is_empty())
    }

    /// The same for MCP's `_meta`.
    pub(crate) fn meta(&self) -> Map<String, Value> {
        let entries = [
            ("traceparent", json!(self.trace_parent)),
            ("rewake/tenant", json!(self.tenant)),
            ("rewake/session-id", json!(self.session_id)),
            ("rewake/call-id", json!(self.id)),
            ("rewake/subject", json!(self.session.subject)),
            ("rewake/context", json!(self.session.context)),
        ];
        entries.into_iter().filter(|(_, value)| value != "").map(|(key, value)| (key.into(), value)).collect()
    }

    pub(crate) fn no_longer_available(&self) -> ToolResult {
        let message = format!("The tool {:?} is no longer available.", self.name);
        failure(ErrorReason::ToolUnknown, message, self.max_output_bytes, false)
    }

    /// For a call that did not leave this runner. `why` is a sentence.
    pub(crate) fn unsent(&self, reason: ErrorReason, why: &str, limit: usize) -> ToolResult {
        let fate = if self.maybe_sent {
            "An earlier attempt may have reached it."
        } else {
            "The call was not sent."
        };
        failure(reason, format!("{why} {fate}"), limit, false)
    }
}

pub(crate) const UNREACHABLE: &str = "The tool could not be reached.";
pub(crate) const BROKEN: &str = "The connection broke before the tool's answer was complete.";

pub(crate) fn failure(
    reason: ErrorReason,
    message: String,
    limit: usize,
    outcome_unknown: bool,
) -> ToolResult {
    let error = reason.because(truncate::fit(message, limit.min(ERROR_MESSAGE_BYTES)));
    ToolResult { error: Some(error), outcome_unknown, ..ToolResult::default() }
}
