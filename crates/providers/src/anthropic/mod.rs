//! Anthropic's Messages format.

mod decoder;
mod event;
mod replay;
mod request;

use reqwest::header::HeaderName;

use crate::{
    format::{Decoder, Format},
    options::Options,
    request::Request,
};

pub(crate) struct Anthropic;

impl Format for Anthropic {
    /// Anthropic's own clients take the base URL without `/v1`, and all others with it.
    fn path(&self, base: &str) -> String {
        format!("{}/v1/messages", base.strip_suffix("/v1").unwrap_or(base))
    }

    fn key_header(&self, key: &str) -> (HeaderName, String) {
        (HeaderName::from_static("x-api-key"), key.into())
    }

    fn fixed_headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("anthropic-version", "2023-06-01")]
    }

    fn cap(&self, options: &Options<'_>) -> Option<u32> {
        Some(request::cap(options))
    }

    fn body(&self, request: &Request<'_>, options: &Options<'_>) -> serde_json::Result<Vec<u8>> {
        request::encode(request, options)
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<decoder::MessagesDecoder>::default()
    }
}
