//! The shape of streamed events. Any field may be absent or null.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{assembly::Assembly, text::Text};

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct Event<'a> {
    pub index: Option<i64>,
    pub message: Option<Start<'a>>,
    pub content_block: Option<Content<'a>>,
    pub delta: Option<Content<'a>>,
    usage: Option<&'a RawValue>,
    #[serde(rename = "amazon-bedrock-invocationMetrics")]
    bedrock_metrics: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct Start<'a> {
    pub id: Option<&'a RawValue>,
    usage: Option<&'a RawValue>,
}

/// The start of a block, or a delta.
#[derive(Default, Deserialize)]
#[serde(bound = "'de: 'a")]
pub(super) struct Content<'a> {
    pub r#type: Option<Text<'a>>,
    pub text: Option<Text<'a>>,
    pub thinking: Option<Text<'a>>,
    pub signature: Option<Text<'a>>,
    pub id: Option<&'a RawValue>,
    pub data: Option<&'a RawValue>,
    pub name: Option<Text<'a>>,
    pub input: Option<&'a RawValue>,
    pub partial_json: Option<Text<'a>>,
    pub stop_reason: Option<Text<'a>>,
    usage: Option<&'a RawValue>,
}

impl Event<'_> {
    pub fn report_usage(&self, completion: &mut Assembly<'_>) {
        let inner =
            [self.message.as_ref().and_then(|it| it.usage), self.delta.as_ref().and_then(|it| it.usage)];
        completion.report_usage(inner.into_iter().chain([self.usage]));
        completion.report_measures([self.bedrock_metrics]);
    }
}
