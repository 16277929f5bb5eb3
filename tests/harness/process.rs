//! A child process whose output can be read and waited for.

use std::{
    io::{Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
    sync::Mutex,
    thread,
};

use nix::{
    sys::{
        signal::{Signal, kill},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};
use tokio::sync::watch;

use super::{cleanup, eventually, waiting::within};

const ECHO_CHARS: usize = 600;

/// The binary under test, free of the settings in the developer's environment.
pub fn rewake() -> Command {
    rewake_at(env!("CARGO_BIN_EXE_rewake"))
}

/// The same for any build of it.
pub fn rewake_at(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let is_setting = |prefix| name.to_string_lossy().starts_with(prefix);
        if ["REWAKE_", "DATABASE_URL", "OPENAI_", "ANTHROPIC_", "OTEL_"].into_iter().any(is_setting) {
            command.env_remove(name);
        }
    }
    command.env("NO_PROXY", "127.0.0.1,localhost");
    // Clearing huge pages is much of the cost of a process that lives for a second.
    command.env("MIMALLOC_ALLOW_THP", "0");
    command
}

/// Killed when dropped.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    stdout: Capture,
    stderr: Capture,
}

/// All that a finished process left.
#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(name: &str, command: &mut Command) -> Self {
        Self::spawn_with_input(name, command, Vec::new())
    }

    pub fn spawn_with_input(name: &str, command: &mut Command, input: Vec<u8>) -> Self {
        let process = Self::spawn_reading(name, command, Stdio::piped());
        let mut stdin = process.child.lock().unwrap().stdin.take().unwrap();
        thread::spawn(move || stdin.write_all(&input));
        process
    }

    pub fn spawn_reading(name: &str, command: &mut Command, stdin: Stdio) -> Self {
        command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.process_group(cleanup::process_group()).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        let stdout = Capture::start(name, child.stdout.take().unwrap());
        let stderr = Capture::start(name, child.stderr.take().unwrap());
        Self { name: name.into(), child: Mutex::new(child), stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    /// Does nothing once the process has exited, since its id may be another's by then.
    pub fn signal(&self, signal: Signal) {
        let mut child = self.child.lock().unwrap();
        if child.try_wait().unwrap().is_none() {
            kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
        }
    }

    /// Sends SIGSTOP and waits until all its threads have stopped.
    pub async fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
        let (id, flags) =
            (Pid::from_raw(self.id().cast_signed()), WaitPidFlag::WUNTRACED | WaitPidFlag::WNOHANG);
        let has_stopped = async || matches!(waitpid(id, Some(flags)), Ok(WaitStatus::Stopped(..)));
        eventually(&format!("{} to stop", self.name), has_stopped).await;
    }

    /// Sends SIGKILL and waits for the exit.
    pub async fn kill(&self) {
        self.signal(Signal::SIGKILL);
        self.exit().await;
    }

    pub fn is_running(&self) -> bool {
        self.status().is_none()
    }

    pub async fn exit(&self) -> ExitStatus {
        eventually(&format!("{} to exit", self.name), async || !self.is_running()).await;
        self.status().unwrap()
    }

    /// Waits for the exit and for the end of the output.
    pub async fn output(&self) -> Output {
        let status = self.exit().await;
        for capture in [&self.stdout, &self.stderr] {
            within(format!("{} to close its output", self.name), capture.until(|_| None::<()>)).await;
        }
        Output { status, stdout: self.stdout(), stderr: self.log() }
    }

    /// Its stdout so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// Its stderr so far.
    pub fn log(&self) -> String {
        self.stderr.text()
    }

    /// Waits for a whole line on stderr that contains `text`, and returns it.
    pub async fn logged(&self, text: &str) -> String {
        let line = self.try_logged(text).await;
        line.unwrap_or_else(|| panic!("{} ended without logging {text:?}", self.name))
    }

    /// Like `logged`, but `None` if the process ends first.
    pub async fn try_logged(&self, text: &str) -> Option<String> {
        let find = |log: &str| {
            let line = log.split_inclusive('\n').find(|line| line.ends_with('\n') && line.contains(text))?;
            Some(line.trim_end().to_owned())
        };
        within(format!("{} to log {text:?}", self.name), self.stderr.until(find)).await
    }

    /// Waits until stdout contains `text`.
    pub async fn printed(&self, text: &str) {
        let found = self.stdout.until(|stdout| stdout.contains(text).then_some(()));
        let found = within(format!("{} to print {text:?}", self.name), found).await;
        assert!(found.is_some(), "{} ended without printing {text:?}", self.name);
    }

    fn status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(child) = self.child.get_mut() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

struct Capture(watch::Receiver<Vec<u8>>);

impl Capture {
    /// Echoes each line too. The test runner shows a thread's output only if its test fails.
    fn start(name: &str, mut pipe: impl Read + Send + 'static) -> Self {
        let (sender, receiver) = watch::channel(Vec::new());
        let name = name.to_owned();
        thread::spawn(move || {
            let mut buffer = vec![0; 64 * 1024];
            while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                for line in String::from_utf8_lossy(&buffer[..length]).lines() {
                    eprintln!("[{name}] {line:.ECHO_CHARS$}");
                }
                sender.send_modify(|bytes| bytes.extend(&buffer[..length]));
            }
        });
        Self(receiver)
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.borrow()).into_owned()
    }

    /// Waits until `find` finds something, or the pipe closes.
    async fn until<T>(&self, find: impl Fn(&str) -> Option<T>) -> Option<T> {
        let mut found = None;
        let mut bytes = self.0.clone();
        let is_found = |bytes: &Vec<u8>| {
            found = find(&String::from_utf8_lossy(bytes));
            found.is_some()
        };
        bytes.wait_for(is_found).await.ok()?;
        found
    }
}
