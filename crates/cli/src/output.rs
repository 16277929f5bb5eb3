//! All that the commands write. Text from models, tools and users never drives a terminal.

use std::{
    borrow::Cow,
    error::Error,
    fmt::Display,
    io::{self, ErrorKind, IsTerminal, Write},
    iter, mem,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;

/// Output is written through the line that is being edited rather than held beyond this.
const HELD_BYTES: usize = 4 << 20;

static SCREEN: Mutex<Screen> = Mutex::new(Screen { cursor: Cursor::AtStart, held: None });

/// The terminal, if stdout is one.
struct Screen {
    cursor: Cursor,
    /// While a line editor has the terminal: the output that waits to go above its line.
    held: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cursor {
    AtStart,
    AfterText,
    AfterPrompt(&'static str),
}

impl Screen {
    /// The text has been neutralised.
    fn write(&mut self, text: &str) -> Result<()> {
        if !text.is_empty() {
            self.cursor = if text.ends_with('\n') { Cursor::AtStart } else { Cursor::AfterText };
        }
        let Some(held) = &mut self.held else { return write_bytes(text.as_bytes()) };
        held.push_str(text);
        if held.len() > HELD_BYTES { write_bytes(mem::take(held).as_bytes()) } else { Ok(()) }
    }

    fn close_line(&mut self) -> Result<()> {
        if self.cursor == Cursor::AtStart { Ok(()) } else { self.write("\n") }
    }
}

/// Whoever read stdout has gone, as `head` does. The command ends without a message.
#[derive(Debug, thiserror::Error)]
#[error("stdout is closed")]
pub struct StdoutClosed;

/// Writes to stdout at once: byte for byte, unless it is a terminal.
pub fn print(text: &str) -> Result<()> {
    if io::stdout().is_terminal() {
        SCREEN.lock().write(&neutralise(text))
    } else {
        write_bytes(text.as_bytes())
    }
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
    SCREEN.lock().cursor != Cursor::AtStart
}

/// Leaves a terminal's cursor at the start of a line. A pipe gets nothing.
pub fn close_line() -> Result<()> {
    SCREEN.lock().close_line()
}

/// Ends a line of text. On a terminal, a note or the user's Enter may have done so already.
pub fn end_line() -> Result<()> {
    if io::stdout().is_terminal() { close_line() } else { print("\n") }
}

/// The terminal has moved its cursor to a new line by itself.
pub fn enter_was_echoed() {
    SCREEN.lock().cursor = Cursor::AtStart;
}

/// Starts a line with it, unless it is shown already or a line editor shows its own.
pub fn prompt(prompt: &'static str) -> Result<()> {
    let mut screen = SCREEN.lock();
    if screen.cursor == Cursor::AfterPrompt(prompt) {
        return Ok(());
    }
    screen.close_line()?;
    if screen.held.is_none() {
        write_bytes(prompt.as_bytes())?;
        if io::stdout().is_terminal() {
            screen.cursor = Cursor::AfterPrompt(prompt);
        }
    }
    Ok(())
}

/// Gives the cursor's line to a line editor, and holds output until [`release`]. Returns the prompt on that line.
pub fn hold() -> Option<&'static str> {
    let mut screen = SCREEN.lock();
    let (prompt, fresh_line) = match mem::replace(&mut screen.cursor, Cursor::AtStart) {
        Cursor::AtStart => (None, ""),
        Cursor::AfterText => (None, "\n"),
        Cursor::AfterPrompt(prompt) => (Some(prompt), "\r\x1b[K"),
    };
    let _ = write_bytes(fresh_line.as_bytes());
    screen.held = Some(String::new());
    prompt
}

/// Takes the whole lines of what is held.
pub fn take_held_lines() -> Option<String> {
    let mut screen = SCREEN.lock();
    let held = screen.held.as_mut()?;
    let end = held.rfind('\n')?;
    Some(held.drain(..=end).collect())
}

/// Writes the lines that were taken and could not be shown, and then the rest.
pub fn release(unshown: &str) {
    let mut screen = SCREEN.lock();
    if let Some(held) = screen.held.take() {
        let _ = write_bytes([unshown, &held].concat().as_bytes());
    }
}

/// Writes a line to stderr. If that fails there is nowhere left to say so.
pub fn note(line: impl Display) {
    let line = format!("{line}\n");
    let line = neutralise(&line);
    let mut screen = SCREEN.lock();
    if io::stderr().is_terminal() {
        let _ = screen.close_line();
        if screen.held.is_some() {
            let _ = screen.write(&line);
            return;
        }
    }
    let _ = io::stderr().write_all(line.as_bytes());
}

/// An error followed by those of its causes that it does not quote already.
pub fn with_causes(error: &(dyn Error + 'static)) -> String {
    iter::successors(error.source(), |&cause| cause.source()).fold(error.to_string(), |text, cause| {
        let cause = cause.to_string();
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

/// Works on single characters, so a sequence that is split across writes is harmless too.
pub(crate) fn neutralise(text: &str) -> Cow<'_, str> {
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
