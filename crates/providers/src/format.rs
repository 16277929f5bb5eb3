//! What a wire format has to supply.

use reqwest::header::HeaderName;
use rewake_api::v1::FinishReason;
use rewake_config::Api;

use crate::{Request, assembly::Assembly, chat::Chat, failure::Fault, sse::Frame};

pub(crate) trait Format: Sync {
    /// What follows the base URL.
    fn path(&self) -> &'static str;
    fn key_header(&self, key: &str) -> (HeaderName, String);
    fn body(&self, request: &Request<'_>) -> serde_json::Result<Vec<u8>>;
    fn decoder(&self) -> Box<dyn Decoder>;
}

/// Turns the frames of one response into parts.
pub(crate) trait Decoder: Send {
    fn frame(&mut self, frame: Frame<'_>, reply: &mut Assembly<'_>) -> Result<Flow, Fault>;
    /// Called once, after the last frame. Fails if the reply is not whole.
    fn finish(&mut self, reply: &mut Assembly<'_>) -> Result<FinishReason, Fault>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    More,
    /// The terminal marker has arrived.
    Done,
}

pub(crate) fn of(api: Api) -> &'static dyn Format {
    match api {
        Api::OpenAiChat | Api::OpenAiResponses | Api::Anthropic => &Chat,
    }
}
