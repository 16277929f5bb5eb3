//! How models are asked. A provider, each of its models and each variant take the same keys, and each of
//! them starts from the one before.

use std::collections::BTreeMap;

pub use rewake_api::Media;
use rewake_api::limits::ID_BYTES;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    headers::{self, Header, Headers},
    mistake::{Place, Read, ensure},
    reader::{named, read},
    values::{UpTo, Whole, at_most, check_name},
};

pub const MAX_TOKENS: u64 = 100_000_000;
const MAX_PRICE: u32 = 1_000_000_000;

#[derive(Clone, Debug)]
pub struct Model {
    pub settings: ModelSettings,
    pub variants: BTreeMap<String, ModelSettings>,
}

/// What is unset is left to the provider.
#[derive(Clone, Debug)]
pub struct ModelSettings {
    pub context_window: Option<u32>,
    pub max_output_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    /// In the provider's own words, such as "low" or "high".
    pub reasoning_effort: Option<String>,
    /// Tokens that the model may reason with.
    pub reasoning_budget: Option<u32>,
    /// The kinds of file that the model takes beside text.
    pub accepts: Vec<Media>,
    /// Ask for caching, where the provider needs to be asked.
    pub prompt_caching: bool,
    /// By lower-case name.
    pub headers: BTreeMap<String, Header>,
    /// Fields that are laid over the request's JSON body.
    pub body: Map<String, Value>,
    pub price: Option<Price>,
}

/// What a million tokens cost.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    #[serde(with = "UpTo::<MAX_PRICE>")]
    input: f64,
    #[serde(with = "UpTo::<MAX_PRICE>")]
    output: f64,
    #[serde(default, with = "UpTo::<MAX_PRICE>")]
    cache_read: Option<f64>,
    #[serde(default, with = "UpTo::<MAX_PRICE>")]
    cache_write: Option<f64>,
}

impl Price {
    /// Input, output, cache reads and cache writes. Each is the decimal that was written, if that had at most 15 digits.
    pub fn decimals(self) -> [String; 4] {
        let cached = |price: Option<f64>| price.unwrap_or(self.input);
        [self.input, self.output, cached(self.cache_read), cached(self.cache_write)]
            .map(|price| price.to_string())
    }
}

impl Default for ModelSettings {
    fn default() -> Self {
        Self {
            context_window: None,
            max_output_tokens: None,
            temperature: None,
            top_p: None,
            reasoning_effort: None,
            reasoning_budget: None,
            accepts: vec![Media::Image, Media::Pdf],
            prompt_caching: true,
            headers: BTreeMap::new(),
            body: Map::new(),
            price: None,
        }
    }
}

impl ModelSettings {
    /// Whether the operator set a cap on a reply's tokens, by its key or in the request's body.
    pub fn caps_output(&self) -> bool {
        let fields = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
        self.max_output_tokens.is_some() || fields.iter().any(|field| self.body.contains_key(*field))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MediaName {
    Image,
    Pdf,
}

impl From<&MediaName> for Media {
    fn from(name: &MediaName) -> Self {
        match name {
            MediaName::Image => Self::Image,
            MediaName::Pdf => Self::Pdf,
        }
    }
}

/// Declares a table that has the keys of [`ModelSettings`] beside its own. `#[serde(flatten)]` would lose a
/// mistake's key, and the list of known keys.
macro_rules! with_model_keys {
    (struct $name:ident { $($own:tt)* }) => {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct $name {
            $($own)*
            #[serde(default, with = "Whole::<256, MAX_TOKENS>")]
            context_window: Option<u32>,
            #[serde(default, with = "Whole::<1, MAX_TOKENS>")]
            max_output_tokens: Option<u32>,
            #[serde(default, with = "UpTo::<2>")]
            temperature: Option<f64>,
            #[serde(default, with = "UpTo::<1>")]
            top_p: Option<f64>,
            reasoning_effort: Option<String>,
            #[serde(default, with = "Whole::<1, MAX_TOKENS>")]
            reasoning_budget: Option<u32>,
            accepts: Option<Vec<MediaName>>,
            prompt_caching: Option<bool>,
            #[serde(default)]
            headers: Headers,
            #[serde(default)]
            body: Map<String, Value>,
            price: Option<$crate::models::Price>,
        }

        impl $name {
            fn settings_over(&self, base: ModelSettings) -> Read<ModelSettings> {
                let context_window = self.context_window.or(base.context_window);
                if let Some((output, window)) = self.max_output_tokens.zip(context_window) {
                    at_most(output.into(), (window - 1).into()).at("max_output_tokens")?;
                }
                let leaves_stream = !self.body.contains_key("stream");
                ensure(leaves_stream, "expected no such field: replies always stream").at("stream").at("body")?;
                let headers = headers::checked(self.headers.clone(), |_| false).at("headers")?;
                let accepts = self.accepts.as_ref().map(|names| names.iter().map(Media::from).collect());
                Ok(ModelSettings {
                    context_window,
                    max_output_tokens: self.max_output_tokens.or(base.max_output_tokens),
                    temperature: self.temperature.or(base.temperature),
                    top_p: self.top_p.or(base.top_p),
                    reasoning_effort: self.reasoning_effort.clone().or(base.reasoning_effort),
                    reasoning_budget: self.reasoning_budget.or(base.reasoning_budget),
                    accepts: accepts.unwrap_or(base.accepts),
                    prompt_caching: self.prompt_caching.unwrap_or(base.prompt_caching),
                    headers: base.headers.into_iter().chain(headers).collect(),
                    body: base.body.into_iter().chain(self.body.clone()).collect(),
                    price: self.price.or(base.price),
                })
            }
        }
    };
}
pub(crate) use with_model_keys;

with_model_keys! {
    struct ModelKeys {
        #[serde(default)]
        variants: Map<String, Value>,
    }
}

with_model_keys! {
    struct VariantKeys {}
}

impl Model {
    pub(crate) fn read(name: &str, written: &Value, provider: &ModelSettings) -> Read<Self> {
        check_model_name(name)?;
        let keys: ModelKeys = read(written)?;
        let settings = keys.settings_over(provider.clone())?;
        let variants = named(&keys.variants, |name, written| {
            check_name(name)?;
            ensure(name != "default", "expected another name: the model's own settings are its default")?;
            read::<VariantKeys>(written)?.settings_over(settings.clone())
        });
        Ok(Self { variants: variants.at("variants")?, settings })
    }
}

pub fn check_model_name(name: &str) -> Read<()> {
    let fits = !name.is_empty() && name.len() <= ID_BYTES && !name.contains(char::is_control);
    ensure(fits, format!("expected a model name of at most {ID_BYTES} bytes, with no control character"))
}
