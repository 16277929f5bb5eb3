//! The encoding of `Part.provider_data`.
//!
//! It is stored for ever, as the JSON object `{"provider", "model", "format", "data"}`. Each format defines
//! the fields of `data`. Fields may be added, and never change their meaning; readers skip unknown ones.

use std::borrow::Cow;

use rewake_api::v1::ModelRef;
use rewake_config::Api;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Envelope<'a, T> {
    #[serde(borrow)]
    provider: Cow<'a, str>,
    #[serde(borrow)]
    model: Cow<'a, str>,
    /// Absent for chat.
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    format: Option<&'a str>,
    data: T,
}

fn name(format: Api) -> Option<&'static str> {
    match format {
        Api::OpenAiChat => None,
        Api::OpenAiResponses => Some("openai-responses"),
        Api::Anthropic => Some("anthropic"),
    }
}

pub(crate) fn encode(maker: &ModelRef, format: Api, data: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(&Envelope {
        provider: (&maker.provider).into(),
        model: (&maker.model).into(),
        format: name(format),
        data,
    })
}

/// The data, if it is readable and `reader` is the model that made it, in the same format.
pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8], reader: &ModelRef, format: Api) -> Option<T> {
    if bytes.is_empty() {
        return None;
    }
    let envelope: Envelope<'_, T> = serde_json::from_slice(bytes).ok()?;
    (envelope.provider == reader.provider
        && envelope.model == reader.model
        && envelope.format == name(format))
    .then_some(envelope.data)
}
