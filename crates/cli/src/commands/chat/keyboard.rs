//! Lines from stdin. The terminal's own line discipline edits them, so there is no mode to restore.

use std::{
    io::{self, BufRead, IsTerminal, Read},
    thread,
};

use anyhow::{Context, Result, bail};
use nix::sys::termios::{FlushArg, tcflush};
use rewake_api::limits::PROMPT_BYTES;
use tokio::sync::mpsc;

/// Linux drops what is typed beyond 4,095 bytes, so a line of that length may have been cut.
const TERMINAL_LINE_BYTES: usize = 4094;

pub struct Keyboard {
    lines: mpsc::Receiver<Result<String>>,
    pub is_terminal: bool,
}

impl Keyboard {
    /// A read of stdin cannot be cancelled, so its thread ends with the process.
    pub fn open() -> Self {
        let (sender, lines) = mpsc::channel(1);
        let is_terminal = io::stdin().is_terminal();
        let limit_bytes = if is_terminal { TERMINAL_LINE_BYTES } else { PROMPT_BYTES };
        thread::spawn(move || {
            // A terminal that has gone fails every read, which counts as the end of the input.
            while let Ok(Some(bytes)) = read_line(&mut io::stdin().lock(), limit_bytes) {
                if sender.blocking_send(decode(bytes, limit_bytes)).is_err() {
                    return;
                }
            }
        });
        Self { lines, is_terminal }
    }

    /// Drops what a person has typed so far, so that it cannot reply to something that they have not seen.
    pub fn discard_typing(&mut self) {
        if self.is_terminal {
            let _ = tcflush(io::stdin(), FlushArg::TCIFLUSH);
            while self.lines.try_recv().is_ok() {}
        }
    }

    /// `None` at the end of the input. An error is about one line alone.
    pub async fn next(&mut self) -> Option<Result<String>> {
        self.lines.recv().await
    }
}

/// Keeps one byte more than the limit, and skips the rest of a longer line.
fn read_line(stdin: &mut impl BufRead, limit_bytes: usize) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    if stdin.by_ref().take(limit_bytes as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
        return Ok(None);
    }
    if bytes.pop_if(|byte| *byte == b'\n').is_none() && bytes.len() > limit_bytes {
        stdin.skip_until(b'\n')?;
    }
    Ok(Some(bytes))
}

fn decode(bytes: Vec<u8>, limit_bytes: usize) -> Result<String> {
    if bytes.len() > limit_bytes {
        bail!("the line is longer than {limit_bytes} bytes and was not sent: attach long text with /file");
    }
    String::from_utf8(bytes).context("the line is not UTF-8 and was not sent")
}
