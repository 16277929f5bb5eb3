//! The servers that answer model requests.

use std::{collections::BTreeMap, time::Duration};

use rewake_api::v1::ModelRef;
use serde::Deserialize;
use serde_json::{Map, Value};
use url::Url;

use crate::{
    headers::{self, Headers},
    mistake::{Place, Read, ensure, list, unknown},
    models::{MAX_TOKENS, Media, MediaName, Model, ModelSettings, with_model_keys},
    reader::{named, read},
    values::{AnyPeriod, DAY_MS, UpTo, VariableName, Whole, at_most, between, check_name, http_url},
};

/// A server that answers model requests.
#[derive(Clone, Debug)]
pub struct Provider {
    pub api: Api,
    pub base_url: Url,
    /// The environment variable that holds the key, where one is needed.
    pub api_key_env: Option<String>,
    /// How long a request may go without progress.
    pub idle_timeout: Duration,
    pub retry: Retry,
    /// For models that have no settings of their own.
    pub defaults: ModelSettings,
    pub models: BTreeMap<String, Model>,
}

impl Provider {
    pub(crate) fn new(api: Api, base_url: Url) -> Self {
        Self {
            api,
            base_url,
            api_key_env: None,
            idle_timeout: Duration::from_secs(5 * 60),
            retry: Retry::default(),
            defaults: ModelSettings::default(),
            models: BTreeMap::new(),
        }
    }

    pub(crate) fn read(name: &str, written: &Value) -> Read<Self> {
        check_name(name)?;
        let keys: ProviderKeys = read(written)?;
        let defaults = keys.settings_over(ModelSettings::default())?;
        let plain = Self::new(keys.api, keys.base_url);
        Ok(Self {
            api_key_env: keys.api_key_env.map(|name| name.0),
            idle_timeout: keys.idle_timeout.unwrap_or(plain.idle_timeout),
            retry: keys.retry.settle().at("retry")?,
            models: named(&keys.models, |name, model| Model::read(name, model, &defaults)).at("models")?,
            defaults,
            ..plain
        })
    }
}

/// A provider's wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Api {
    #[serde(rename = "openai-chat")]
    OpenAiChat,
    #[serde(rename = "openai-responses")]
    OpenAiResponses,
    #[serde(rename = "anthropic")]
    Anthropic,
}

/// How failed model requests are sent again.
#[derive(Clone, Copy, Debug)]
pub struct Retry {
    /// Requests to one model in a step, the first included. If set, no outage is waited out.
    pub max_attempts: Option<u32>,
    /// The wait before the second attempt. It doubles with each further one.
    pub first_delay: Duration,
    pub max_delay: Duration,
    /// How long an outage is waited out.
    pub patience: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            max_attempts: None,
            first_delay: Duration::from_millis(500),
            max_delay: Duration::from_secs(30),
            patience: Duration::from_secs(3600),
        }
    }
}

with_model_keys! {
    struct ProviderKeys {
        api: Api,
        #[serde(deserialize_with = "http_url")]
        base_url: Url,
        api_key_env: Option<VariableName>,
        #[serde(default, with = "AnyPeriod")]
        idle_timeout: Option<Duration>,
        #[serde(default)]
        retry: RetryKeys,
        #[serde(default)]
        models: Map<String, Value>,
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RetryKeys {
    #[serde(with = "Whole::<1, 1000>")]
    max_attempts: Option<u32>,
    #[serde(with = "AnyPeriod")]
    first_delay: Option<Duration>,
    #[serde(with = "AnyPeriod")]
    max_delay: Option<Duration>,
    #[serde(with = "AnyPeriod")]
    patience: Option<Duration>,
}

impl RetryKeys {
    /// Where only one delay is given, the other's default gives way to it.
    fn settle(self) -> Read<Retry> {
        let (default, least) = (Retry::default(), self.first_delay.unwrap_or_default());
        let max_delay = self.max_delay.unwrap_or(default.max_delay.max(least));
        between(max_delay, least, Duration::from_millis(DAY_MS)).at("max_delay")?;
        let either = "expected either max_attempts or patience, since each says when to give up";
        ensure(self.max_attempts.is_none() || self.patience.is_none(), either).at("patience")?;
        Ok(Retry {
            max_attempts: self.max_attempts,
            patience: self.patience.unwrap_or(default.patience),
            first_delay: self.first_delay.unwrap_or(default.first_delay.min(max_delay)),
            max_delay,
        })
    }
}

pub fn model_settings<'a>(
    providers: &'a BTreeMap<String, Provider>,
    model: &ModelRef,
) -> Result<&'a ModelSettings, String> {
    let provider =
        providers.get(&model.provider).ok_or_else(|| unknown("provider", &model.provider, providers))?;
    let configured = provider.models.get(&model.model);
    if matches!(model.variant.as_str(), "" | "default") {
        return Ok(configured.map_or(&provider.defaults, |model| &model.settings));
    }
    configured.and_then(|it| it.variants.get(&model.variant)).ok_or_else(|| {
        let names = configured.into_iter().flat_map(|it| it.variants.keys().map(String::as_str));
        let known = list(["default"].into_iter().chain(names));
        format!("unknown variant {:?} of the model {:?}; expected one of {known}", model.variant, model.model)
    })
}
