//! An answer's schema, as providers' own modes for structured output take it.

use serde_json::{Map, Value};

use super::keywords::{NAMED, declares, has_type, list, properties};

/// What Anthropic's mode keeps to. The prompt has the whole schema.
const KEPT: [&str; 7] = ["type", "description", "title", "enum", "const", "required", "$ref"];

/// Whether OpenAI's strict mode can take the schema: each object is closed, and requires all that it has.
pub(crate) fn is_strict(schema: &Value) -> bool {
    let requires = |name: &String| list(&schema["required"]).iter().any(|it| it == name);
    let is_whole =
        schema["additionalProperties"] == false && properties(schema).all(|(name, _)| requires(name));
    let named = NAMED.iter().filter_map(|keyword| schema[keyword].as_object()).flat_map(Map::values);
    (is_whole || !has_type(schema, "object"))
        && ["type", "anyOf", "$ref"].iter().any(|keyword| schema.get(keyword).is_some())
        && named.chain(schema.get("items")).chain(list(&schema["anyOf"])).all(is_strict)
}

/// The schema with every object closed, or none if that would keep the model from an answer that is asked for.
pub(crate) fn closed(schema: &Value) -> Option<Value> {
    let mut result = Map::new();
    for (keyword, value) in schema.as_object()? {
        let (keyword, value) = match keyword.as_str() {
            "properties" | "$defs" | "definitions" => {
                let named = value.as_object()?.iter().map(|(name, inner)| Some((name, closed(inner)?)));
                (keyword.as_str(), named.collect::<Option<_>>()?)
            }
            "anyOf" | "oneOf" => ("anyOf", list(value).iter().map(closed).collect::<Option<_>>()?),
            "items" => ("items", closed(value)?),
            "additionalProperties" if *value != false => return None,
            "allOf" | "patternProperties" | "prefixItems" | "if" | "dependentSchemas" => return None,
            kept if KEPT.contains(&kept) => (kept, value.clone()),
            _ => continue,
        };
        result.insert(keyword.into(), value);
    }
    if has_type(schema, "object") {
        schema
            .get("properties")
            .filter(|_| list(&schema["required"]).iter().all(|it| declares(schema, it)))?;
        result.insert("additionalProperties".into(), false.into());
    }
    let is_typed =
        ["type", "anyOf", "$ref", "enum", "const"].iter().any(|keyword| result.contains_key(*keyword));
    is_typed.then_some(result.into())
}
