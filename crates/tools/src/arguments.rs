//! Reads a call's arguments in the one way that every JSON parser would.
//!
//! The tool gets the model's own text, so that long numbers keep their digits. Parsers disagree on which of
//! two equal keys wins, so text with a repeated key is refused.

use std::fmt;

use rewake_api::v1::{Error, ErrorReason};
use rewake_config::Schema;
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// The text to check and to send. Models give no text at all for a call without arguments.
pub fn body(arguments: &str) -> &str {
    if arguments.trim().is_empty() { "{}" } else { arguments }
}

pub fn check(arguments: &str, schema: &Schema) -> Result<(), Error> {
    let invalid = |message| ErrorReason::ToolInvalidArguments.because(message);
    let Unambiguous(value) = serde_json::from_str(body(arguments))
        .map_err(|error| invalid(format!("The arguments are not valid JSON: {error}.")))?;
    schema
        .check(&value)
        .map_err(|problems| invalid(format!("The arguments do not match the tool's schema: {problems}.")))
}

/// For valid JSON that will be parsed and written again: what is sent must be what was approved.
pub fn check_numbers_are_exact(arguments: &str) -> Result<(), Error> {
    let digits = |number: &str| {
        let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
    };
    let unescaped = arguments.replace(r"\\", "").replace(r#"\""#, "");
    let outside_strings = unescaped.split('"').step_by(2);
    let words =
        outside_strings.flat_map(|text| text.split(|c: char| c.is_whitespace() || "{}[]:,".contains(c)));
    for word in words {
        if serde_json::from_str::<serde_json::Number>(word)
            .is_ok_and(|number| digits(&number.to_string()) != digits(word))
        {
            let message = format!("The number {word:.100} has more digits than this tool can be sent.");
            return Err(ErrorReason::ToolInvalidArguments.because(message));
        }
    }
    Ok(())
}

struct Unambiguous(Value);

impl<'de> Deserialize<'de> for Unambiguous {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor).map(Self)
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut array = Vec::new();
        while let Some(Unambiguous(item)) = items.next_element()? {
            array.push(item);
        }
        Ok(array.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some((key, Unambiguous(value))) = entries.next_entry::<String, _>()? {
            if object.contains_key(&key) {
                return Err(de::Error::custom(format!("the key {key:?} appears twice")));
            }
            object.insert(key, value);
        }
        Ok(object.into())
    }
}
