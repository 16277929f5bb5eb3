//! A command on a real pseudo-terminal, where Ctrl-C and Ctrl-D are keys.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus},
    sync::{Arc, Mutex},
    thread,
};

use nix::{libc, pty::openpty, unistd::setsid};

use super::*;

pub const CTRL_C: &str = "\x03";
pub const CTRL_D: &str = "\x04";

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
        let pty = openpty(None, None).unwrap();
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
        let find = || self.screen()[self.seen_bytes..].find(text);
        eventually(&format!("the terminal to show {text:?}"), async || find().is_some()).await;
        self.seen_bytes += find().unwrap() + text.len();
    }

    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).replace("\r\n", "\n")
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
