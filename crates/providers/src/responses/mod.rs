//! OpenAI's Responses format, used without state at the provider.

mod decoder;
mod event;
mod outputs;
mod request;

use serde::{Deserialize, Serialize};

use crate::{
    Request,
    format::{Decoder, Format},
    options::Options,
};

pub(crate) struct Responses;

/// What is kept of an output item, in `Part.provider_data`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ItemData {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    phase: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    summary: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    encrypted_content: Option<String>,
}

impl Format for Responses {
    fn path(&self, base: &str) -> String {
        format!("{base}/responses")
    }

    fn body(&self, request: &Request<'_>, options: &Options<'_>) -> serde_json::Result<Vec<u8>> {
        request::encode(request, options)
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<decoder::ResponsesDecoder>::default()
    }
}
