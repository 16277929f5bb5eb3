//! Makes one object of whatever stands at the root of a tool's schema.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use super::keywords::{list, properties, target};

const REFUSED: [&str; 10] = ["anyOf", "oneOf", "allOf", "$ref", "enum", "const", "not", "if", "then", "else"];
/// How many schemas are merged at most, since references can loop.
const MAX_BRANCHES: usize = 256;
/// Where the root's keywords stay, if a reference points into them.
const FORMER_ROOT: &str = "formerRoot";

/// The arguments that a schema and its branches speak of.
#[derive(Default)]
struct Arguments<'a> {
    /// Each with the different schemas that it was given.
    properties: Vec<(&'a String, Vec<&'a Value>)>,
    required: Vec<&'a Value>,
    /// What each alternative requires, in words.
    choices: Vec<String>,
}

pub(super) fn as_object(schema: &Value) -> Cow<'_, Value> {
    if schema["type"] == "object" && REFUSED.iter().all(|keyword| schema.get(keyword).is_none()) {
        return Cow::Borrowed(schema);
    }
    let mut arguments = Arguments::default();
    arguments.required = arguments.gather(schema, schema, &mut { MAX_BRANCHES });
    let keywords = schema.as_object().cloned().unwrap_or_default().into_iter();
    let (former, kept): (Map<_, _>, Map<_, _>) =
        keywords.partition(|(keyword, _)| REFUSED.contains(&&**keyword));
    let mut object = Value::Object(kept);
    object["type"] = "object".into();
    let either = |schemas: &[&Value]| match schemas {
        [only] => (*only).clone(),
        _ => json!({"anyOf": schemas}),
    };
    object["properties"] =
        arguments.properties.iter().map(|(name, schemas)| (*name, either(schemas))).collect();
    if !arguments.required.is_empty() {
        object["required"] = json!(arguments.required);
    }
    if !arguments.choices.is_empty() {
        let own = schema["description"].as_str().unwrap_or_default();
        let choices = arguments.choices.join(" ");
        object["description"] = format!("{own} {choices}").trim_start().into();
    }
    if redirect(&mut object) && (object["$defs"].is_object() || object["$defs"].is_null()) {
        object["$defs"][FORMER_ROOT] = former.into();
        redirect(&mut object);
    }
    Cow::Owned(object)
}

impl<'a> Arguments<'a> {
    /// Adds the properties of `schema`, and gives the names that it requires in every case.
    fn gather(&mut self, schema: &'a Value, root: &'a Value, budget: &mut usize) -> Vec<&'a Value> {
        let Some(rest) = budget.checked_sub(1) else { return Vec::new() };
        *budget = rest;
        for (name, property) in properties(schema) {
            match self.properties.iter_mut().find(|(known, _)| *known == name) {
                Some((_, schemas)) if schemas.contains(&property) => {}
                Some((_, schemas)) => schemas.push(property),
                None => self.properties.push((name, vec![property])),
            }
        }
        let mut required: Vec<_> = list(&schema["required"]).iter().collect();
        for part in target(schema, root).into_iter().chain(list(&schema["allOf"])) {
            required.extend(self.gather(part, root, budget));
        }
        for conditional in ["then", "else"].into_iter().filter_map(|keyword| schema.get(keyword)) {
            self.gather(conditional, root, budget);
        }
        for union in ["anyOf", "oneOf"] {
            let branches: Vec<_> =
                list(&schema[union]).iter().map(|it| self.gather(it, root, budget)).collect();
            let Some(first) = branches.first() else { continue };
            required.extend(first.iter().filter(|name| branches.iter().all(|names| names.contains(name))));
            if branches.iter().any(|names| names != first) {
                self.choices.push(format!("Give the arguments of one of these sets: {}.", json!(branches)));
            }
        }
        required.sort_by_key(|name| name.as_str());
        required.dedup();
        required
    }
}

/// Points the references into the root's refused keywords at their new place, and says whether there were any.
fn redirect(value: &mut Value) -> bool {
    let path = value["$ref"].as_str().and_then(|it| it.strip_prefix("#/"));
    let moved = path.filter(|path| REFUSED.iter().any(|keyword| path.split('/').next() == Some(keyword)));
    let moved = moved.map(|path| format!("#/$defs/{FORMER_ROOT}/{path}"));
    let mut any = moved.is_some();
    if let Some(moved) = moved {
        value["$ref"] = moved.into();
    }
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|inner| any |= redirect(inner)),
        Value::Array(items) => items.iter_mut().for_each(|inner| any |= redirect(inner)),
        _ => {}
    }
    any
}
