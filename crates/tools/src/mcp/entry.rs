//! Mends one entry of a server's list of tools.

use serde_json::{Value, json};

use super::json::is_not_finite;

/// An entry that the protocol library can read. One that has no name or no schema is left for the listing to refuse.
pub fn tidy(mut entry: Value) -> Value {
    let mut schema = entry.get_mut("inputSchema").map(Value::take).unwrap_or_default();
    if !schema.is_object() {
        schema = json!({ "type": "null" });
    }
    drop_unset_keywords(&mut schema);
    let [name, description, title] = ["name", "description", "title"].map(|key| entry[key].as_str());
    json!({ "name": name.unwrap_or_default(), "description": description.or(title), "inputSchema": schema })
}

/// Servers write null for a keyword that they did not set, and infinity for no bound.
fn drop_unset_keywords(schema: &mut Value) {
    let keywords = match schema {
        Value::Object(keywords) => keywords,
        Value::Array(schemas) => return schemas.iter_mut().for_each(drop_unset_keywords),
        _ => return,
    };
    keywords.retain(|keyword, value| match keyword.as_str() {
        "const" | "default" => true,
        "enum" | "examples" | "title" | "description" | "pattern" => !value.is_null(),
        "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions" => {
            value
                .as_object_mut()
                .into_iter()
                .flat_map(|named| named.values_mut())
                .for_each(drop_unset_keywords);
            // Some languages write an empty map as a list.
            !value.is_null() && *value != json!([])
        }
        _ => {
            drop_unset_keywords(value);
            !value.is_null() && !is_not_finite(value)
        }
    });
}
