//! Reads the fields of a request, as strictly as providers do.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::{File, OfferedTool, check_schema};

pub(crate) const IMAGES: &[&str] = &["image/gif", "image/jpeg", "image/png", "image/webp"];
pub(crate) const DOCUMENTS: &[&str] = &["application/pdf"];

pub(crate) fn string(object: &Value, key: &str) -> Result<String, String> {
    object[key].as_str().map(str::to_owned).ok_or_else(|| format!("`{key}` must be a string"))
}

/// A list may be left out, but not be empty.
pub(crate) fn list<'a>(object: &'a Value, key: &str) -> Result<&'a [Value], String> {
    match &object[key] {
        Value::Null => Ok(&[]),
        Value::Array(items) if !items.is_empty() => Ok(items),
        _ => Err(format!("`{key}` must be a list that is not empty")),
    }
}

/// The items of a list, or none if it is anything else.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A part that is not text appears as its type in brackets.
pub(crate) fn text_of(content: &Value) -> String {
    let part = |part: &Value| match &part["text"] {
        Value::String(text) => text.clone(),
        _ => format!("[{}]", text_of(&part["type"])),
    };
    match content {
        Value::Array(parts) => parts.iter().map(part).collect(),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}

pub(crate) fn offered_tool(tool: &Value, schema_key: &str) -> Result<OfferedTool, String> {
    let (name, input_schema) = (string(tool, "name")?, tool[schema_key].clone());
    check_schema(&input_schema).map_err(|fault| format!("`{schema_key}` of the tool {name:?}: {fault}"))?;
    Ok(OfferedTool { name, description: text_of(&tool["description"]), input_schema })
}

pub(crate) fn file(mime_type: &str, base64: &str, allowed: &[&str]) -> Result<File, String> {
    if !allowed.contains(&mime_type) {
        return Err(format!("the file type {mime_type:?} is not one of {allowed:?}"));
    }
    let data = BASE64_STANDARD.decode(base64).ok().filter(|data| !data.is_empty());
    Ok(File { mime_type: mime_type.into(), data: data.ok_or("a file is empty or not base64")? })
}

/// A real provider would fetch any other URL, which Rewake must never ask for.
pub(crate) fn file_in_url(object: &Value, key: &str, allowed: &[&str]) -> Result<File, String> {
    let url = string(object, key)?;
    let parts = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
    let (mime_type, base64) = parts.ok_or_else(|| format!("`{key}` is not a base64 data URL"))?;
    file(mime_type, base64, allowed)
}
