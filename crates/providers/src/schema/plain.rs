//! The last resort for a tool's schema: one type for each value, and no keyword that a server may not know.

use serde_json::{Map, Value, json};

use super::keywords::{declares, implied_type, list, properties, target};

/// References are written out, and they can loop or multiply.
const MAX_DEPTH: usize = 12;
const MAX_REFERENCES: usize = 64;
/// Keywords that are of no use to the model, or that the plain schema stands for.
const UNSAID: [&str; 12] = [
    "type",
    "description",
    "title",
    "properties",
    "required",
    "items",
    "additionalProperties",
    "$schema",
    "$id",
    "$ref",
    "$defs",
    "definitions",
];

pub(super) fn reduce(root: &Value) -> Value {
    reduced(root, root, 0, &mut { MAX_REFERENCES })
}

fn reduced(schema: &Value, root: &Value, depth: usize, references: &mut usize) -> Value {
    if depth == MAX_DEPTH {
        return json!({"type": "object", "properties": {}});
    }
    let mut branches = ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|keyword| list(&schema[keyword]));
    let mut types = [&schema["type"]].into_iter().chain(list(&schema["type"])).filter_map(Value::as_str);
    let own_type = types.find(|name| *name != "null").or_else(|| implied_type(schema));
    let mut plain = match (own_type, target(schema, root), branches.find(|it| it["type"] != "null")) {
        (Some(name), ..) => json!({"type": name}),
        (None, Some(_), _) if *references == 0 => json!({"type": "object", "properties": {}}),
        (None, Some(target), _) => {
            *references -= 1;
            reduced(target, root, depth + 1, references)
        }
        (None, None, Some(first)) => reduced(first, root, depth + 1, references),
        (None, None, None) => json!({"type": "string"}),
    };
    let mut inner = |schema| reduced(schema, root, depth + 1, references);
    match own_type {
        Some("object") => {
            plain["properties"] =
                properties(schema).map(|(name, property)| (name, inner(property))).collect();
            let required: Vec<_> =
                list(&schema["required"]).iter().filter(|it| declares(schema, it)).collect();
            if !required.is_empty() {
                plain["required"] = json!(required);
            }
        }
        Some("array") => plain["items"] = inner(&schema["items"]),
        _ => {}
    }
    let keywords =
        schema.as_object().into_iter().flatten().filter(|(name, _)| !UNSAID.contains(&name.as_str()));
    let mut lost: Map<_, _> = keywords.map(|(name, value)| (name.clone(), value.clone())).collect();
    if list(&schema["enum"]).iter().all(Value::is_string)
        && let Some(values) = lost.shift_remove("enum")
    {
        plain["enum"] = values;
    }
    // The model can still read what the server cannot.
    let lost = (!lost.is_empty()).then(|| Value::Object(lost).to_string());
    let words: Vec<_> = schema["description"].as_str().into_iter().chain(lost.as_deref()).collect();
    if !words.is_empty() {
        plain["description"] = words.join(" ").into();
    }
    plain
}
