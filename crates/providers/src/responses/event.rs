//! The shape of streamed events. Any field may be absent or null.

use rewake_api::v1::DeltaKind;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::replay::ItemData;
use crate::text::{self, Text, bytes_of};

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct Event<'a> {
    pub output_index: Option<i64>,
    pub summary_index: Option<i64>,
    pub item_id: Option<Text<'a>>,
    pub item: Option<Item<'a>>,
    pub delta: Option<Text<'a>>,
    pub arguments: Option<&'a RawValue>,
    pub usage: Option<&'a RawValue>,
    pub response: Option<Response<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct Response<'a> {
    pub id: Option<Text<'a>>,
    pub output: Option<Vec<Item<'a>>>,
    pub status: Option<Text<'a>>,
    pub usage: Option<&'a RawValue>,
    pub error: Option<&'a RawValue>,
    pub incomplete_details: Option<Incomplete<'a>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct Incomplete<'a> {
    pub reason: Option<Text<'a>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct Item<'a> {
    r#type: Option<Text<'a>>,
    pub id: Option<Text<'a>>,
    pub call_id: Option<Text<'a>>,
    pub name: Option<Text<'a>>,
    pub status: Option<Text<'a>>,
    arguments: Option<&'a RawValue>,
    phase: Option<Text<'a>>,
    content: Option<Vec<Content<'a>>>,
    summary: Option<Vec<Content<'a>>>,
    encrypted_content: Option<Text<'a>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
struct Content<'a> {
    text: Option<Text<'a>>,
    refusal: Option<Text<'a>>,
}

impl Item<'_> {
    /// `None` for what is not ours, such as the provider's own tools.
    pub fn kind(&self) -> Option<DeltaKind> {
        match bytes_of(&self.r#type) {
            b"message" => Some(DeltaKind::Text),
            b"reasoning" => Some(DeltaKind::Reasoning),
            b"function_call" => Some(DeltaKind::ToolInput),
            _ => None,
        }
    }

    pub fn is_refusal(&self) -> bool {
        self.content.iter().flatten().any(|content| !bytes_of(&content.refusal).is_empty())
    }

    /// The arguments, the text or the reasoning.
    pub fn text(&self) -> Vec<u8> {
        if let Some(arguments) = self.arguments {
            return Text::of(arguments).to_vec();
        }
        let content =
            self.content.iter().flatten().flat_map(|it| [bytes_of(&it.text), bytes_of(&it.refusal)]);
        let content = content.collect::<Vec<_>>().concat();
        if content.is_empty() { self.summaries().collect::<Vec<_>>().join(&b"\n\n"[..]) } else { content }
    }

    pub fn data(&self) -> ItemData {
        let string =
            |field: &Option<Text<'_>>| field.as_deref().filter(|it| !it.is_empty()).map(text::decode);
        ItemData {
            id: string(&self.id),
            phase: string(&self.phase),
            summary: self.summaries().map(text::decode).collect(),
            encrypted_content: string(&self.encrypted_content),
        }
    }

    fn summaries(&self) -> impl Iterator<Item = &[u8]> {
        self.summary.iter().flatten().map(|summary| bytes_of(&summary.text))
    }
}
