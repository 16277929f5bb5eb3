//! The shape of a streamed chunk. Any field may be absent or null.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, SeqAccess, Visitor, value::SeqAccessDeserializer},
};
use serde_json::value::RawValue;

use crate::{assembly::Assembly, text::Text};

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct Chunk<'a> {
    pub id: Option<&'a RawValue>,
    pub choices: Option<Vec<Choice<'a>>>,
    usage: Option<&'a RawValue>,
    x_groq: Option<&'a RawValue>,
    /// From gateways that pass on Gemini's own counts.
    #[serde(rename = "usageMetadata")]
    usage_metadata: Option<&'a RawValue>,
    /// From llama.cpp.
    timings: Option<&'a RawValue>,
    /// Ollama's own counts are fields of the chunk.
    eval_count: Option<IgnoredAny>,
    pub error: Option<&'a RawValue>,
    /// Older vLLM sends an error's fields with no wrapper.
    pub message: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct Choice<'a> {
    pub delta: Option<Delta<'a>>,
    /// The whole completion so far, shaped like a delta.
    pub message: Option<&'a RawValue>,
    pub finish_reason: Option<Text<'a>>,
    /// What the provider behind OpenRouter said.
    pub native_finish_reason: Option<&'a RawValue>,
    usage: Option<&'a RawValue>,
    pub error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct Delta<'a> {
    pub role: Option<IgnoredAny>,
    usage: Option<&'a RawValue>,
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
#[serde(bound = "'de: 'a")]
struct Groq<'a> {
    usage: Option<&'a RawValue>,
}

impl<'a> Choice<'a> {
    pub fn of_text(text: Text<'a>) -> Self {
        let delta = Delta { content: Some(Content::Plain(text)), ..Delta::default() };
        Self { delta: Some(delta), ..Self::default() }
    }
}

impl<'a> Chunk<'a> {
    /// Its text, if that is all that it says and lies in the frame unescaped. The patterns name every field, so that
    /// a new one is not overlooked.
    pub fn lone_text(&self) -> Option<&'a [u8]> {
        if let Self {
            id: _,
            choices: Some(choices),
            usage: None,
            x_groq: None,
            usage_metadata: None,
            timings: None,
            eval_count: None,
            error: None,
            message: None,
        } = self
            && let [
                Choice {
                    delta: Some(delta),
                    message: None,
                    finish_reason: None,
                    native_finish_reason: None,
                    usage: None,
                    error: None,
                },
            ] = &choices[..]
            && let Delta {
                role: None,
                usage: None,
                content: Some(Content::Plain(Text(Cow::Borrowed(text)))),
                refusal: None,
                reasoning_content: None,
                reasoning: None,
                reasoning_details: None,
                tool_calls: None,
            } = delta
        {
            return Some(text);
        }
        None
    }

    /// Reports the counts wherever they are. The standard place comes last, and so has the last word.
    pub fn report_usage(&self, whole: &[u8], completion: &mut Assembly<'_>) {
        let groq = self.x_groq.and_then(|json| serde_json::from_str::<Groq<'_>>(json.get()).ok()?.usage);
        let choices = self.choices.iter().flatten();
        completion.report_usage(
            choices.flat_map(|choice| [choice.delta.as_ref().and_then(|it| it.usage), choice.usage]),
        );
        completion.report_usage([groq, self.usage_metadata, self.usage]);
        completion.report_measures([
            self.timings,
            self.eval_count.and_then(|_| serde_json::from_slice(whole).ok()),
        ]);
    }
}
