//! The shape of a streamed chunk. Any field may be absent or null.

use std::fmt;

use rewake_api::v1;
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, SeqAccess, Visitor, value::SeqAccessDeserializer},
};
use serde_json::value::RawValue;

use crate::format::UsageDetails;
use crate::text::Text;

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct Chunk<'a> {
    pub id: Option<&'a RawValue>,
    pub choices: Option<Vec<Choice<'a>>>,
    /// Parsed apart, so that odd counts do not cost the reply.
    pub usage: Option<&'a RawValue>,
    pub error: Option<&'a RawValue>,
    /// Older vLLM sends an error's fields with no wrapper.
    pub message: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct Choice<'a> {
    pub delta: Option<Delta<'a>>,
    pub finish_reason: Option<Text<'a>>,
    pub error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct Delta<'a> {
    pub content: Option<Content<'a>>,
    pub refusal: Option<Text<'a>>,
    pub reasoning_content: Option<Text<'a>>,
    pub reasoning: Option<Text<'a>>,
    pub reasoning_details: Option<Vec<DetailDelta<'a>>>,
    pub tool_calls: Option<Vec<CallDelta<'a>>>,
}

/// A string, or Mistral's list of typed blocks.
pub(super) enum Content<'a> {
    Plain(Text<'a>),
    Blocks(Vec<Block<'a>>),
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct Block<'a> {
    pub text: Option<Text<'a>>,
    pub thinking: Option<Content<'a>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct CallDelta<'a> {
    pub index: Option<i64>,
    pub id: Option<&'a RawValue>,
    pub function: Option<FunctionDelta<'a>>,
    /// Where Gemini puts its thought signature.
    pub extra_content: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct FunctionDelta<'a> {
    pub name: Option<Text<'a>>,
    /// A piece of JSON in a string, or from some servers the object itself.
    pub arguments: Option<&'a RawValue>,
}

/// A piece of one of OpenRouter's `reasoning_details`.
#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct DetailDelta<'a> {
    pub index: Option<i64>,
    pub r#type: Option<Text<'a>>,
    pub id: Option<Text<'a>>,
    pub format: Option<Text<'a>>,
    pub text: Option<Text<'a>>,
    pub summary: Option<Text<'a>>,
    pub data: Option<Text<'a>>,
    pub signature: Option<Text<'a>>,
}

impl<'de: 'a, 'a> Deserialize<'de> for Content<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Asked for bytes, `serde_json` offers either a string or an array.
        deserializer.deserialize_bytes(ContentVisitor)
    }
}

struct ContentVisitor;

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string or a list of blocks")
    }

    fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
        Ok(Content::Plain(Text(bytes.into())))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        Ok(Content::Plain(Text(bytes.to_vec().into())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, blocks: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(blocks)).map(Content::Blocks)
    }
}

#[derive(Deserialize)]
struct Usage {
    prompt_tokens: Option<u32>,
    completion_tokens: Option<u32>,
    total_tokens: Option<u32>,
    prompt_cache_hit_tokens: Option<u32>,
    prompt_tokens_details: Option<UsageDetails>,
    completion_tokens_details: Option<UsageDetails>,
}

/// The counts in a chunk's `usage`, if it has any.
pub(super) fn usage(json: &RawValue) -> Option<v1::Usage> {
    let wire: Usage = serde_json::from_str(json.get()).ok()?;
    let cache = wire.prompt_tokens_details.unwrap_or_default();
    let mut usage = v1::Usage {
        input_tokens: wire.prompt_tokens.map(i64::from),
        output_tokens: wire.completion_tokens.map(i64::from),
        cache_read_tokens: cache.cached_tokens.or(wire.prompt_cache_hit_tokens).map(i64::from),
        cache_write_tokens: cache.cache_write_tokens.map(i64::from),
        reasoning_tokens: wire.completion_tokens_details.unwrap_or_default().reasoning_tokens.map(i64::from),
    };
    // xAI counts reasoning beside the output instead of within it, which shows in the total.
    if let (Some(input), Some(output), Some(reasoning)) =
        (usage.input_tokens, usage.output_tokens, usage.reasoning_tokens)
        && wire.total_tokens.map(i64::from) == Some(input + output + reasoning)
    {
        usage.output_tokens = Some(output + reasoning);
    }
    (usage != v1::Usage::default()).then_some(usage)
}
