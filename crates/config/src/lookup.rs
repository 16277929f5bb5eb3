//! Finding what a name refers to, or saying which names there are.

use std::{collections::BTreeMap, fmt::Debug};

use rewake_api::v1::{Error, ErrorReason, ModelRef};

use crate::{Agent, Config};

impl Config {
    /// The agent with this name.
    pub fn agent(&self, name: &str) -> Result<&Agent, Error> {
        self.agents
            .get(name)
            .ok_or_else(|| ErrorReason::UnknownAgent.because(unknown("agent", name, &self.agents)))
    }

    /// Checks that the model's provider is configured. Only the provider knows which models it has.
    pub fn check_model(&self, model: &ModelRef) -> Result<(), Error> {
        if self.providers.contains_key(&model.provider) {
            return Ok(());
        }
        Err(ErrorReason::UnknownModel.because(unknown("provider", &model.provider, &self.providers)))
    }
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
