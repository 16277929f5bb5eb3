//! JSON strings that may hold half of a surrogate pair.
//!
//! Servers that count in UTF-16 can cut an emoji between two chunks. Read as a `str`, either half fails the
//! whole chunk. Read as bytes, `serde_json` gives each half as three bytes (WTF-8), which can be joined.

use std::{borrow::Cow, char::REPLACEMENT_CHARACTER, fmt, ops::Deref};

use serde::{Deserialize, Deserializer, de::Visitor};
use serde_json::value::RawValue;

/// The bytes of a JSON string, borrowed from the frame unless it has escapes.
#[derive(Default)]
pub(crate) struct Text<'a>(pub Cow<'a, [u8]>);

impl<'a> Text<'a> {
    /// A string's content, or any other value as it was written.
    pub fn of(value: &'a RawValue) -> Self {
        let json = value.get();
        let string = json.starts_with('"').then(|| serde_json::from_str(json).ok()).flatten();
        string.unwrap_or(Self(json.as_bytes().into()))
    }
}

impl Deref for Text<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(TextVisitor)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Text<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
        Ok(Text(bytes.into()))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        Ok(Text(bytes.to_vec().into()))
    }
}

/// The bytes of a field that may be absent or null.
pub(crate) fn bytes_of<'a>(field: &'a Option<Text<'_>>) -> &'a [u8] {
    field.as_deref().unwrap_or_default()
}

/// Decodes the pieces of one text. What cannot be decoded becomes U+FFFD.
#[derive(Default)]
pub(crate) struct Joiner {
    /// A first half that waits for its second.
    high: Option<u16>,
}

impl Joiner {
    pub fn push<'a>(&mut self, mut bytes: &'a [u8]) -> Cow<'a, str> {
        if let (None, Ok(text)) = (self.high, str::from_utf8(bytes)) {
            return text.into();
        }
        let mut text = String::with_capacity(bytes.len());
        loop {
            if let [0xED, second @ 0xA0..=0xBF, third @ 0x80..=0xBF, rest @ ..] = bytes {
                self.surrogate(0xD000 | u16::from(second & 0x3F) << 6 | u16::from(third & 0x3F), &mut text);
                bytes = rest;
                continue;
            }
            let Some(run) = bytes.utf8_chunks().next() else { return text.into() };
            text.push_str(self.finish());
            if run.valid().is_empty() {
                text.push(REPLACEMENT_CHARACTER);
                bytes = &bytes[run.invalid().len()..];
            } else {
                text.push_str(run.valid());
                bytes = &bytes[run.valid().len()..];
            }
        }
    }

    /// What stands for a first half whose second never came.
    pub fn finish(&mut self) -> &'static str {
        if self.high.take().is_some() { "\u{fffd}" } else { "" }
    }

    fn surrogate(&mut self, unit: u16, text: &mut String) {
        if unit < 0xDC00 {
            text.push_str(self.finish());
            self.high = Some(unit);
        } else {
            let units = self.high.take().into_iter().chain([unit]);
            text.extend(char::decode_utf16(units).map(|decoded| decoded.unwrap_or(REPLACEMENT_CHARACTER)));
        }
    }
}

/// Decodes a text that is whole.
pub(crate) fn decode(bytes: &[u8]) -> String {
    let mut joiner = Joiner::default();
    joiner.push(bytes).into_owned() + joiner.finish()
}
