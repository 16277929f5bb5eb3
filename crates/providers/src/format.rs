//! What a wire format has to supply.

use reqwest::header::{AUTHORIZATION, HeaderName};
use rewake_api::v1::FinishReason;
use serde::Deserialize;

use crate::{
    assembly::Assembly,
    failure::Fault,
    options::Options,
    request::Request,
    sse::{Flow, Frame},
    text::Text,
};

pub(crate) trait Format: Sync {
    /// The path of requests, given that of the base URL without a trailing slash.
    fn path(&self, base: &str) -> String;
    fn key_header(&self, key: &str) -> (HeaderName, String) {
        (AUTHORIZATION, format!("Bearer {key}"))
    }
    fn fixed_headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }
    /// The output cap of a request.
    fn cap(&self, options: &Options<'_>) -> Option<u32> {
        options.output_cap
    }
    fn body(&self, request: &Request<'_>, options: &Options<'_>) -> serde_json::Result<Vec<u8>>;
    fn decoder(&self) -> Box<dyn Decoder>;
}

/// Turns the frames of one response into parts.
pub(crate) trait Decoder: Send {
    fn frame(&mut self, frame: Frame<'_>, completion: &mut Assembly<'_>) -> Result<Flow, Fault>;
    /// Called once, after the last frame. Fails if the completion is not whole.
    fn finish(&mut self, completion: &mut Assembly<'_>) -> Result<FinishReason, Fault>;
}

/// The type of an event, in the formats whose events have one. It is read apart from the rest, because an
/// unknown event may use a known field's name for anything.
pub(crate) fn event_type(frame: Frame<'_>) -> Result<Text<'_>, Fault> {
    #[derive(Deserialize)]
    #[serde(bound = "'de: 'a")]
    struct Head<'a> {
        r#type: Option<Text<'a>>,
        error: Option<serde::de::IgnoredAny>,
    }
    if frame.event == b"error" || (!frame.event.is_empty() && !frame.data.starts_with(b"{")) {
        return Ok(Text(frame.event.into()));
    }
    if frame.data == b"[DONE]" {
        return Ok(Text(frame.data.into()));
    }
    // Google wraps errors in an array.
    if frame.data.starts_with(b"[") {
        return Ok(Text(b"error".into()));
    }
    let head: Head<'_> = parse(frame.data)?;
    Ok(match head.error {
        Some(_) => Text(b"error".into()),
        None => head.r#type.unwrap_or(Text(frame.event.into())),
    })
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(data: &'a [u8]) -> Result<T, Fault> {
    serde_json::from_slice(data)
        .map_err(|error| Fault::broken(format!("a chunk of the reply cannot be read: {error}")))
}
