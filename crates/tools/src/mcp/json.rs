//! Reads the JSON that JavaScript and Python write, which a strict parser refuses.

use serde_json::{Deserializer, Value};

/// Leaves room below the parser's limit of 128 for what a value is wrapped in.
const MAX_DEPTH: usize = 100;
const TOO_DEEP: &str = r#""[nested too deeply]""#;

/// The value that `text` begins with, and whether nothing follows it.
///
/// Half a surrogate pair becomes U+FFFD. `NaN` and `Infinity` become strings.
pub fn leading_value(text: &str) -> Option<(Value, bool)> {
    let strict = make_strict(text);
    let mut values = Deserializer::from_str(&strict).into_iter();
    let value = values.next()?.ok()?;
    Some((value, strict[values.byte_offset()..].trim().is_empty()))
}

/// Whether this is what became of a number that JSON cannot hold.
pub fn is_not_finite(value: &Value) -> bool {
    value.as_str().is_some_and(spells_no_finite_number)
}

fn spells_no_finite_number(word: &str) -> bool {
    word.parse::<f64>().is_ok_and(|number| !number.is_finite())
}

fn make_strict(mut rest: &str) -> String {
    let (mut strict, mut depth) = (String::with_capacity(rest.len()), 0_usize);
    let is_in_word = |letter: char| letter.is_ascii_alphanumeric() || "+-.".contains(letter);
    while let Some(first) = rest.chars().next() {
        let before = strict.len();
        depth += usize::from(matches!(first, '[' | '{'));
        if first == '"' {
            rest = copy_string(&rest[1..], &mut strict);
        } else if is_in_word(first) {
            let word;
            (word, rest) = rest.split_at(rest.find(|letter| !is_in_word(letter)).unwrap_or(rest.len()));
            let quote = if spells_no_finite_number(word) { "\"" } else { "" };
            strict.extend([quote, word, quote]);
        } else {
            strict.push(first);
            rest = &rest[first.len_utf8()..];
        }
        if depth > MAX_DEPTH {
            strict.truncate(before);
        }
        if matches!(first, ']' | '}') {
            depth = depth.saturating_sub(1);
            if depth == MAX_DEPTH {
                strict.push_str(TOO_DEEP);
            }
        }
    }
    strict
}

/// `rest` follows an opening quote. Returns what follows the closing one.
fn copy_string<'a>(mut rest: &'a str, strict: &mut String) -> &'a str {
    strict.push('"');
    while let Some(at) = rest.bytes().position(|byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
        strict.push_str(&rest[..at]);
        rest = &rest[at..];
        let length = match (rest.as_bytes()[0], code_unit(rest)) {
            (b'"', _) => {
                strict.push('"');
                return &rest[1..];
            }
            (_, Some(0xD800..0xDC00)) if matches!(code_unit(&rest[6..]), Some(0xDC00..0xE000)) => 12,
            (_, Some(0xD800..0xE000)) => {
                strict.push(char::REPLACEMENT_CHARACTER);
                rest = &rest[6..];
                continue;
            }
            (b'\\', _) => rest.ceil_char_boundary(rest.len().min(2)),
            (control, _) => {
                strict.push_str(&format!("\\u{control:04x}"));
                rest = &rest[1..];
                continue;
            }
        };
        strict.push_str(&rest[..length]);
        rest = &rest[length..];
    }
    ""
}

/// The value of the `\uXXXX` that `text` begins with.
fn code_unit(text: &str) -> Option<u16> {
    u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sloppy_values_are_read_and_sound_ones_are_unchanged() {
        for (text, value) in [
            (
                r#"["a\ud83d", "\ude00b", "\ud83d\ud83d\ude00"]"#,
                json!(["a\u{fffd}", "\u{fffd}b", "\u{fffd}😀"]),
            ),
            ("[NaN,-Infinity, 1e999, -1.5e3, null]", json!(["NaN", "-Infinity", "1e999", -1500.0, null])),
            (r#"{"NaN \" é": "\\ud83d\\"}"#, json!({ "NaN \" é": "\\ud83d\\" })),
            ("\"a\tb\u{1b}\"", json!("a\tb\u{1b}")),
        ] {
            assert_eq!(leading_value(text), Some((value, true)), "{text}");
        }
        assert_eq!(leading_value("{} and so on"), Some((json!({}), false)));
    }

    #[test]
    fn what_is_nested_too_deeply_is_lost_alone() {
        let text = format!("[{}{}, 1]", "[".repeat(5000), "]".repeat(5000));
        let (value, _) = leading_value(&text).unwrap();
        assert!(value[0].to_string().contains(TOO_DEEP) && value[1] == 1);
    }

    #[test]
    fn text_that_breaks_off_anywhere_is_no_value() {
        let text = r#"{"a": ["\ud83d\ude00é\\", NaN, "\u00e9"]}"#;
        for (at, _) in text.char_indices() {
            assert_eq!(leading_value(&text[..at]), None);
        }
        assert_eq!(leading_value(r#""\é\ud8é""#), None);
    }
}
