//! What the wire formats have in common.

use axum::http::HeaderMap;
use serde_json::Value;

use crate::{Finish, ModelRequest, Usage, completion::Content};

/// A provider's wire format. A value encodes one completion.
pub(crate) trait Format: Default + Send + 'static {
    const PATH: &str;
    /// Whether one message can hold results and several texts of the user.
    const JOINS_MESSAGES: bool = false;
    /// Whether a signature also covers the system prompt.
    const BINDS_REASONING: bool = false;

    /// Reads all but the fields that every format has, and says what a real provider would refuse.
    fn parse(json: &Value, headers: &HeaderMap) -> Result<ModelRequest, String>;
    fn error(status: u16, message: &str) -> Value;
    /// The frames that come before any content.
    fn start(&mut self, usage: Option<Usage>) -> String;
    fn content(&mut self, content: Content) -> String;
    /// An error inside a successful response.
    fn failure(message: &str) -> String;
    fn end(self, finish: Finish, usage: Option<Usage>) -> String;
}

/// A frame that is named after the type of its data.
pub(crate) fn event(data: Value) -> String {
    format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap_or_default())
}
