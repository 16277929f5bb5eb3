//! Typed reading of TOML values, each of which knows its name and its place in the file.

use std::{collections::BTreeMap, fmt::Display, ops::RangeInclusive, time::Duration};

use humantime::format_duration;
use serde_json::Value;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};
use url::Url;

use crate::lookup::list;

/// What is wrong, and at which byte of the file.
pub struct Mistake {
    pub offset: usize,
    pub message: String,
}

pub type Read<T> = Result<T, Mistake>;

/// One value of the file.
pub struct Field<'a> {
    /// The last key of `path`.
    pub key: &'a str,
    path: String,
    value: &'a Spanned<DeValue<'a>>,
}

/// A table that holds none but the expected keys.
pub struct Table<'a> {
    field: Field<'a>,
    keys: Vec<&'static str>,
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Spanned<DeValue<'a>>) -> Self {
        Self { key: "", path: String::new(), value }
    }

    fn child(&self, key: &'a str, value: &'a Spanned<DeValue<'a>>) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { key, path: format!("{}{dot}{}", self.path, key.escape_debug()), value }
    }

    pub fn mistake(&self, message: impl Display) -> Mistake {
        Mistake { offset: self.value.span().start, message: format!("{}: {message}", self.path) }
    }

    /// Names the type that was found and not the value, which might be a secret.
    fn wrong_type(&self, expected: impl Display) -> Mistake {
        let found = self.value.get_ref().type_str();
        let article = if found.starts_with(['a', 'i']) { "an" } else { "a" };
        self.mistake(format!("expected {expected}, found {article} {found}"))
    }

    fn entries(&self) -> Read<impl Iterator<Item = Self>> {
        let table: &'a DeTable<'a> =
            self.value.get_ref().as_table().ok_or_else(|| self.wrong_type("a table"))?;
        Ok(table.iter().map(|(key, value)| self.child(key.get_ref(), value)))
    }

    /// A table with fixed keys. Unknown keys are reported first, since a misspelt key is a missing one too.
    pub fn table(self, keys: &[&'static str]) -> Read<Table<'a>> {
        if let Some(unknown) = self.entries()?.find(|entry| !keys.contains(&entry.key)) {
            return Err(unknown.mistake(format!("unknown key; expected one of {}", keys.join(", "))));
        }
        Ok(Table { field: self, keys: keys.to_vec() })
    }

    /// A table whose keys are names that the operator chose.
    pub fn named<T>(&self, read: impl Fn(Self) -> Read<T>) -> Read<BTreeMap<String, T>> {
        self.entries()?.map(|entry| Ok((entry.key.to_owned(), read(entry)?))).collect()
    }

    pub fn items(&self) -> Read<impl Iterator<Item = Self>> {
        let array = self.value.get_ref().as_array().ok_or_else(|| self.wrong_type("an array"))?;
        Ok(array.iter().enumerate().map(|(index, value)| Self {
            key: self.key,
            path: format!("{}[{index}]", self.path),
            value,
        }))
    }

    /// The value at a JSON pointer, or the nearest one above it.
    pub fn descend(self, pointer: &str) -> Self {
        pointer.split('/').skip(1).fold(self, |field, segment| {
            let key = segment.replace("~1", "/").replace("~0", "~");
            let entry = field.entries().ok().and_then(|mut entries| entries.find(|entry| entry.key == key));
            entry.or_else(|| field.items().ok()?.nth(key.parse().ok()?)).unwrap_or(field)
        })
    }

    pub fn text(&self, expected: &str) -> Read<&'a str> {
        self.value.get_ref().as_str().ok_or_else(|| self.wrong_type(expected))
    }

    /// The value of one key of this table, as written.
    pub fn json_of(&self, key: &'a str) -> Read<Value> {
        self.value.get_ref().get(key).map_or(Ok(Value::Null), |value| self.child(key, value).json())
    }

    pub fn json(&self) -> Read<Value> {
        let out_of_range = || self.mistake("expected a number that JSON can hold");
        Ok(match self.value.get_ref() {
            DeValue::String(text) => text.as_ref().into(),
            DeValue::Boolean(flag) => (*flag).into(),
            DeValue::Integer(number) => {
                i64::from_str_radix(number.as_str(), number.radix()).map_err(|_| out_of_range())?.into()
            }
            DeValue::Float(number) => {
                let finite = number.as_str().parse().ok().and_then(serde_json::Number::from_f64);
                finite.ok_or_else(out_of_range)?.into()
            }
            DeValue::Datetime(_) => return Err(self.wrong_type("a JSON value (put dates in quotes)")),
            DeValue::Array(_) => self.items()?.map(|item| item.json()).collect::<Read<_>>()?,
            DeValue::Table(_) => {
                self.entries()?.map(|entry| Ok((entry.key, entry.json()?))).collect::<Read<_>>()?
            }
        })
    }
}

