//! Writes a request's JSON at about the speed of copying it.
//!
//! A request is mostly long texts, which `serde_json` escapes a byte at a time. Its one hook that gets a whole value is the
//! one for bytes. So such a text is serialised as bytes, and written here as the string that it is.

use std::io;

use serde::{Serialize, Serializer};
use serde_json::ser::Formatter;

/// Keeps the escaped piece in the processor's cache.
const PIECE_BYTES: usize = 4096;

/// Text that may be long. Only [`to_vec`] writes it as a string.
#[derive(Clone, Copy)]
pub(crate) struct Long<'a>(pub &'a str);

impl Serialize for Long<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0.as_bytes())
    }
}

/// For `serialize_with`.
pub(crate) fn long<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    Long(text).serialize(serializer)
}

pub(crate) fn to_vec(value: &impl Serialize, capacity: usize) -> serde_json::Result<Vec<u8>> {
    let mut serializer =
        serde_json::Serializer::with_formatter(Vec::with_capacity(capacity), Escaper(Vec::new()));
    value.serialize(&mut serializer)?;
    Ok(serializer.into_inner())
}

struct Escaper(Vec<u8>);

impl Formatter for Escaper {
    fn write_byte_array<W: io::Write + ?Sized>(&mut self, writer: &mut W, text: &[u8]) -> io::Result<()> {
        let mut rest = str::from_utf8(text).map_err(io::Error::other)?;
        writer.write_all(b"\"")?;
        while !rest.is_empty() {
            let piece;
            (piece, rest) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
            self.0.clear();
            json_escape_simd::escape_into(piece, &mut self.0);
            writer.write_all(&self.0[1..self.0.len() - 1])?;
        }
        writer.write_all(b"\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_is_written_as_serde_json_would_write_it() {
        let letters: String = ('\0'..'\u{100}').chain(['\u{2028}', '€', '🫖']).collect();
        for length in (0..80).chain(PIECE_BYTES - 400..PIECE_BYTES + 8) {
            for text in ["x".repeat(length), "x".repeat(length) + &letters] {
                assert_eq!(to_vec(&[Long(&text)], 0).unwrap(), serde_json::to_vec(&[&text]).unwrap());
            }
        }
    }
}
