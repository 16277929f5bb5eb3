//! A model's settings, as they apply to one request.

use std::{borrow::Cow, collections::BTreeMap};

use prost::Message;
use rewake_api::ToolDefinition;
use rewake_config::ModelSettings;
use serde::Serialize;
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};
use sha2::{Digest, Sha256};

use crate::{
    dialect::{Dialect, Feature},
    request::Request,
    schema,
};

const TOOL_FRAMING_BYTES: usize = 80;
const REQUEST_FRAMING_BYTES: usize = 512;

/// What the dialect has no place for is unset.
pub(crate) struct Options<'a> {
    pub settings: &'a ModelSettings,
    pub dialect: Dialect,
    pub output_cap: Option<u32>,
    /// Unset when it would leave no room for an answer.
    pub reasoning_budget: Option<u32>,
    pub reasoning_effort: Option<&'a str>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    /// About how long the request is, with its files in Base64.
    expected_bytes: usize,
}

/// A tool, as the model is told of it.
pub(crate) struct Offer<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub schema: &'a RawValue,
}

impl<'a> Options<'a> {
    pub fn new(request: &Request<'_>, settings: &'a ModelSettings, dialect: Dialect) -> Self {
        let asked = settings.max_output_tokens.into_iter().chain(request.max_output_tokens).min();
        let output_cap = asked.map(|cap| cap.min(dialect.most_output.unwrap_or(cap)));
        let fits = |budget: &u32| output_cap.is_none_or(|cap| *budget < cap);
        Self {
            settings,
            dialect,
            output_cap,
            reasoning_budget: settings.reasoning_budget.filter(|it| dialect.has(Feature::Budget) && fits(it)),
            reasoning_effort: settings.reasoning_effort.as_deref().filter(|_| dialect.has(Feature::Effort)),
            temperature: settings.temperature.filter(|_| dialect.has(Feature::Temperature)),
            top_p: settings.top_p.filter(|_| dialect.has(Feature::TopP)),
            expected_bytes: request.system.len()
                + request.tools.iter().map(|tool| tool.bytes() + TOOL_FRAMING_BYTES).sum::<usize>()
                + request.messages.iter().map(|message| message.encoded_len()).sum::<usize>()
                + request.attachments.values().map(|content| content.len().div_ceil(3) * 4).sum::<usize>(),
        }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.dialect.has(feature)
    }

    /// Hashed, because the key is made of ids that a client chose.
    pub fn cache_key(&self, request: &Request<'_>) -> Option<String> {
        (self.settings.prompt_caching && self.has(Feature::CacheKey) && !request.cache_key.is_empty())
            .then(|| format!("{:.32x}", Sha256::digest(request.cache_key)))
    }

    pub fn marks_for_caching(&self) -> bool {
        self.settings.prompt_caching && self.has(Feature::CacheMarks)
    }

    pub fn offers<'t>(&self, tools: &'t [ToolDefinition]) -> impl Iterator<Item = Offer<'t>> + use<'t> {
        let plain = self.has(Feature::PlainSchemas);
        tools.iter().map(move |tool| Offer {
            name: &tool.name,
            // Some servers refuse an empty description, and others a missing one.
            description: if tool.description.trim().is_empty() { &tool.name } else { &tool.description },
            schema: tool
                .input_schema
                .wire_form(plain, |schema| schema::written(&schema::for_tool(schema, plain))),
        })
    }

    /// The answer's schema, if the provider's own mode can take it and leaves the model its tools.
    pub fn output_schema(&self, request: &Request<'_>) -> Option<Value> {
        let may_call = request.tool_use && !request.tools.is_empty();
        let usable =
            self.has(Feature::OutputFormat) && (!may_call || self.has(Feature::OutputFormatWithTools));
        let schema: Value = serde_json::from_str(request.output_schema.filter(|_| usable)?).ok()?;
        (schema["type"] == "object").then_some(schema)
    }

    /// That schema, as both of OpenAI's formats describe it.
    pub fn named_output_schema(&self, request: &Request<'_>) -> Option<Value> {
        let schema = self.output_schema(request)?;
        Some(json!({"name": "answer", "strict": schema::is_strict(&schema), "schema": schema}))
    }

    /// The JSON of `body`, with the configured fields laid over it.
    pub fn encode(&self, body: &impl Serialize) -> serde_json::Result<Vec<u8>> {
        let json = self.to_json(body)?;
        if self.settings.body.is_empty() {
            return Ok(json);
        }
        // Only the fields that change are parsed: the history can be large.
        let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(&json)?;
        let mut fields: BTreeMap<_, _> =
            fields.into_iter().map(|(name, own)| (name, Cow::Borrowed(own))).collect();
        for (name, over) in &self.settings.body {
            let mut value = match fields.get(name) {
                Some(own) if over.is_object() => serde_json::from_str(own.get())?,
                _ => Value::Null,
            };
            merge(&mut value, over);
            fields.insert(name.clone(), Cow::Owned(to_raw_value(&value)?));
        }
        self.to_json(&fields)
    }

    /// Has room from the start, since a buffer that grows by doubling is copied, and could take twice the size.
    fn to_json(&self, value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
        crate::json::to_vec(value, self.expected_bytes + self.expected_bytes / 8 + REQUEST_FRAMING_BYTES)
    }
}

fn merge(value: &mut Value, over: &Value) {
    match (value, over) {
        (Value::Object(fields), Value::Object(over)) => {
            for (name, over) in over {
                merge(fields.entry(name).or_insert(Value::Null), over);
            }
        }
        (value, over) => over.clone_into(value),
    }
}

/// Asks for what comes before, and the block that has it, to be cached.
#[derive(Clone, Copy, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum CacheControl {
    Ephemeral,
}
