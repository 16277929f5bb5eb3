//! The encoding of `Part.provider_data`.
//!
//! It is stored for ever, as the JSON object `{"provider", "model", "data"}`. Each format defines the fields
//! of `data`. Fields may be added, and never change their meaning; readers skip those that they do not know.

use std::borrow::Cow;

use rewake_api::v1::ModelRef;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Envelope<'a, T> {
    #[serde(borrow)]
    provider: Cow<'a, str>,
    #[serde(borrow)]
    model: Cow<'a, str>,
    data: T,
}

pub(crate) fn encode(maker: &ModelRef, data: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(&Envelope { provider: (&maker.provider).into(), model: (&maker.model).into(), data })
}

/// The data, if it is readable and `reader` is the model that made it.
pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8], reader: &ModelRef) -> Option<T> {
    if bytes.is_empty() {
        return None;
    }
    let envelope: Envelope<'_, T> = serde_json::from_slice(bytes).ok()?;
    (envelope.provider == reader.provider && envelope.model == reader.model).then_some(envelope.data)
}
