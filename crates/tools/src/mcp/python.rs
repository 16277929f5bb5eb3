//! Reads data that Python's `str` wrote.

use std::str::Chars;

use serde_json::Value;

use super::json::leading_value;

/// The value that `text` begins with.
pub fn leading_literal(text: &str) -> Option<Value> {
    let (mut json, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(at) = rest.find(['\'', '"']) {
        json += &outside_strings(&rest[..at]);
        let mut letters = rest[at..].chars();
        let string = string(&mut letters);
        rest = if string.is_some() { letters.as_str() } else { "" };
        json += &Value::from(string).to_string();
    }
    leading_value(&(json + &outside_strings(rest))).map(|(value, _)| value)
}

fn outside_strings(text: &str) -> String {
    let words = [("True", "true"), ("False", "false"), ("None", "null"), (",)", "]"), ("(", "["), (")", "]")];
    words.iter().fold(text.into(), |text, (python, json)| text.replace(python, json))
}

/// `letters` begins with the opening quote.
fn string(letters: &mut Chars<'_>) -> Option<String> {
    let (quote, mut string) = (letters.next()?, String::new());
    loop {
        string.push(match letters.next()? {
            '\\' => match letters.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'x' => code_point(letters, 2)?,
                'u' => code_point(letters, 4)?,
                'U' => code_point(letters, 8)?,
                other => other,
            },
            letter if letter == quote => return Some(string),
            letter => letter,
        });
    }
}

fn code_point(letters: &mut Chars<'_>, digits: usize) -> Option<char> {
    char::from_u32(u32::from_str_radix(&letters.take(digits).collect::<String>(), 16).ok()?)
}
