//! Values that several sections have. Those with a range are for `#[serde(with)]`, on an optional key too.

use std::time::Duration;

use humantime::format_duration;
use rewake_api::{is_portable_name, limits::NAME_BYTES};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;
use url::Url;

use crate::{
    mistake::{Read, ensure},
    reader::wrong_type,
};

pub const DAY_MS: u64 = 24 * 60 * 60 * 1000;

pub struct Whole<const LEAST: u64, const MOST: u64>;

impl<const LEAST: u64, const MOST: u64> Whole<LEAST, MOST> {
    pub fn deserialize<'a, D: Deserializer<'a>, T: Deserialize<'a>>(from: D) -> Result<T, D::Error> {
        let (found, expected) = (Value::deserialize(from)?, format!("a whole number from {LEAST} to {MOST}"));
        match found.as_u64() {
            Some(number) if (LEAST..=MOST).contains(&number) => T::deserialize(found).map_err(Error::custom),
            None if !found.is_i64() => Err(wrong_type(&found, &expected)),
            _ => Err(Error::custom(format!("expected {expected}, found {found}"))),
        }
    }
}

/// For a limit that another key sets.
pub fn at_most(found: u64, most: u64) -> Read<()> {
    ensure(found <= most, format!("expected a whole number from 1 to {most}, found {found}"))
}

pub struct UpTo<const MOST: u32>;

impl<const MOST: u32> UpTo<MOST> {
    pub fn deserialize<'a, D: Deserializer<'a>, T: From<f64>>(from: D) -> Result<T, D::Error> {
        let (found, expected) = (Value::deserialize(from)?, format!("a number from 0 to {MOST}"));
        match found.as_f64() {
            Some(number) if (0.0..=MOST.into()).contains(&number) => Ok(number.into()),
            Some(number) => Err(Error::custom(format!("expected {expected}, found {number}"))),
            None => Err(wrong_type(&found, &expected)),
        }
    }
}

pub struct Period<const LEAST_MS: u64, const MOST_MS: u64>;
pub type AnyPeriod = Period<1, DAY_MS>;

impl<const LEAST_MS: u64, const MOST_MS: u64> Period<LEAST_MS, MOST_MS> {
    pub fn deserialize<'a, D: Deserializer<'a>, T: From<Duration>>(from: D) -> Result<T, D::Error> {
        let expected = r#"a duration such as "500ms", "10s" or "5m""#;
        let found = parsed(from, expected, |text| humantime::parse_duration(text).ok())?;
        between(found, Duration::from_millis(LEAST_MS), Duration::from_millis(MOST_MS))
            .map_err(Error::custom)?;
        Ok(found.into())
    }
}

pub fn between(found: Duration, least: Duration, most: Duration) -> Read<()> {
    let is_within = (least..=most).contains(&found);
    let [least, most, found] = [least, most, found].map(format_duration);
    ensure(is_within, format!("expected a duration from {least} to {most}, found {found}"))
}

pub fn text<'a, D: Deserializer<'a>>(from: D, expected: &str) -> Result<String, D::Error> {
    match Value::deserialize(from)? {
        Value::String(text) => Ok(text),
        found => Err(wrong_type(&found, expected)),
    }
}

pub fn parsed<'a, D: Deserializer<'a>, T>(
    from: D,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<T, D::Error> {
    parse(&text(from, expected)?).ok_or_else(|| Error::custom(format!("expected {expected}")))
}

pub fn http_url<'a, D: Deserializer<'a>, T: From<Url>>(from: D) -> Result<T, D::Error> {
    const EXPECTED: &str = "a URL that begins with http:// or https://";
    match Url::parse(&text(from, EXPECTED)?) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url.into()),
        Ok(_) => Err(Error::custom(format!("expected {EXPECTED}"))),
        Err(error) => Err(Error::custom(format!("expected {EXPECTED} ({error})"))),
    }
}

/// Lower case is refused because many keys would pass for a name, and errors print the name.
pub struct VariableName(pub String);

impl<'a> Deserialize<'a> for VariableName {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        const EXPECTED: &str = "the name of an environment variable in capitals, such as \"OPENAI_API_KEY\"";
        let name = text(from, EXPECTED)?;
        let allowed = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_';
        if name.starts_with(|first: char| !first.is_ascii_digit()) && name.bytes().all(allowed) {
            return Ok(Self(name));
        }
        Err(Error::custom(format!("expected {EXPECTED}; the key itself goes in that variable")))
    }
}

pub fn check_name(name: &str) -> Read<()> {
    let expected = format!("expected a name of 1 to {NAME_BYTES} ASCII letters, digits, \"_\" and \"-\"");
    ensure(is_portable_name(name), expected)
}
