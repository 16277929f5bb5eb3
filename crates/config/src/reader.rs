//! Feeds a value to `serde`'s derives. The deserializers of `toml` and `serde_json` will not do: their errors
//! quote values, which may be secrets, and they fill a struct from an array.

use std::collections::BTreeMap;

use serde::{
    Deserialize, Deserializer,
    de::{
        Error, IntoDeserializer, Unexpected, Visitor,
        value::{MapDeserializer, SeqDeserializer},
    },
};
use serde_json::{Map, Value};

use crate::mistake::{Mistake, Place, Read, ensure, list};

pub fn read<'a, T: Deserialize<'a>>(written: &'a Value) -> Read<T> {
    serde_path_to_error::deserialize(Reader(written)).map_err(|error| {
        let path = error.path().iter().cloned().collect();
        let mut mistake = error.into_inner();
        mistake.path = path;
        mistake
    })
}

/// Reads a table whose keys are names that the operator chose.
pub fn named<T>(
    all: &Map<String, Value>,
    one: impl Fn(&str, &Value) -> Read<T>,
) -> Read<BTreeMap<String, T>> {
    all.iter().map(|(name, written)| Ok((name.clone(), one(name, written).at(name)?))).collect()
}

pub fn wrong_type<E: Error>(found: &Value, expected: &str) -> E {
    let kind = match found {
        Value::Null => Unexpected::Unit,
        Value::Bool(_) => Unexpected::Bool(false),
        Value::Number(number) if number.is_f64() => Unexpected::Float(0.0),
        Value::Number(_) => Unexpected::Signed(0),
        Value::String(_) => Unexpected::Str(""),
        Value::Array(_) => Unexpected::Seq,
        Value::Object(_) => Unexpected::Map,
    };
    E::invalid_type(kind, &expected)
}

struct Reader<'a>(&'a Value);

impl<'a> Reader<'a> {
    fn only<V: Visitor<'a>>(self, fits: fn(&Value) -> bool, expected: &str, visitor: V) -> Read<V::Value> {
        if fits(self.0) { self.deserialize_any(visitor) } else { Err(wrong_type(self.0, expected)) }
    }
}

impl<'a> IntoDeserializer<'a, Mistake> for Reader<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'a> Deserializer<'a> for Reader<'a> {
    type Error = Mistake;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Read<V::Value> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Number(number) => match (number.as_i64(), number.as_u64()) {
                (Some(whole), _) => visitor.visit_i64(whole),
                (_, Some(whole)) => visitor.visit_u64(whole),
                _ => visitor.visit_f64(number.as_f64().unwrap_or(f64::NAN)),
            },
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Array(items) => visitor.visit_seq(SeqDeserializer::new(items.iter().map(Reader))),
            Value::Object(entries) => {
                visitor.visit_map(MapDeserializer::new(entries.iter().map(|(key, it)| (&**key, Reader(it)))))
            }
        }
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Read<V::Value> {
        self.only(Value::is_boolean, "true or false", visitor)
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Read<V::Value> {
        self.only(Value::is_array, "an array", visitor)
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Read<V::Value> {
        self.only(Value::is_object, "a table", visitor)
    }

    fn deserialize_struct<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Read<V::Value> {
        self.deserialize_map(visitor)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Read<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, choices: &[&str], visitor: V) -> Read<V::Value> {
        let expected = format!("one of {}", list(choices));
        let choice = self.0.as_str().ok_or_else(|| wrong_type::<Mistake>(self.0, &expected))?;
        ensure(choices.contains(&choice), format!("expected {expected}"))?;
        visitor.visit_enum(choice.into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf
        unit unit_struct newtype_struct tuple tuple_struct identifier ignored_any
    }
}