impl<'a> Table<'a> {
    pub fn optional<T>(&self, key: &'static str, read: impl FnOnce(Field<'a>) -> Read<T>) -> Read<Option<T>> {
        debug_assert!(self.keys.contains(&key), "{key} is missing from the table's list of keys");
        self.field.value.get_ref().get(key).map(|value| read(self.field.child(key, value))).transpose()
    }

    pub fn or<T>(&self, key: &'static str, default: T, read: impl FnOnce(Field<'a>) -> Read<T>) -> Read<T> {
        Ok(self.optional(key, read)?.unwrap_or(default))
    }

    pub fn required<T>(&self, key: &'static str, read: impl FnOnce(Field<'a>) -> Read<T>) -> Read<T> {
        self.optional(key, read)?.ok_or_else(|| self.field.mistake(format!("expected the key {key}")))
    }
}

pub fn string(field: Field) -> Read<String> {
    field.text("a string").map(String::from)
}

pub fn boolean(field: Field) -> Read<bool> {
    field.value.get_ref().as_bool().ok_or_else(|| field.wrong_type("true or false"))
}

pub fn integer<T>(range: RangeInclusive<T>) -> impl FnOnce(Field) -> Read<T>
where
    T: TryFrom<i64> + PartialOrd + Display,
{
    move |field| {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        let written = field.value.get_ref().as_integer().ok_or_else(|| field.wrong_type(&expected))?;
        i64::from_str_radix(written.as_str(), written.radix())
            .ok()
            .and_then(|number| T::try_from(number).ok())
            .filter(|number| range.contains(number))
            .ok_or_else(|| field.mistake(format!("expected {expected}, found {written}")))
    }
}

pub fn number(range: RangeInclusive<f64>) -> impl FnOnce(Field) -> Read<f64> {
    move |field| {
        let expected = format!("a number from {} to {}", range.start(), range.end());
        let number = field.json()?.as_f64().ok_or_else(|| field.wrong_type(&expected))?;
        range
            .contains(&number)
            .then_some(number)
            .ok_or_else(|| field.mistake(format!("expected {expected}, found {number}")))
    }
}

pub fn duration(range: RangeInclusive<Duration>) -> impl FnOnce(Field) -> Read<Duration> {
    const EXPECTED: &str = r#"a duration such as "500ms", "10s" or "5m""#;
    move |field| {
        let duration = humantime::parse_duration(field.text(EXPECTED)?)
            .map_err(|_| field.mistake(format!("expected {EXPECTED}")))?;
        if range.contains(&duration) {
            return Ok(duration);
        }
        let [least, most, found] = [*range.start(), *range.end(), duration].map(format_duration);
        Err(field.mistake(format!("expected a duration from {least} to {most}, found {found}")))
    }
}

pub fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl FnOnce(Field) -> Read<T> {
    move |field| {
        let expected = format!("one of {}", list(choices.iter().map(|(name, _)| name)));
        let written = field.text(&expected)?;
        let choice = choices.iter().find(|(name, _)| *name == written);
        choice.map(|(_, value)| *value).ok_or_else(|| field.mistake(format!("expected {expected}")))
    }
}

pub fn http_url(field: Field) -> Read<Url> {
    const EXPECTED: &str = "a URL that begins with http:// or https://";
    match Url::parse(field.text(EXPECTED)?) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err(field.mistake(format!("expected {EXPECTED}"))),
        Err(error) => Err(field.mistake(format!("expected {EXPECTED} ({error})"))),
    }
}
