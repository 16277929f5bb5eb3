//! Lines from a pipe, or from a terminal that cannot have a line editor.

use std::{
    io::{self, BufRead, Read},
    thread,
};

use anyhow::{Context, Result, bail};
use rewake_api::limits::PROMPT_BYTES;
use tokio::sync::mpsc;

use super::Typed;

/// Linux drops what is typed beyond 4,095 bytes, so a line of that length may have been cut.
const TERMINAL_LINE_BYTES: usize = 4094;

pub fn start(is_terminal: bool, sender: mpsc::Sender<Typed>) {
    let limit_bytes = if is_terminal { TERMINAL_LINE_BYTES } else { PROMPT_BYTES };
    thread::spawn(move || {
        // A terminal that has gone fails every read, which counts as the end of the input.
        while let Ok(Some(bytes)) = read_line(&mut io::stdin().lock(), limit_bytes) {
            if sender.blocking_send(Typed::Line(decode(bytes, limit_bytes))).is_err() {
                return;
            }
        }
    });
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
