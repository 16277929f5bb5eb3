//! Runs a command, and leaves no process of it behind.

use std::{
    ffi::OsStr,
    future::pending,
    io,
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{
    net::unix::pipe,
    process::{Child, Command},
    time::timeout,
};

use crate::{capture::Capture, error::ToolError, sandbox::Sandbox};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Linux takes no longer argument.
const COMMAND_BYTES: usize = 128 * 1024 - 1;
/// Without a sandbox, a process can leave the group and keep the pipe open.
const LAST_OUTPUT: Duration = Duration::from_millis(500);

pub struct Shell {
    pub sandbox: Option<Sandbox>,
    pub env: Vec<(String, String)>,
    pub timeout: Duration,
}

impl Shell {
    /// A command that fails has a result like any other. Dropping the future ends the command.
    pub async fn run(&self, folder: &Path, script: &str) -> Result<String, ToolError> {
        let (status, mut output) = self.run_within(self.timeout, folder, script).await?;
        if !status.success() && !output.is_empty() && !output.ends_with('\n') {
            output.push('\n');
        }
        Ok(match status.code() {
            Some(0) if output.is_empty() => "[no output]".into(),
            Some(0) => output,
            Some(code) => format!("{output}[exit code {code}]"),
            None => format!("{output}[ended by signal {}]", status.signal().unwrap_or_default()),
        })
    }

    pub async fn run_within(
        &self,
        limit: Duration,
        folder: &Path,
        script: &str,
    ) -> Result<(ExitStatus, String), ToolError> {
        if script.len() > COMMAND_BYTES {
            return Err(ToolError::Arguments(format!("the command is longer than {COMMAND_BYTES} bytes")));
        }
        let group = Group::start()?;
        let (reader, writer) = io::pipe()?;
        let mut pipe = pipe::Receiver::from_owned_fd(reader.into())?;
        let mut command = self.command(folder, script);
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        let mut child = command.process_group(group.id.as_raw()).kill_on_drop(true).spawn()?;
        // It holds the pipe's other end.
        drop(command);

        let mut capture = Capture::default();
        let status = tokio::select! {
            status = timeout(limit, child.wait()) => status,
            never = async { capture.read(&mut pipe).await; pending().await } => never,
        };
        drop(group);
        let _ = timeout(LAST_OUTPUT, capture.read(&mut pipe)).await;
        match status {
            Ok(status) => Ok((status?, capture.into_text())),
            Err(_) => Err(ToolError::TimedOut { after: limit, output: capture.into_text() }),
        }
    }

    fn command(&self, folder: &Path, script: &str) -> Command {
        let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
        let home = if self.sandbox.is_some() { Path::new("/tmp") } else { folder };
        let given = self.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let texts = [("PATH", PATH), ("LANG", "C.UTF-8"), ("TERM", "dumb")].into_iter().chain(given);
        let mut env: Vec<(&OsStr, &OsStr)> = vec![("HOME".as_ref(), home.as_ref())];
        env.extend(texts.map(|(name, value)| (name.as_ref(), value.as_ref())));
        let mut command = Command::new(shell);
        match &self.sandbox {
            Some(sandbox) => {
                command = sandbox.command(folder, &env);
                command.arg(shell)
            }
            None => command.current_dir(folder).env_clear().envs(env),
        };
        command.args(["-c", "--", script]);
        command
    }
}

/// A process group that ends when this is dropped, or when this process dies in any way.
struct Group {
    id: Pid,
    /// Kills the group at the end of its stdin. While it is not reaped, no other group can get the id.
    _leader: Child,
}

impl Group {
    fn start() -> io::Result<Self> {
        let mut leader = Command::new("/bin/sh");
        leader.args(["-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"]).env_clear().current_dir("/");
        leader.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let leader = leader.process_group(0).spawn()?;
        let id = leader.id().ok_or(io::ErrorKind::NotFound)?;
        Ok(Self { id: Pid::from_raw(id.cast_signed()), _leader: leader })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = killpg(self.id, Signal::SIGKILL);
    }
}
