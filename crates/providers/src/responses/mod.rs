//! OpenAI's Responses format, used without state at the provider.

mod decoder;
mod event;
mod ids;
mod outputs;
mod replay;
mod request;

use crate::{
    format::{Decoder, Format},
    options::Options,
    request::Request,
};

pub(crate) struct Responses;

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
