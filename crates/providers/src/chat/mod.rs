//! OpenAI's Chat Completions format, as its many implementations speak it.

mod calls;
mod chunk;
mod decoder;
mod replay;
mod request;

use reqwest::header::{AUTHORIZATION, HeaderName};

use crate::{
    Request,
    format::{Decoder, Format},
};

pub(crate) struct Chat;

impl Format for Chat {
    fn path(&self) -> &'static str {
        "chat/completions"
    }

    fn key_header(&self, key: &str) -> (HeaderName, String) {
        (AUTHORIZATION, format!("Bearer {key}"))
    }

    fn body(&self, request: &Request<'_>) -> serde_json::Result<Vec<u8>> {
        request::encode(request)
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<decoder::ChatDecoder>::default()
    }
}
