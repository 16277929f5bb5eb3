//! The written form of a model: `provider/model`.

use std::{fmt, str::FromStr};

use crate::v1::ModelRef;

/// The text is not `provider/model`.
#[derive(Debug, thiserror::Error)]
#[error("expected a model written as \"provider/model\", found {0:?}")]
pub struct ParseModelError(String);

impl ModelRef {
    /// The one spelling of this choice: the variant `default` is the same as none.
    pub fn normalised(mut self) -> Self {
        if self.variant == "default" {
            self.variant.clear();
        }
        self
    }
}

impl FromStr for ModelRef {
    type Err = ParseModelError;

    /// Splits at the first slash, since model names may have slashes of their own.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('/') {
            Some((provider, model)) if !provider.is_empty() && !model.is_empty() => {
                Ok(Self { provider: provider.into(), model: model.into(), variant: String::new() })
            }
            _ => Err(ParseModelError(text.into())),
        }
    }
}

impl fmt::Display for ModelRef {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.provider, self.model)?;
        if !self.variant.is_empty() {
            write!(formatter, " ({})", self.variant)?;
        }
        Ok(())
    }
}
