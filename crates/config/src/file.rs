//! From a file's bytes to settings, or to the line of its first mistake.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use crate::{Config, field::Field, sections};

const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024;

/// Why there is no configuration. The message never quotes a value that might be a secret.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read the configuration file {origin}: {cause}")]
    Unreadable { origin: String, cause: io::Error },
    #[error("{origin}:{line}: {message}")]
    Mistake { origin: String, line: usize, message: String },
}

impl ConfigError {
    fn at(origin: &str, text: &[u8], offset: usize, message: impl Into<String>) -> Self {
        let line = 1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count();
        Self::Mistake { origin: origin.into(), line, message: message.into() }
    }
}

impl Config {
    /// Reads and validates a configuration file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let origin = path.as_ref().display().to_string();
        match read(path.as_ref()) {
            Ok(bytes) => Self::parse(decode(&bytes, &origin)?, &origin),
            Err(cause) => Err(ConfigError::Unreadable { origin, cause }),
        }
    }

    /// Validates a configuration. `origin` stands for the file's name in errors.
    pub fn parse(text: &str, origin: &str) -> Result<Self, ConfigError> {
        // Line ends within a string would otherwise reach the model, and change the agent's revision.
        let text = &text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n");
        // The parser's own rendering quotes the line, which might hold a key.
        let table = DeTable::parse(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            ConfigError::at(origin, text.as_bytes(), offset, format!("invalid TOML: {}", error.message()))
        })?;
        let document = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
        sections::config(Field::root(&document))
            .map_err(|mistake| ConfigError::at(origin, text.as_bytes(), mistake.offset, mistake.message))
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {MAX_FILE_BYTES} bytes")));
    }
    Ok(bytes)
}

fn decode<'a>(bytes: &'a [u8], origin: &str) -> Result<&'a str, ConfigError> {
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, _, ..] | [_, 0, ..] = bytes {
        return Err(ConfigError::at(origin, bytes, 0, "the file looks like UTF-16; save it as UTF-8"));
    }
    str::from_utf8(bytes).map_err(|error| {
        ConfigError::at(origin, bytes, error.valid_up_to(), "this line is not UTF-8; save the file as UTF-8")
    })
}
