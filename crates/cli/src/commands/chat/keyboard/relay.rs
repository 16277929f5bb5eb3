//! Passes the terminal's keys to the line editor through a private pseudo-terminal, which becomes stdin.
//!
//! Rustyline cannot be cancelled, and loses the keys that arrive together with an Enter. Standing between it and the
//! terminal, the chat can press Ctrl-C for it, and hand it one line at a time.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::AsFd,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use nix::{
    pty::openpty,
    sys::termios::{
        FlushArg, InputFlags, LocalFlags, SetArg, SpecialCharacterIndices, Termios, cfmakeraw, tcflush,
        tcgetattr, tcsetattr,
    },
    unistd::dup2_stdin,
};
use parking_lot::Mutex;
use rewake_api::limits::PROMPT_BYTES;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::output::write_bytes;

const MARK_PASTES: &[u8] = b"\x1b[?2004h";
const STOP_MARKING_PASTES: &[u8] = b"\x1b[?2004l";
const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";
const CTRL_C: &[u8] = b"\x03";
/// Nobody types as fast as this.
const BURST_GAP: Duration = Duration::from_millis(5);
const PASTE_GAP: Duration = Duration::from_secs(2);
/// The editor may take an Enter and stay open.
const LINE_WAIT: Duration = Duration::from_secs(1);

/// Gives the terminal its modes back when it is dropped.
pub struct Relay {
    terminal: Arc<File>,
    original: Mutex<Termios>,
    to_editor: Arc<File>,
}

impl Relay {
    /// `lines_taken` gets a message each time that the editor closes.
    pub fn start(lines_taken: mpsc::Receiver<()>) -> io::Result<Self> {
        let terminal = Arc::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
        let original = tcgetattr(&terminal)?;
        let mut private = original.clone();
        cfmakeraw(&mut private);
        private.input_flags |= InputFlags::BRKINT;
        private.control_chars[SpecialCharacterIndices::VINTR as usize] = CTRL_C[0];
        let pty = openpty(None, &private)?;
        dup2_stdin(&pty.slave)?;
        // Unlike the original, a clone is not inherited by commands.
        let relay =
            Self { terminal, original: original.into(), to_editor: Arc::new(pty.master.try_clone()?.into()) };
        relay.take_terminal()?;
        let (terminal, to_editor) = (relay.terminal.clone(), relay.to_editor.clone());
        thread::spawn(move || pass_keys(&terminal, &to_editor, &lines_taken));
        Ok(relay)
    }

    /// Keys come one by one and unechoed. Ctrl-C and Ctrl-Z stay signals.
    pub fn take_terminal(&self) -> io::Result<()> {
        let mut quiet = self.original.lock().clone();
        quiet.local_flags -= LocalFlags::ECHO | LocalFlags::ICANON | LocalFlags::IEXTEN;
        quiet.input_flags -= InputFlags::ICRNL;
        quiet.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
        quiet.control_chars[SpecialCharacterIndices::VTIME as usize] = 0;
        tcsetattr(&self.terminal, SetArg::TCSANOW, &quiet)?;
        write_bytes(MARK_PASTES).map_err(io::Error::other)
    }

    pub fn discard_keys(&self) {
        let _ = tcflush(&self.terminal, FlushArg::TCIFLUSH);
        let _ = tcflush(io::stdin(), FlushArg::TCIFLUSH);
    }

    pub fn close_editor(&self) {
        // The first ends a paste that the editor may be in the middle of.
        let _ = (&*self.to_editor).write_all(&[PASTE_END, CTRL_C].concat());
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = write_bytes(STOP_MARKING_PASTES);
        let _ = tcsetattr(&self.terminal, SetArg::TCSANOW, self.original.get_mut());
    }
}

/// Rustyline clears this flag, which does nothing here, for just as long as it reads keys.
pub fn editor_reads() -> bool {
    tcgetattr(io::stdin()).is_ok_and(|modes| !modes.input_flags.contains(InputFlags::BRKINT))
}

/// Whether there is something to read, or an error, within that time.
pub fn await_keys(from: impl AsFd, time: Option<Duration>) -> bool {
    let time = time.and_then(|time| Timespec::try_from(time).ok());
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&from, PollFlags::IN)], time.as_ref())) != Ok(0)
}

fn pass_keys(terminal: &File, mut to_editor: &File, lines_taken: &mpsc::Receiver<()>) -> io::Result<()> {
    while let Some(burst) = read_burst(terminal) {
        let (paste, keys) = part_paste(&burst);
        to_editor.write_all(&paste)?;
        for line in keys.split_inclusive(is_enter) {
            while lines_taken.try_recv().is_ok() {}
            to_editor.write_all(line)?;
            if line.last().is_some_and(is_enter) {
                let _ = lines_taken.recv_timeout(LINE_WAIT);
            }
        }
    }
    // The terminal has gone. This empties the line, and ends the input.
    to_editor.write_all(b"\x05\x15\x04")
}

/// The keys that arrive together. A marked paste comes whole.
fn read_burst(mut terminal: &File) -> Option<Vec<u8>> {
    let (mut burst, mut buffer, mut is_in_paste) = (Vec::new(), [0; 4096], false);
    loop {
        let length = terminal.read(&mut buffer).ok().filter(|length| *length > 0)?;
        let unseen = burst.len().saturating_sub(PASTE_START.len());
        burst.extend(&buffer[..length]);
        for window in burst[unseen..].windows(PASTE_START.len()) {
            is_in_paste = window == PASTE_START || (is_in_paste && window != PASTE_END);
        }
        let gap = if is_in_paste { PASTE_GAP } else { BURST_GAP };
        if burst.len() > 2 * PROMPT_BYTES || !await_keys(terminal, Some(gap)) {
            return Some(burst);
        }
    }
}

/// A paste with its marks, and the keys after it. Lines that arrive together are a paste, even with no marks.
fn part_paste(burst: &[u8]) -> (Vec<u8>, &[u8]) {
    if let Some(end) = burst.windows(PASTE_END.len()).rposition(|window| window == PASTE_END) {
        let (paste, keys) = burst.split_at(end + PASTE_END.len());
        return (paste.into(), keys);
    }
    if burst.windows(PASTE_START.len()).any(|window| window == PASTE_START) {
        return (burst.into(), &[]);
    }
    let text = &burst[..burst.iter().rposition(|byte| !is_enter(byte)).map_or(0, |last| last + 1)];
    let is_text = text.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
    if is_text && text.iter().any(is_enter) {
        ([PASTE_START, text, PASTE_END].concat(), burst.get(text.len()..=text.len()).unwrap_or_default())
    } else {
        (Vec::new(), burst)
    }
}

fn is_enter(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}
