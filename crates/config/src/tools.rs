//! HTTP tools, and the settings that MCP servers share with them.

use std::{collections::BTreeMap, time::Duration};

use rewake_api::{QUESTION_TOOL, limits::STEP_RESULT_BYTES};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::{
    headers::{self, Header, Headers},
    mistake::{Mistake, Place, Read, ensure},
    reader::read,
    values::{AnyPeriod, Whole, check_name, http_url},
};

pub type OutputBytes = Whole<64, { STEP_RESULT_BYTES as u64 }>;

/// A tool that is called with an HTTP POST.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    #[serde(deserialize_with = "http_url")]
    pub url: Url,
    /// By lower-case name.
    #[serde(default)]
    pub headers: BTreeMap<String, Header>,
    #[serde(default)]
    pub description: String,
    /// A valid JSON Schema.
    #[serde(default = "any_object")]
    pub input_schema: Value,
    #[serde(default)]
    pub permission: Permission,
    /// Whether one approval may cover the rest of a session.
    #[serde(default)]
    pub allow_always: bool,
    /// Whether a call may be sent again, with the same `Idempotency-Key`, after a crash.
    #[serde(default)]
    pub idempotent: bool,
    #[serde(default = "default_timeout", with = "AnyPeriod")]
    pub timeout: Duration,
    #[serde(default = "default_output_bytes", with = "OutputBytes")]
    pub max_output_bytes: usize,
}

/// Whether a tool's calls run, from the most lenient to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Permission {
    Allow,
    #[default]
    Ask,
    Deny,
}

impl Tool {
    pub(crate) fn read(name: &str, written: &Value) -> Read<Self> {
        check_name(name)?;
        ensure(name != QUESTION_TOOL, "expected another name: this tool is built in")?;
        let tool: Self = read(written)?;
        Ok(Self {
            headers: tool_headers(tool.headers, &["idempotency-key"])?,
            input_schema: input_schema(tool.input_schema).at("input_schema")?,
            ..tool
        })
    }
}

pub fn default_timeout() -> Duration {
    Duration::from_secs(60)
}

pub fn default_output_bytes() -> usize {
    65_536
}

fn any_object() -> Value {
    json!({ "type": "object" })
}

pub fn tool_headers(headers: Headers, reserved: &[&str]) -> Read<Headers> {
    let is_reserved =
        |name: &str| name == "traceparent" || name.starts_with("rewake-") || reserved.contains(&name);
    headers::checked(headers, is_reserved).at("headers")
}

fn input_schema(mut schema: Value) -> Read<Value> {
    let Value::Object(keywords) = &mut schema else {
        return Err(Mistake::new("expected a JSON Schema as a table, such as { type = \"object\" }"));
    };
    let kind = keywords.entry("type").or_insert("object".into());
    ensure(kind == "object", "expected \"object\": models send named arguments").at("type")?;
    let Err(error) = jsonschema::options().offline().build(&schema) else { return Ok(schema) };
    let mistake = Mistake::new(format!("expected a valid JSON Schema: {error}"));
    place_at(&schema, error.instance_path().as_str(), Err(mistake))
}

/// Places a mistake at a JSON pointer, or at the nearest value above it.
fn place_at<T>(root: &Value, pointer: &str, mistake: Read<T>) -> Read<T> {
    let Some((parent, key)) = pointer.rsplit_once('/') else { return mistake };
    let placed = match (root.pointer(parent), key.parse()) {
        _ if root.pointer(pointer).is_none() => mistake,
        (Some(Value::Array(_)), Ok(index)) => mistake.at_item(index),
        _ => mistake.at(&key.replace("~1", "/").replace("~0", "~")),
    };
    place_at(root, parent, placed)
}
