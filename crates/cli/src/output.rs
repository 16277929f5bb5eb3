//! All that the commands write. Text from models, tools and users never drives a terminal.

use std::{
    borrow::Cow,
    error::Error,
    fmt::Display,
    io::{self, ErrorKind, IsTerminal, Write},
    iter,
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::{Context, Result};

/// Whether stdout is a terminal whose cursor is in the middle of a line.
static LINE_IS_OPEN: AtomicBool = AtomicBool::new(false);

/// Whoever read stdout has gone, as `head` does. The command ends without a message.
#[derive(Debug, thiserror::Error)]
#[error("stdout is closed")]
pub struct StdoutClosed;

/// Writes to stdout at once: byte for byte, unless it is a terminal.
pub fn print(text: &str) -> Result<()> {
    let is_terminal = io::stdout().is_terminal();
    let text = if is_terminal { neutralise(text) } else { text.into() };
    if is_terminal && !text.is_empty() {
        LINE_IS_OPEN.store(!text.ends_with('\n'), Ordering::Relaxed);
    }
    write_bytes(text.as_bytes())
}

/// Writes to stdout as it is. The caller makes sure that this is safe for a terminal.
pub fn write_bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(StdoutClosed.into()),
        result => result.context("cannot write to stdout"),
    }
}

pub fn print_line(line: impl Display) -> Result<()> {
    print(&format!("{line}\n"))
}

pub fn line_is_open() -> bool {
    LINE_IS_OPEN.load(Ordering::Relaxed)
}

/// Leaves a terminal's cursor at the start of a line. A pipe gets nothing.
pub fn close_line() -> Result<()> {
    if line_is_open() { print("\n") } else { Ok(()) }
}

/// Ends a line of text. On a terminal, a note or the user's Enter may have done so already.
pub fn end_line() -> Result<()> {
    if io::stdout().is_terminal() { close_line() } else { print("\n") }
}

/// The terminal has moved its cursor to a new line by itself.
pub fn enter_was_echoed() {
    LINE_IS_OPEN.store(false, Ordering::Relaxed);
}

/// Writes a line to stderr. If that fails there is nowhere left to say so.
pub fn note(line: impl Display) {
    if io::stderr().is_terminal() {
        let _ = close_line();
    }
    let _ = io::stderr().write_all(neutralise(&format!("{line}\n")).as_bytes());
}

/// An error followed by those of its causes that it does not quote already.
pub fn with_causes(error: &(dyn Error + 'static)) -> String {
    iter::successors(error.source(), |&cause| cause.source()).fold(error.to_string(), |text, cause| {
        let cause = cause.to_string();
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

/// Works on single characters, so a sequence that is split across writes is harmless too.
fn neutralise(text: &str) -> Cow<'_, str> {
    const CONTROL_PICTURES: u32 = 0x2400;
    let is_unsafe = |character: char| character.is_control() && !matches!(character, '\n' | '\t');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let shown = |character: char| match character {
        '\r' => None,
        _ if !is_unsafe(character) => Some(character),
        ..' ' => char::from_u32(CONTROL_PICTURES + u32::from(character)),
        _ => Some(char::REPLACEMENT_CHARACTER),
    };
    text.chars().filter_map(shown).collect()
}

#[cfg(test)]
mod tests {
    use super::neutralise;

    #[test]
    fn a_terminal_is_shown_control_characters_and_not_sent_them() {
        assert_eq!(neutralise("\x1b]0;title\x07\0\u{9b}2J\x7f"), "␛]0;title␇␀\u{fffd}2J\u{fffd}");
        assert_eq!(neutralise("one\r\n\ttwo 👩‍🚀"), "one\n\ttwo 👩‍🚀");
    }
}
