//! Checks of request fields. Each error names its field.

use std::collections::BTreeMap;

use prost::Message;
use rewake_api::{
    check_id,
    limits::{ID_BYTES, PROMPT_BYTES},
    v1::{self, Error, ErrorReason},
};
use rewake_config::Config;
use rewake_session::Seq;

use crate::mime;

const MAP_ENTRIES: usize = 64;
/// All keys and values of one map. The context travels in tools' request headers.
const MAP_BYTES: usize = 4096;

pub fn invalid(message: impl Into<String>) -> Error {
    ErrorReason::InvalidArgument.because(message)
}

fn at_most(field: &str, size: usize, limit: usize, unit: &str) -> Result<(), Error> {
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
    config.check_model(&model)?;
    Ok(Some(model))
}

/// Returns the prompt as it is stored, with a MIME type for each file.
pub fn prompt(prompt: Option<v1::Prompt>) -> Result<v1::Prompt, Error> {
    let prompt = prompt.filter(|prompt| !prompt.text.is_empty() || !prompt.files.is_empty());
    let mut prompt = prompt.ok_or_else(|| invalid("prompt needs text or a file"))?;
    at_most("prompt", prompt.encoded_len(), PROMPT_BYTES, "bytes")?;
    at_most("prompt.files", prompt.files.len(), 1000, "entries")?;
    at_most("prompt.agent_mentions", prompt.agent_mentions.len(), 1000, "entries")?;
    for (index, file) in prompt.files.iter_mut().enumerate() {
        if file.uri.is_empty() {
            return Err(invalid(format!("prompt.files[{index}].uri is required")));
        }
        file.mime_type = mime::of(file);
        at_most(&format!("prompt.files[{index}].mime_type"), file.mime_type.len(), 2 * ID_BYTES, "bytes")?;
    }
    Ok(prompt)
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
