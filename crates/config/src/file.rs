//! From a file's bytes to settings, or to the line of its first mistake.

use std::{
    fs::File,
    io::{self, Read as _},
    path::Path,
};

use rewake_api::v1::SkillFile;
use serde_json::{Number, Value};
use serde_path_to_error::Segment;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use crate::{
    agents::Agent,
    config::Config,
    mistake::{Mistake, Place, Read},
};

const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024;

/// Why there is no configuration. The message never quotes a value that might be a secret.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read the configuration file {origin}: {cause}")]
    Unreadable { origin: String, cause: io::Error },
    #[error("{origin}:{line}: {message}")]
    Mistake { origin: String, line: usize, message: String },
    #[error(
        "{origin}: expected at least one agent, such as [agents.default] with model = \"PROVIDER/MODEL\""
    )]
    NoAgent { origin: String },
}

impl ConfigError {
    fn at(origin: &str, text: &[u8], offset: usize, message: impl Into<String>) -> Self {
        let line = 1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count();
        Self::Mistake { origin: origin.into(), line, message: message.into() }
    }
}

impl Config {
    /// Reads and validates a configuration file. With no agent, a service could run no session.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let origin = path.as_ref().display().to_string();
        let bytes =
            read(path.as_ref()).map_err(|cause| ConfigError::Unreadable { origin: origin.clone(), cause })?;
        let text = str::from_utf8(&bytes).map_err(|error| {
            ConfigError::at(
                &origin,
                &bytes,
                error.valid_up_to(),
                "this line is not UTF-8; save the file as UTF-8",
            )
        })?;
        let config = Self::parse(text, &origin)?;
        if config.agents.is_empty() { Err(ConfigError::NoAgent { origin }) } else { Ok(config) }
    }

    /// Validates a configuration, or part of one. `origin` stands for the file's path.
    pub fn parse(text: &str, origin: &str) -> Result<Self, ConfigError> {
        let base = Path::new(origin).parent().unwrap_or(Path::new(""));
        parse(text, origin, |written| Self::read(written, base))
    }

    /// Validates an agent that a tenant has put, as one in the file is. It reads no file.
    pub fn parse_agent(
        &self,
        tenant: &str,
        name: &str,
        text: &str,
        files: &[SkillFile],
    ) -> Result<Agent, ConfigError> {
        parse(text, name, |written| self.read_tenants_agent(tenant, name, written, files))
    }
}

fn parse<T>(text: &str, origin: &str, read: impl Fn(&Value) -> Read<T>) -> Result<T, ConfigError> {
    // Line ends within a string would otherwise reach the model, and change the agent's revision.
    let text = &text.replace("\r\n", "\n");
    // The parser's own rendering quotes the line, which might hold a key.
    let table = DeTable::parse(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        ConfigError::at(origin, text.as_bytes(), offset, format!("invalid TOML: {}", error.message()))
    })?;
    let document = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
    json(document.get_ref()).and_then(|written| read(&written)).map_err(|mistake| {
        ConfigError::at(origin, text.as_bytes(), offset_of(&mistake, &document), mistake.to_string())
    })
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {MAX_FILE_BYTES} bytes")));
    }
    Ok(bytes)
}

/// Converting with `serde` would turn a date into a table, and `nan` into null.
fn json(value: &DeValue) -> Read<Value> {
    let number =
        |number: Option<Number>| number.ok_or_else(|| Mistake::new("expected a number that JSON can hold"));
    Ok(match value {
        DeValue::String(text) => text.as_ref().into(),
        DeValue::Boolean(flag) => (*flag).into(),
        DeValue::Integer(it) => {
            number(i64::from_str_radix(it.as_str(), it.radix()).ok().map(Number::from))?.into()
        }
        DeValue::Float(it) => number(it.as_str().parse().ok().and_then(Number::from_f64))?.into(),
        DeValue::Datetime(_) => return Err(Mistake::new("expected quotes around a date or a time")),
        DeValue::Array(items) => items
            .iter()
            .enumerate()
            .map(|(index, item)| json(item.get_ref()).at_item(index))
            .collect::<Read<_>>()?,
        DeValue::Table(entries) => entries
            .iter()
            .map(|(key, value)| Ok((key.get_ref().as_ref(), json(value.get_ref()).at(key.get_ref())?)))
            .collect::<Read<_>>()?,
    })
}

fn offset_of(mistake: &Mistake, document: &Spanned<DeValue>) -> usize {
    let place = mistake.path.iter().fold(document, |value, segment| {
        let inner = match segment {
            Segment::Map { key } => value.get_ref().get(key.as_str()),
            Segment::Seq { index } => value.get_ref().get(*index),
            Segment::Enum { .. } | Segment::Unknown => None,
        };
        inner.unwrap_or(value)
    });
    place.span().start
}
