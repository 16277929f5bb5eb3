//! A call's arguments, shown so that whoever approves them reads what the tool will get.

use std::{io::Cursor, iter};

use maud::{Markup, html};
use serde_json::Value;

use super::text;

/// How many times its size a value may grow by being indented.
const MOST_GROWTH: usize = 4;

/// Fields get a row each, with their strings decoded, unless that would lose or change anything.
pub fn arguments(json: &str) -> Markup {
    let Ok(Value::Object(fields)) = serde_json::from_str(json) else {
        return as_written(json, "it is not a whole JSON object");
    };
    if !is_same(json, &serde_json::to_string(&fields).unwrap_or_default()) {
        return as_written(json, "it has a repeated key, or a number that reading it would change");
    }
    html! {
        @if fields.is_empty() {
            p.muted { "No arguments" }
        } @else {
            dl.arguments {
                @for (name, value) in &fields {
                    dt { (text::in_order(name)) }
                    @match value {
                        Value::String(text) => { dd.string { (text::in_order(text)) } }
                        other => { dd { (text::in_order(&laid_out(other))) } }
                    }
                }
            }
        }
    }
}

pub fn start_of_arguments(json: &str) -> Markup {
    as_written(json, "it is only the start")
}

fn as_written(json: &str, why: &str) -> Markup {
    html! {
        p.alert.wait { "This is shown as written, with no escape decoded, since " (why) "." }
        pre.raw-arguments { (text::in_order(json)) }
    }
}

fn laid_out(value: &Value) -> String {
    let compact = value.to_string();
    // Writing fails once the room is used up, so deep nesting costs no more than this.
    let mut room = Cursor::new(vec![0; compact.len() * MOST_GROWTH].into_boxed_slice());
    match serde_json::to_writer_pretty(&mut room, value) {
        Ok(()) => String::from_utf8_lossy(&room.get_ref()[..room.position() as usize]).into(),
        Err(_) => compact,
    }
}

/// Whether two valid texts differ only in white space, escapes and the zeros that end a fraction.
fn is_same(one: &str, other: &str) -> bool {
    let meaning = |token: &str| match serde_json::from_str::<String>(token) {
        Ok(decoded) => format!("\"{decoded}"),
        Err(_) if token.contains('.') && !token.contains(['e', 'E']) => {
            token.trim_end_matches('0').trim_end_matches('.').into()
        }
        Err(_) => token.into(),
    };
    tokens(one).map(meaning).eq(tokens(other).map(meaning))
}

/// Each string, number, word and mark of valid JSON, as it is written.
fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let length = match rest.bytes().next()? {
            b'"' => {
                let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
                strings.next()?.ok()?;
                strings.byte_offset()
            }
            b'{' | b'}' | b'[' | b']' | b':' | b',' => 1,
            _ => rest.find([',', '}', ']', ' ', '\t', '\r', '\n'])?,
        };
        let token;
        (token, rest) = rest.split_at(length);
        Some(token)
    })
}
