//! Bounds what a client's schema can cost. The validator has no bound of its own: a few references can make it
//! overflow its stack, or work for ever.

use serde_json::{Map, Value};

const MAX_REFERENCES: usize = 256;
const MAX_PATTERNS: usize = 64;
const MAX_STEPS: usize = 250_000;
const MAX_DEPTH: usize = 128;
const TEXT_BYTES_PER_STEP: usize = 256;

/// With these, where a reference leads or how often a subschema is tried cannot be told in advance.
const REFUSED: [&str; 4] = ["$dynamicRef", "$recursiveRef", "unevaluatedItems", "unevaluatedProperties"];
/// Keywords whose subschemas apply to the value itself, to its items, and to its fields.
const ON_VALUE: [&str; 7] = ["allOf", "anyOf", "oneOf", "not", "if", "then", "else"];
const ON_ITEMS: [&str; 4] = ["items", "prefixItems", "additionalItems", "contains"];
const ON_FIELDS: [&str; 2] = ["additionalProperties", "propertyNames"];
/// Keywords that hold subschemas under names, which are not keywords themselves.
const BY_NAME: [&str; 6] =
    ["properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"];
/// Keywords that hold values, and no subschema.
const DATA: [&str; 4] = ["const", "default", "enum", "examples"];

/// Checks that a schema is one whose cost can be told, and returns how many patterns it has.
pub fn survey(root: &Value) -> Result<usize, String> {
    let mut survey = Survey { root, targets: Vec::new(), patterns: 0 };
    survey.visit(root)?;
    // A reference may lead where no keyword does. Each visit can add to the list, up to its bound.
    let mut visited = 0;
    while let Some(pointer) = survey.targets.get(visited).copied() {
        let counted = survey.patterns;
        survey.visit(
            target(root, pointer)
                .ok_or_else(|| format!("has the $ref {pointer:?}, which is not a pointer into it"))?,
        )?;
        let is_definition = ["#/$defs/", "#/definitions/"].iter().any(|start| pointer.starts_with(start));
        survey.patterns = if is_definition && !pointer.contains('%') && pointer.matches('/').count() == 2 {
            counted
        } else {
            survey.patterns
        };
        visited += 1;
    }
    if survey.patterns > MAX_PATTERNS {
        return Err(format!("has more than {MAX_PATTERNS} patterns"));
    }
    match is_affordable(root, &Value::Null) {
        true => Ok(survey.patterns),
        false => Err("has references that loop or multiply".into()),
    }
}

struct Survey<'a> {
    root: &'a Value,
    targets: Vec<&'a str>,
    patterns: usize,
}

impl<'a> Survey<'a> {
    /// The parser refuses more than 128 levels, which bounds this recursion.
    fn visit(&mut self, schema: &'a Value) -> Result<(), String> {
        if let Value::Array(schemas) = schema {
            return schemas.iter().try_for_each(|schema| self.visit(schema));
        }
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            match (keyword.as_str(), value) {
                (refused, _) if REFUSED.contains(&refused) => {
                    return Err(format!("uses {refused}, which is not supported"));
                }
                ("$id" | "id", Value::String(_)) if !std::ptr::eq(schema, self.root) => {
                    return Err(format!("uses {keyword} below its top level, which is not supported"));
                }
                ("$ref", Value::String(pointer)) if !self.targets.contains(&pointer.as_str()) => {
                    self.targets.push(pointer)
                }
                ("pattern", _) => self.patterns += 1,
                (holder, Value::Object(named)) if BY_NAME.contains(&holder) => {
                    self.patterns += if holder == "patternProperties" { named.len() } else { 0 };
                    named.values().try_for_each(|schema| self.visit(schema))?;
                }
                (data, _) if DATA.contains(&data) => {}
                _ => self.visit(value)?,
            }
        }
        if self.targets.len() > MAX_REFERENCES {
            return Err(format!("has more than {MAX_REFERENCES} different references"));
        }
        Ok(())
    }
}

fn target<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    root.pointer(&percent_encoding::percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?)
}

/// Walks at least as far as the validator would for this value, and stops when that is too far.
pub fn is_affordable(root: &Value, value: &Value) -> bool {
    Walk { root, steps_left: MAX_STEPS }.apply(root, value, 0).is_some()
}

struct Walk<'a> {
    root: &'a Value,
    steps_left: usize,
}

impl Walk<'_> {
    fn apply(&mut self, schema: &Value, value: &Value, depth: usize) -> Option<()> {
        self.steps_left = self.steps_left.checked_sub(1).filter(|_| depth < MAX_DEPTH)?;
        match schema {
            Value::Array(schemas) => schemas.iter().try_for_each(|schema| self.apply(schema, value, depth)),
            Value::Object(keywords) => self.apply_keywords(keywords, value, depth + 1),
            _ => Some(()),
        }
    }

    fn apply_keywords(&mut self, keywords: &Map<String, Value>, value: &Value, depth: usize) -> Option<()> {
        let listed = |keyword| keywords.get(keyword).and_then(Value::as_array).map_or(0, Vec::len);
        let size = match value {
            Value::String(text) => text.len() / TEXT_BYTES_PER_STEP,
            Value::Array(items) => items.len(),
            Value::Object(fields) => fields.len(),
            _ => 0,
        };
        self.steps_left = self.steps_left.checked_sub(size + listed("enum") / 16 + listed("required"))?;

        let plain = |names: &'static [&str]| names.iter().filter_map(|name| keywords.get(*name));
        let named = |name| keywords.get(name).and_then(Value::as_object).into_iter().flat_map(Map::values);
        let referred = keywords.get("$ref").and_then(|reference| target(self.root, reference.as_str()?));
        for schema in
            plain(&ON_VALUE).chain(referred).chain(named("dependentSchemas")).chain(named("dependencies"))
        {
            self.apply(schema, value, depth)?;
        }
        for item in value.as_array().into_iter().flatten() {
            plain(&ON_ITEMS).try_for_each(|schema| self.apply(schema, item, depth))?;
        }
        for (name, field) in value.as_object().into_iter().flatten() {
            let own = keywords.get("properties").and_then(|properties| properties.get(name));
            for schema in plain(&ON_FIELDS).chain(own).chain(named("patternProperties")) {
                self.apply(schema, field, depth)?;
            }
        }
        Some(())
    }
}
