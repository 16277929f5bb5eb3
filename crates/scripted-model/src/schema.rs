//! The rules that real providers hold a tool's schema to.

use serde_json::Value;

use crate::fields::items;

/// Says what is wrong with a tool's schema, if the strictest provider would refuse it.
pub fn check_schema(root: &Value) -> Result<(), String> {
    if root["type"] != "object" {
        return Err("the root must have the type `object`".into());
    }
    match ["anyOf", "oneOf", "allOf", "enum", "not", "$ref"].into_iter().find(|it| root.get(it).is_some()) {
        Some(keyword) => Err(format!("the root has `{keyword}`")),
        None => check_nested(root),
    }
}

fn check_nested(schema: &Value) -> Result<(), String> {
    let is = |name: &str| schema["type"] == name || items(&schema["type"]).iter().any(|it| it == name);
    let declared = |name: &Value| name.as_str().is_some_and(|name| schema["properties"].get(name).is_some());
    if is("object") && !schema["properties"].is_object() {
        return Err("an object has no `properties`".into());
    }
    if is("object") && !items(&schema["required"]).iter().all(declared) {
        return Err("`required` names an absent property".into());
    }
    if is("array") && !schema["items"].is_object() {
        return Err("an array has no `items`".into());
    }
    let named = ["properties", "$defs"]
        .into_iter()
        .filter_map(|it| schema[it].as_object())
        .flat_map(|it| it.values());
    let branches = ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|it| items(&schema[it]));
    named.chain(branches).chain(schema.get("items")).try_for_each(check_nested)
}
