//! Adapts JSON Schemas to what providers take. Calls and answers are still validated against the originals.

mod keywords;
mod output;
mod plain;
mod root;

use std::borrow::Cow;

use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use keywords::{NAMED, NESTED, declares, has_type, implied_type, list};
pub(crate) use output::{closed, is_strict};

/// A tool's schema with an object at its root, and the keywords that providers insist on.
pub(crate) fn for_tool(schema: &Value, plain: bool) -> Cow<'_, Value> {
    let schema = root::as_object(schema);
    if plain {
        return Cow::Owned(plain::reduce(&schema));
    }
    match completed(&schema) {
        Cow::Owned(completed) => Cow::Owned(completed),
        Cow::Borrowed(_) => schema,
    }
}

pub(crate) fn written(schema: &Value) -> Box<RawValue> {
    to_raw_value(schema).expect("any JSON value can be written")
}

/// Copies only if there is something to change.
fn completed(original: &Value) -> Cow<'_, Value> {
    let Value::Object(keywords) = original else {
        return Cow::Owned(json!({}));
    };
    let mut schema = Cow::Borrowed(original);
    let changed = |inner| match completed(inner) {
        Cow::Owned(inner) => Some(inner),
        Cow::Borrowed(_) => None,
    };
    for (keyword, value) in keywords {
        match value {
            Value::Object(named) if NAMED.contains(&&**keyword) => {
                for (name, inner) in named.iter().filter_map(|(name, inner)| Some((name, changed(inner)?))) {
                    schema.to_mut()[keyword][name] = inner;
                }
            }
            Value::Array(list) if NESTED.contains(&&**keyword) => {
                for (index, inner) in
                    list.iter().enumerate().filter_map(|(at, inner)| Some((at, changed(inner)?)))
                {
                    schema.to_mut()[keyword][index] = inner;
                }
            }
            Value::Object(_) if NESTED.contains(&&**keyword) => {
                if let Some(inner) = changed(value) {
                    schema.to_mut()[keyword] = inner;
                }
            }
            _ => {}
        }
    }
    complete_keywords(&mut schema);
    schema
}

fn complete_keywords(schema: &mut Cow<'_, Value>) {
    if schema.get("type").is_none()
        && let Some(implied) = implied_type(schema)
    {
        schema.to_mut()["type"] = implied.into();
    }
    if has_type(schema, "array") && !schema["items"].is_object() {
        // Older drafts write a tuple as a list of `items`.
        let tuple = [&schema["items"], &schema["prefixItems"]].into_iter().find(|it| !list(it).is_empty());
        let items = tuple.map_or(json!({}), |tuple| json!({"anyOf": tuple}));
        schema.to_mut()["items"] = items;
    }
    let is_object = has_type(schema, "object");
    if is_object && !schema["properties"].is_object() {
        schema.to_mut()["properties"] = json!({});
    }
    match schema.get("required") {
        Some(Value::Array(names)) if is_object && !names.iter().all(|name| declares(schema, name)) => {
            let declared = names.iter().filter(|name| declares(schema, name)).cloned().collect();
            schema.to_mut()["required"] = declared;
        }
        Some(Value::Array(_)) | None => {}
        Some(_) => _ = schema.to_mut().as_object_mut().map(|keywords| keywords.shift_remove("required")),
    }
}
