//! A model's settings, as they apply to one request.

use std::collections::BTreeMap;

use reqwest::Url;
use rewake_config::ModelSettings;
use serde::Serialize;
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};
use sha2::{Digest, Sha256};

use crate::Request;

/// Providers that want fields which other servers of the same format refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vendor {
    OpenAi,
    OpenRouter,
    Other,
}

impl Vendor {
    pub fn at(url: &Url) -> Self {
        let host = format!(".{}", url.host_str().unwrap_or_default());
        if [".openai.com", ".openai.azure.com"].iter().any(|domain| host.ends_with(domain)) {
            Self::OpenAi
        } else if host.ends_with(".openrouter.ai") {
            Self::OpenRouter
        } else {
            Self::Other
        }
    }
}

pub(crate) struct Options<'a> {
    pub settings: &'a ModelSettings,
    pub vendor: Vendor,
    pub output_cap: Option<u32>,
    /// Unset when it would leave no room for an answer.
    pub reasoning_budget: Option<u32>,
}

impl<'a> Options<'a> {
    pub fn new(request: &Request<'_>, settings: &'a ModelSettings, vendor: Vendor) -> Self {
        let output_cap = settings.max_output_tokens.into_iter().chain(request.max_output_tokens).min();
        let reasoning_budget =
            settings.reasoning_budget.filter(|budget| output_cap.is_none_or(|cap| *budget < cap));
        Self { settings, vendor, output_cap, reasoning_budget }
    }

    /// Hashed, because the key is made of ids that a client chose.
    pub fn cache_key(&self, request: &Request<'_>) -> Option<String> {
        (self.settings.prompt_caching && !request.cache_key.is_empty())
            .then(|| format!("{:.32x}", Sha256::digest(request.cache_key)))
    }

    /// The JSON of `body`, with the configured fields laid over it.
    pub fn encode(&self, body: &impl Serialize) -> serde_json::Result<Vec<u8>> {
        let json = serde_json::to_vec(body)?;
        if self.settings.body.is_empty() {
            return Ok(json);
        }
        // Only the fields that change are parsed: the history can be large.
        let mut fields: BTreeMap<String, Box<RawValue>> = serde_json::from_slice(&json)?;
        for (name, over) in &self.settings.body {
            let mut value = match fields.get(name) {
                Some(own) if over.is_object() => serde_json::from_str(own.get())?,
                _ => Value::Null,
            };
            merge(&mut value, over);
            fields.insert(name.clone(), to_raw_value(&value)?);
        }
        serde_json::to_vec(&fields)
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
