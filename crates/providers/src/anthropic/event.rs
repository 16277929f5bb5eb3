//! The shape of streamed events. Any field may be absent or null.

use rewake_api::v1;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::text::Text;

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct Event<'a> {
    pub index: Option<i64>,
    pub message: Option<Start<'a>>,
    pub content_block: Option<Content<'a>>,
    pub delta: Option<Content<'a>>,
    /// Parsed apart, so that odd counts do not cost the reply.
    pub usage: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct Start<'a> {
    pub id: Option<&'a RawValue>,
    pub usage: Option<&'a RawValue>,
}

/// The start of a block, or a delta.
#[derive(Default, Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct Content<'a> {
    pub r#type: Option<Text<'a>>,
    pub text: Option<Text<'a>>,
    pub thinking: Option<Text<'a>>,
    pub signature: Option<Text<'a>>,
    pub data: Option<&'a RawValue>,
    pub name: Option<Text<'a>>,
    pub input: Option<&'a RawValue>,
    pub partial_json: Option<Text<'a>>,
    pub stop_reason: Option<Text<'a>>,
}

/// Counts are cumulative: each report overwrites those that it has.
#[derive(Default, Deserialize)]
pub(super) struct Usage {
    input_tokens: Option<u32>,
    output_tokens: Option<u32>,
    cache_read_input_tokens: Option<u32>,
    cache_creation_input_tokens: Option<u32>,
    output_tokens_details: Option<OutputDetails>,
}

#[derive(Clone, Copy, Deserialize)]
struct OutputDetails {
    thinking_tokens: Option<u32>,
}

impl Usage {
    /// Takes in a report, and gives all that is known.
    pub fn update(&mut self, json: &RawValue) -> Option<v1::Usage> {
        let new: Self = serde_json::from_str(json.get()).unwrap_or_default();
        *self = Self {
            input_tokens: new.input_tokens.or(self.input_tokens),
            output_tokens: new.output_tokens.or(self.output_tokens),
            cache_read_input_tokens: new.cache_read_input_tokens.or(self.cache_read_input_tokens),
            cache_creation_input_tokens: new.cache_creation_input_tokens.or(self.cache_creation_input_tokens),
            output_tokens_details: new.output_tokens_details.or(self.output_tokens_details),
        };
        let cache_read_tokens = self.cache_read_input_tokens.map(i64::from);
        let cache_write_tokens = self.cache_creation_input_tokens.map(i64::from);
        // Anthropic's input leaves out what was read from the cache or written to it.
        let cached = cache_read_tokens.unwrap_or(0) + cache_write_tokens.unwrap_or(0);
        let usage = v1::Usage {
            input_tokens: self.input_tokens.map(|fresh| i64::from(fresh) + cached),
            output_tokens: self.output_tokens.map(i64::from),
            cache_read_tokens,
            cache_write_tokens,
            reasoning_tokens: self.output_tokens_details.and_then(|it| it.thinking_tokens).map(i64::from),
        };
        (usage != v1::Usage::default()).then_some(usage)
    }
}
