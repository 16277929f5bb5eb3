//! A command on a real pseudo-terminal, where Ctrl-C and Ctrl-D are keys.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus},
    sync::{Arc, Mutex},
    thread,
};

use nix::{
    libc,
    pty::{Winsize, openpty},
    sys::termios::{LocalFlags, tcgetattr},
    unistd::setsid,
};

use super::*;

pub const CTRL_C: &str = "\x03";
pub const CTRL_D: &str = "\x04";
pub const UP: &str = "\x1b[A";
pub const LEFT: &str = "\x1b[D";

/// Its command is killed when it is dropped.
pub struct Terminal {
    child: Child,
    keys: File,
    screen: Arc<Mutex<Vec<u8>>>,
    /// How much of the screen `expect` has passed.
    seen_bytes: usize,
}

impl Terminal {
    #[expect(unsafe_code, reason = "a controlling terminal is taken between fork and exec")]
    pub fn run(mut command: Command) -> Self {
        // No line wraps.
        let pty = openpty(&Winsize { ws_row: 50, ws_col: 10_000, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        if command.get_envs().all(|(name, _)| name != "TERM") {
            command.env("TERM", "xterm");
        }
        // Unlike the originals, clones are closed on exec.
        let (keys, slave) = (File::from(pty.master.try_clone().unwrap()), || pty.slave.try_clone().unwrap());
        command.stdin(slave()).stdout(slave()).stderr(slave());
        drop(pty);
        // SAFETY: both calls are async-signal-safe, and nothing is allocated.
        unsafe {
            command.pre_exec(|| {
                setsid()?;
                if libc::ioctl(0, libc::TIOCSCTTY as _, 0) == 0 {
                    Ok(())
                } else {
                    Err(io::Error::last_os_error())
                }
            });
        }
        let screen = Arc::new(Mutex::new(Vec::new()));
        let (mut output, shown) = (keys.try_clone().unwrap(), screen.clone());
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                eprintln!("[terminal] {:?}", String::from_utf8_lossy(&buffer[..length]));
                shown.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self { child: command.spawn().unwrap(), keys, screen, seen_bytes: 0 }
    }

    pub fn press(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for the prompt, then types a line.
    pub async fn enter(&mut self, line: &str) {
        self.expect("\n> ").await;
        self.press(&format!("{line}\n"));
    }

    /// Waits for text that follows all that was expected before.
    pub async fn expect(&mut self, text: &str) {
        let find = || self.screen().get(self.seen_bytes..)?.find(text);
        let mut found = None;
        eventually(&format!("the terminal to show {text:?}"), async || {
            found = find();
            found.is_some()
        })
        .await;
        self.seen_bytes += found.unwrap() + text.len();
    }

    /// Waits until the screen ends with this, even if the editor has redrawn what was expected before.
    pub async fn expect_end(&mut self, text: &str) {
        eventually(&format!("the terminal to end with {text:?}"), async || self.screen().ends_with(text))
            .await;
    }

    pub fn screen(&self) -> String {
        render(&String::from_utf8_lossy(&self.screen.lock().unwrap()))
    }

    /// Whether a shell would find it as usual.
    pub fn is_restored(&self) -> bool {
        tcgetattr(&self.keys).unwrap().local_flags.contains(LocalFlags::ECHO | LocalFlags::ICANON)
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the command to exit", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Obeys the sequences that a line editor uses. Any other stays in the text.
fn render(mut output: &str) -> String {
    let (mut rows, mut row, mut column) = (vec![Vec::<char>::new()], 0_usize, 0_usize);
    while let Some(character) = output.chars().next() {
        let sequence = output.strip_prefix("\x1b[").and_then(|rest| {
            let (argument, rest) = rest.split_at(rest.find(char::is_alphabetic)?);
            let is_mode = matches!(argument, "?2004" | "?2026");
            let count = if argument.is_empty() || is_mode { 1 } else { argument.parse().ok()? };
            (is_mode || rest.starts_with(['A', 'B', 'C', 'D', 'K'])).then(|| (count, rest.split_at(1)))
        });
        output = sequence.map_or(&output[character.len_utf8()..], |(_, (_, rest))| rest);
        match (sequence.map(|(count, (command, _))| (command, count)), character) {
            (Some(("A", count)), _) => row = row.saturating_sub(count),
            (Some(("B", count)), _) => row += count,
            (Some(("C", count)), _) => column += count,
            (Some(("D", count)), _) => column = column.saturating_sub(count),
            (Some(("K", _)), _) => rows[row].truncate(column),
            (Some(_), _) => {}
            (None, '\r') => column = 0,
            (None, '\n') => row += 1,
            (None, _) => {
                let length = rows[row].len().max(column + 1);
                rows[row].resize(length, ' ');
                rows[row][column] = character;
                column += 1;
            }
        }
        rows.resize(rows.len().max(row + 1), Vec::new());
    }
    rows.iter().map(String::from_iter).collect::<Vec<_>>().join("\n")
}
