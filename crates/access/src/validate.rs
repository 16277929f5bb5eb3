//! Checks of request fields. Each error names its field.

use std::collections::BTreeMap;

use prost::Message;
use prost_types::Timestamp;
use rewake_api::{
    QUESTION_TOOL, check_id, is_portable_name,
    limits::{NAME_BYTES, SCHEMA_BYTES, SYSTEM_BYTES},
    v1::{self, Error, ErrorReason},
};
use rewake_config::{AdmissionSettings, Config, Schema};
use rewake_session::Seq;
use serde_json::Value;

const MAX_MENTIONS: usize = 1000;
const MAX_CLIENT_TOOLS: usize = 128;
const CLIENT_TOOLS_BYTES: usize = 512 * 1024;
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

/// Adds to an error the name of the setting that is its limit.
pub fn set_by(setting: &str) -> impl Fn(Error) -> Error {
    move |error| error.reason().because(format!("{error} ({setting})"))
}

pub fn optional_id(field: &str, id: &str) -> Result<(), Error> {
    if id.is_empty() { Ok(()) } else { check_id(field, id).map(drop) }
}

pub fn known<E: TryFrom<i32>>(field: &str, value: i32) -> Result<E, Error> {
    E::try_from(value).map_err(|_| invalid(format!("{field} has the unknown value {value}")))
}

/// For a filter, where the unspecified value lets everything through.
pub fn known_or_any<E: TryFrom<i32>>(field: &str, value: i32) -> Result<Option<E>, Error> {
    (value != 0).then(|| known(field, value)).transpose()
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
pub fn prompt(prompt: &v1::Prompt, limits: &AdmissionSettings) -> Result<(), Error> {
    if prompt.text.is_empty() && prompt.files.is_empty() {
        return Err(invalid("prompt needs text or a file"));
    }
    at_most("prompt", prompt.encoded_len(), limits.max_prompt_bytes, "bytes")
        .map_err(set_by("max_prompt_bytes"))?;
    at_most("prompt.agent_mentions", prompt.agent_mentions.len(), MAX_MENTIONS, "entries")?;
    if !prompt.output_schema.is_empty() {
        schema("prompt.output_schema", &prompt.output_schema, limits)?;
    }
    Ok(())
}

fn schema(field: &str, text: &str, limits: &AdmissionSettings) -> Result<Value, Error> {
    at_most(field, text.len(), SCHEMA_BYTES, "bytes")?;
    let value =
        serde_json::from_str(text).map_err(|error| invalid(format!("{field} is not JSON: {error}")))?;
    at_most(field, depth(&value), limits.max_json_depth, "levels of nesting")
        .map_err(set_by("max_json_depth"))?;
    Schema::parse(text).map_err(|problem| invalid(format!("{field} {problem}")))?;
    Ok(value)
}

/// The parser refuses more than 128 levels, which bounds this recursion.
fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Returns the tools as they are stored, each with a schema.
pub fn client_tools(config: &Config, mut tools: Vec<v1::ClientTool>) -> Result<Vec<v1::ClientTool>, Error> {
    at_most("client_tools", tools.len(), MAX_CLIENT_TOOLS, "entries")?;
    at_most("client_tools", tools.iter().map(Message::encoded_len).sum(), CLIENT_TOOLS_BYTES, "bytes")?;
    let mut names = std::collections::HashSet::from([QUESTION_TOOL]);
    for (index, v1::ClientTool { name, input_schema, .. }) in tools.iter_mut().enumerate() {
        let field = format!("client_tools[{index}]");
        if !is_portable_name(name) {
            return Err(invalid(format!(
                "{field}.name must be 1 to {NAME_BYTES} ASCII letters, digits, _ and -"
            )));
        }
        if config.tools.contains_key(name) || !names.insert(name) {
            return Err(invalid(format!("{field}.name is the name of another tool")));
        }
        if input_schema.is_empty() {
            *input_schema = r#"{"type":"object"}"#.into();
        }
        if schema(&format!("{field}.input_schema"), input_schema, &config.admission)?["type"] != "object" {
            return Err(invalid(format!("{field}.input_schema must have the type \"object\"")));
        }
    }
    Ok(tools)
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
