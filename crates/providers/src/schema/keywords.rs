//! Reads a schema's keywords.

use serde_json::Value;

/// Keywords whose value has schemas by name.
pub(super) const NAMED: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];
/// Keywords whose value is a schema or a list of them.
pub(super) const NESTED: [&str; 6] =
    ["items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"];

pub(super) fn implied_type(schema: &Value) -> Option<&'static str> {
    let values = list(&schema["enum"]);
    if schema.get("properties").is_some() {
        Some("object")
    } else if schema.get("items").is_some() {
        Some("array")
    } else {
        (schema["const"].is_string() || !values.is_empty() && values.iter().all(Value::is_string))
            .then_some("string")
    }
}

pub(super) fn has_type(schema: &Value, name: &str) -> bool {
    schema["type"] == name || list(&schema["type"]).iter().any(|it| it == name)
}

pub(super) fn declares(schema: &Value, name: &Value) -> bool {
    name.as_str().is_some_and(|name| schema["properties"].get(name).is_some())
}

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

/// What the `$ref` of `schema` points at within `root`.
pub(super) fn target<'a>(schema: &Value, root: &'a Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}
