//! Checks of request fields. Each error names its field.

use std::collections::BTreeMap;

use prost::Message;
use prost_types::Timestamp;
use rewake_api::{
    check_id,
    limits::{PROMPT_BYTES, SCHEMA_BYTES, SYSTEM_BYTES},
    v1::{self, Error, ErrorReason},
};
use rewake_config::{Config, Schema};
use rewake_session::Seq;

const MAX_MENTIONS: usize = 1000;
const MAP_ENTRIES: usize = 64;
/// All keys and values of one map. The context travels in tools' request headers.
const MAP_BYTES: usize = 4096;

pub fn invalid(message: impl Into<String>) -> Error {
    ErrorReason::InvalidArgument.because(message)
}

pub fn at_most(field: &str, size: usize, limit: usize, unit: &str) -> Result<(), Error> {
    if size > limit {
        return Err(
            ErrorReason::TooLarge.because(format!("{field} has {size} {unit}, and the limit is {limit}"))
        );
    }
    Ok(())
}

pub fn optional_id(field: &str, id: &str) -> Result<(), Error> {
    if id.is_empty() { Ok(()) } else { check_id(field, id).map(drop) }
}

pub fn known<E: TryFrom<i32>>(field: &str, value: i32) -> Result<E, Error> {
    E::try_from(value).map_err(|_| invalid(format!("{field} has the unknown value {value}")))
}

pub fn text_map(field: &str, map: &BTreeMap<String, String>) -> Result<(), Error> {
    at_most(field, map.len(), MAP_ENTRIES, "entries")?;
    at_most(field, map.iter().map(|(key, value)| key.len() + value.len()).sum(), MAP_BYTES, "bytes")?;
    for (key, value) in map {
        check_id(&format!("a key of {field}"), key)?;
        if value.contains('\0') {
            return Err(invalid(format!("{field}[{key:?}] must not contain U+0000")));
        }
    }
    Ok(())
}

pub fn model(config: &Config, model: Option<v1::ModelRef>) -> Result<Option<v1::ModelRef>, Error> {
    let Some(model) = model else { return Ok(None) };
    check_id("model.provider", &model.provider)?;
    check_id("model.model", &model.model)?;
    optional_id("model.variant", &model.variant)?;
    let model = model.normalised();
    config.model(&model)?;
    Ok(Some(model))
}

pub fn instructions(instructions: &str) -> Result<(), Error> {
    at_most("instructions", instructions.len(), SYSTEM_BYTES, "bytes")
}

/// Checks a prompt whose files have given up their content.
pub fn prompt(prompt: &v1::Prompt) -> Result<(), Error> {
    if prompt.text.is_empty() && prompt.files.is_empty() {
        return Err(invalid("prompt needs text or a file"));
    }
    at_most("prompt", prompt.encoded_len(), PROMPT_BYTES, "bytes")?;
    at_most("prompt.agent_mentions", prompt.agent_mentions.len(), MAX_MENTIONS, "entries")?;
    at_most("prompt.output_schema", prompt.output_schema.len(), SCHEMA_BYTES, "bytes")?;
    if !prompt.output_schema.is_empty() {
        Schema::parse(&prompt.output_schema)
            .map_err(|problem| invalid(format!("prompt.output_schema {problem}")))?;
    }
    Ok(())
}

/// A position in a log that reaches `end`.
pub fn cursor(after_seq: i64, end: Seq) -> Result<Seq, Error> {
    if after_seq < 0 {
        return Err(invalid("after_seq must not be negative"));
    }
    if after_seq > end.0 {
        let message = format!("after_seq is {after_seq}, and the session's last event is {end}");
        return Err(ErrorReason::CursorOutOfRange.because(message));
    }
    Ok(Seq(after_seq))
}

pub fn time(field: &str, time: Option<Timestamp>) -> Result<Option<Timestamp>, Error> {
    /// The years 1 to 9999, which a protobuf timestamp may hold.
    const SECONDS: std::ops::Range<i64> = -62_135_596_800..253_402_300_800;
    match time {
        Some(time) if !SECONDS.contains(&time.seconds) => {
            Err(invalid(format!("{field} is not a valid time")))
        }
        time => Ok(time),
    }
}
