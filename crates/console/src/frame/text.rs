//! Text, times and numbers as people read them. `maud` escapes all of it.

use std::{iter, time::Duration};

use maud::{Markup, html};
use prost_types::Timestamp;
use unicode_bidi::{BidiClass, bidi_class};

/// What draws nothing, passes for a plain space, or changes the order of what is around it.
fn is_unseen(character: char) -> bool {
    (character.is_control() && !matches!(character, '\n' | '\t'))
        || (character.is_whitespace() && !character.is_ascii())
        || matches!(character,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}'
            | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}' | '\u{fff0}'..='\u{fffc}'
            | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

/// What ordinary writing needs: joiners, the marks that choose an emoji's style, and spaces that do not break or are wide.
fn is_typographic(character: char) -> bool {
    matches!(
        character,
        '\u{a0}' | '\u{200c}' | '\u{200d}' | '\u{202f}' | '\u{3000}' | '\u{fe0e}' | '\u{fe0f}'
    )
}

fn runs_leftward(character: char) -> bool {
    matches!(bidi_class(character), BidiClass::R | BidiClass::AL)
}

/// Text in which nothing can hide: each character that would not show is named by its code.
pub fn exact(text: &str) -> Markup {
    html! { bdi { (naming(text, is_unseen)) } }
}

/// The same for a title or a question, which is only read.
pub fn prose(text: &str) -> Markup {
    html! { bdi { (naming(text, |character| is_unseen(character) && !is_typographic(character))) } }
}

/// Exact text whose words keep their places, as those of a command must. A right-to-left word is drawn from its right, and
/// so is a line that has no other.
pub fn in_order(text: &str) -> Markup {
    html! {
        bdi.in-order {
            @for (piece, is_leftward) in text.split_inclusive('\n').flat_map(by_direction) {
                @if is_leftward { span.leftward { (naming(piece, is_unseen)) } } @else { (naming(piece, is_unseen)) }
            }
        }
    }
}

/// The line in pieces, each with whether it runs leftward.
fn by_direction(mut line: &str) -> impl Iterator<Item = (&str, bool)> {
    let is_whole =
        line.contains(runs_leftward) && !line.contains(|character| bidi_class(character) == BidiClass::L);
    iter::from_fn(move || {
        let is_leftward = is_whole || runs_leftward(line.chars().next()?);
        let turns = |next| runs_leftward(next) != is_leftward && bidi_class(next) != BidiClass::NSM;
        let piece;
        (piece, line) = line.split_at(line.find(turns).filter(|_| !is_whole).unwrap_or(line.len()));
        (!piece.is_empty()).then_some((piece, is_leftward))
    })
}

fn naming(text: &str, is_named: fn(char) -> bool) -> Markup {
    html! {
        @for piece in text.split_inclusive(is_named) {
            @match piece.chars().next_back().filter(|last| is_named(*last)) {
                Some(last) => {
                    (piece[..piece.len() - last.len_utf8()])
                    span.unseen { (format!("U+{:04X}", u32::from(last))) }
                }
                None => { (piece) }
            }
        }
    }
}

/// In UTC, until the script has put it in the reader's zone.
pub fn time(time: Option<Timestamp>) -> Markup {
    match time.and_then(|time| jiff::Timestamp::from_second(time.seconds).ok()) {
        Some(time) => html! { time datetime=(time) { (time.strftime("%Y-%m-%d %H:%M UTC")) } },
        None => html! { span.muted { "–" } },
    }
}

pub fn between(start: Option<Timestamp>, end: Option<Timestamp>) -> Duration {
    let seconds = |time: Timestamp| time.seconds as f64 + f64::from(time.nanos) / 1e9;
    start
        .zip(end)
        .and_then(|(start, end)| Duration::try_from_secs_f64(seconds(end) - seconds(start)).ok())
        .unwrap_or_default()
}

pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{} ms", duration.as_millis()),
        1..60 => format!("{:.1} s", duration.as_secs_f64()),
        seconds @ 60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds @ 3600..172_800 => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// With commas between thousands.
pub fn count(number: impl Into<i64>) -> String {
    let number = number.into();
    let digits = number.unsigned_abs().to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}", if number < 0 { "-" } else { "" }, groups.join(","))
}

/// An exact decimal, rounded for reading. Prices have no currency.
pub fn cost(decimal: &str) -> String {
    match decimal.parse::<f64>() {
        Ok(cost) if cost > 0.0 && cost < 0.00005 => "< 0.0001".into(),
        Ok(cost) if cost > 0.0 && cost < 1.0 => format!("{cost:.4}"),
        Ok(cost) => format!("{cost:.2}"),
        Err(_) => "–".into(),
    }
}

/// "model rate limited" for `ERROR_REASON_MODEL_RATE_LIMITED` and its prefix.
pub fn words(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).to_lowercase().replace('_', " ")
}
