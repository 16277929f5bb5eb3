//! Finding what a name refers to, or saying which names there are.

use std::{collections::BTreeMap, fmt::Debug};

use rewake_api::v1::{Error, ErrorReason, ModelRef};

use crate::{Agent, Config, ModelSettings, Provider};

impl Config {
    /// The agent with this name.
    pub fn agent(&self, name: &str) -> Result<&Agent, Error> {
        self.agents
            .get(name)
            .ok_or_else(|| ErrorReason::UnknownAgent.because(unknown("agent", name, &self.agents)))
    }

    /// The settings of a model's variant. Any model name will do: only the provider knows which it has.
    pub fn model(&self, model: &ModelRef) -> Result<&ModelSettings, Error> {
        model_settings(&self.providers, model).map_err(|problem| ErrorReason::UnknownModel.because(problem))
    }
}

impl ModelSettings {
    /// Whether the operator set a cap on a reply's tokens, by its key or in the request's body.
    pub fn caps_output(&self) -> bool {
        let fields = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
        self.max_output_tokens.is_some() || fields.iter().any(|field| self.body.contains_key(*field))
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

pub fn unknown<T>(kind: &str, name: &str, known: &BTreeMap<String, T>) -> String {
    if known.is_empty() {
        return format!("unknown {kind} {name:?}; the configuration has no [{kind}s.NAME] section");
    }
    format!("unknown {kind} {name:?}; expected one of {}", list(known.keys()))
}

pub fn list(names: impl Iterator<Item = impl Debug>) -> String {
    names.map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", ")
}
