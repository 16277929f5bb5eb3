//! What chat providers want back in later requests, as it is kept in `Part.provider_data`.

use std::borrow::Cow;

use rewake_api::{limits::COMPLETION_PARTS, v1::ModelRef};
use rewake_config::Api;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use super::chunk::DetailDelta;
use crate::{
    assembly::Assembly,
    failure::Fault,
    history::Call,
    provider_data,
    text::{self, bytes_of},
};

/// Kept with a reasoning part.
#[derive(Serialize, Deserialize)]
pub(super) struct ReasoningData<D> {
    /// The text came in the field of this name, and DeepSeek wants it back there.
    #[serde(default)]
    pub reasoning_content: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_details: Option<D>,
}

/// Kept with a tool call.
#[derive(Serialize, Deserialize)]
pub(super) struct CallData<'a> {
    /// The provider's id for the call, if `reasoning_details` names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub extra_content: Option<&'a RawValue>,
}

/// Stored `reasoning_details`, with each call named by the id that it is sent under. OpenRouter finds the
/// signature of a Gemini call by that id.
pub(super) fn with_call_ids<'a>(
    details: &'a RawValue,
    calls: &[Call<'_>],
    model: &ModelRef,
) -> Cow<'a, RawValue> {
    let renamed = |call: &Call<'_>| {
        let data: CallData<'_> = provider_data::decode(call.provider_data, model, Api::OpenAiChat)?;
        Some((data.id?, call.id))
    };
    let ids: Vec<_> = calls.iter().filter_map(renamed).collect();
    let rewritten = || {
        let mut details: Vec<Value> = serde_json::from_str(details.get()).ok()?;
        for id in details.iter_mut().filter_map(|detail| detail.get_mut("id")) {
            if let Some((_, ours)) = ids.iter().find(|(theirs, _)| id == theirs) {
                *id = json!(ours);
            }
        }
        to_raw_value(&details).ok()
    };
    (!ids.is_empty()).then(rewritten).flatten().map_or(Cow::Borrowed(details), Cow::Owned)
}

/// OpenRouter's `reasoning_details`, merged from their pieces.
#[derive(Default, Serialize)]
pub(super) struct Details(Vec<Detail>);

#[derive(Default, Serialize)]
struct Detail {
    #[serde(skip_serializing_if = "Option::is_none")]
    r#type: Option<Field>,
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Field>,
    #[serde(skip_serializing_if = "Option::is_none")]
    format: Option<Field>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<Field>,
    #[serde(skip_serializing_if = "Option::is_none")]
    summary: Option<Field>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Field>,
    #[serde(skip_serializing_if = "Option::is_none")]
    signature: Option<Field>,
}

/// A string that is decoded once all its pieces are there.
#[derive(Default)]
struct Field(Vec<u8>);

impl Serialize for Field {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&text::decode(&self.0))
    }
}

impl Details {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a block has this id.
    pub fn names(&self, id: &[u8]) -> bool {
        self.0.iter().any(|detail| detail.id.as_ref().is_some_and(|own| own.0 == id))
    }

    pub fn merge(&mut self, delta: &DetailDelta<'_>, completion: &mut Assembly<'_>) -> Result<(), Fault> {
        let detail = match self.0.iter().rposition(|detail| detail.is_continued_by(delta)) {
            Some(position) => &mut self.0[position],
            None if self.0.len() == COMPLETION_PARTS => {
                return Err(Fault::too_large(COMPLETION_PARTS, "reasoning blocks"));
            }
            None => self.0.push_mut(Detail { index: delta.index, ..Detail::default() }),
        };
        let growing = [(&mut detail.text, &delta.text), (&mut detail.summary, &delta.summary)];
        let whole = [
            (&mut detail.r#type, &delta.r#type),
            (&mut detail.id, &delta.id),
            (&mut detail.format, &delta.format),
            (&mut detail.data, &delta.data),
            (&mut detail.signature, &delta.signature),
        ];
        let unset = whole.into_iter().filter(|(field, piece)| field.is_none() && !bytes_of(piece).is_empty());
        for (field, piece) in growing.into_iter().chain(unset) {
            if let Some(piece) = piece {
                completion.count(piece.len())?;
                field.get_or_insert_default().0.extend_from_slice(piece);
            }
        }
        Ok(())
    }
}

impl Detail {
    /// Blocks of different types can share an index, and so can encrypted blocks, which arrive whole.
    fn is_continued_by(&self, delta: &DetailDelta<'_>) -> bool {
        let agrees = |field: &Option<Field>, piece: &[u8]| {
            piece.is_empty() || field.as_ref().is_none_or(|field| field.0 == piece)
        };
        self.index == delta.index
            && agrees(&self.r#type, bytes_of(&delta.r#type))
            && (self.data.is_none() || agrees(&self.id, bytes_of(&delta.id)))
            && agrees(&self.data, bytes_of(&delta.data))
    }
}
