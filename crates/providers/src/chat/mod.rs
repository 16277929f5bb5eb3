//! OpenAI's Chat Completions format, as its many implementations speak it.

mod calls;
mod chunk;
mod decoder;
mod mould;
mod replay;
mod request;

use crate::{
    format::{Decoder, Format},
    options::Options,
    request::Request,
};

pub(crate) struct Chat;

impl Format for Chat {
    fn path(&self, base: &str) -> String {
        format!("{base}/chat/completions")
    }

    fn body(&self, request: &Request<'_>, options: &Options<'_>) -> serde_json::Result<Vec<u8>> {
        request::encode(request, options)
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<decoder::ChatDecoder>::default()
    }
}
