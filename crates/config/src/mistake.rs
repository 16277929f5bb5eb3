//! What is wrong with a setting, and under which keys.

use std::{
    collections::BTreeMap,
    fmt::{self, Debug, Display},
};

use serde::de::{self, Expected, Unexpected};
use serde_path_to_error::Segment;

/// A setting that cannot be used. The message never quotes a value that might be a secret.
#[derive(Debug, thiserror::Error)]
pub struct Mistake {
    pub(crate) path: Vec<Segment>,
    message: String,
}

pub type Read<T> = Result<T, Mistake>;

impl Mistake {
    pub(crate) fn new(message: impl Display) -> Self {
        Self { path: Vec::new(), message: message.to_string() }
    }
}

pub fn ensure(holds: bool, message: impl Display) -> Read<()> {
    if holds { Ok(()) } else { Err(Mistake::new(message)) }
}

/// Places a mistake, from the innermost key outwards.
pub trait Place: Sized {
    fn within(self, segment: Segment) -> Self;

    fn at(self, key: &str) -> Self {
        self.within(Segment::Map { key: key.into() })
    }

    fn at_item(self, index: usize) -> Self {
        self.within(Segment::Seq { index })
    }
}

impl<T> Place for Read<T> {
    fn within(mut self, segment: Segment) -> Self {
        if let Err(mistake) = &mut self {
            mistake.path.insert(0, segment);
        }
        self
    }
}

impl Display for Mistake {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, segment) in self.path.iter().enumerate() {
            let dot = if depth > 0 && matches!(segment, Segment::Map { .. }) { "." } else { "" };
            write!(formatter, "{dot}{}", segment.to_string().escape_debug())?;
        }
        write!(formatter, "{}{}", if self.path.is_empty() { "" } else { ": " }, self.message)
    }
}

impl de::Error for Mistake {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message)
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Bool(_) => "a boolean",
            Unexpected::Signed(_) | Unexpected::Unsigned(_) => "an integer",
            Unexpected::Float(_) => "a float",
            Unexpected::Str(_) => "a string",
            Unexpected::Seq => "an array",
            Unexpected::Map => "a table",
            _ => "no value",
        };
        Self::new(format!("expected {expected}, found {found}"))
    }

    fn unknown_field(_: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!("unknown key; expected one of {}", known.join(", ")))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::new(format!("expected the key {key}"))
    }
}

pub fn unknown<T>(kind: &str, name: &str, known: &BTreeMap<String, T>) -> String {
    if known.is_empty() {
        return format!("unknown {kind} {name:?}; the configuration has no [{kind}s.NAME] section");
    }
    format!("unknown {kind} {name:?}; expected one of {}", list(known.keys()))
}

pub fn list(names: impl IntoIterator<Item = impl Debug>) -> String {
    names.into_iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", ")
}
