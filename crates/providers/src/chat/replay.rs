//! What chat providers want back in later requests, as it is kept in `Part.provider_data`.

use rewake_api::limits::REPLY_PARTS;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use super::chunk::DetailDelta;
use crate::{
    assembly::Assembly,
    failure::Fault,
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
    #[serde(borrow)]
    pub extra_content: &'a RawValue,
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

    pub fn merge(&mut self, delta: &DetailDelta<'_>, reply: &mut Assembly<'_>) -> Result<(), Fault> {
        let detail = match self.0.iter().rposition(|detail| detail.is_continued_by(delta)) {
            Some(position) => &mut self.0[position],
            None if self.0.len() == REPLY_PARTS => {
                return Err(Fault::too_large(REPLY_PARTS, "reasoning blocks"));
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
                reply.count(piece.len())?;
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
            && agrees(&self.data, bytes_of(&delta.data))
    }
}
