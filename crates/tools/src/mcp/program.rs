//! The process of a stdio server.

use std::{collections::BTreeMap, env, ffi::OsString, io, path::PathBuf, process::Stdio};

use rewake_config::McpProgram;
use rewake_outbound::Secrets;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
};

use super::message;

/// Leads the server's process group, and ends it when its own input closes, as it does however the runner dies.
const GUARD: &str = "trap '' TERM; read _; kill -s TERM 0; sleep 2; kill -s KILL 0";
const LOG_LINE_BYTES: usize = 4096;
const PIPE_BYTES: usize = 64 * 1024;

pub struct Program {
    path: PathBuf,
    args: Vec<String>,
    env: BTreeMap<String, OsString>,
}

/// Dropping it ends the server and all that the server started.
pub struct Running {
    _server: Child,
    _guard: Option<Child>,
}

impl Program {
    pub fn new(settings: &McpProgram, secrets: &mut Secrets) -> Result<Self, String> {
        let passed = settings.pass_env.iter().filter_map(|name| Some((name.clone(), env::var_os(name)?)));
        let mut env: BTreeMap<_, _> = passed.collect();
        for (name, value) in &settings.env {
            env.insert(name.clone(), secrets.resolve(value)?.into());
        }
        let search = env.get("PATH").cloned().or_else(|| env::var_os("PATH")).unwrap_or_default();
        let found =
            env::split_paths(&search).map(|folder| folder.join(&settings.command)).find(|it| it.is_file());
        let path =
            found.filter(|_| !settings.command.contains('/')).unwrap_or(settings.command.clone().into());
        Ok(Self { path, args: settings.args.clone(), env })
    }

    pub fn start(&self, name: &str, secrets: &Secrets) -> io::Result<(Running, (ChildStdout, ChildStdin))> {
        let guard = start_guard().inspect_err(|error| {
            tracing::warn!(server = name, %error, "without /bin/sh, an MCP server may outlive a killed runner");
        });
        let guard = guard.ok();
        // In a group of its own, the server also misses the Ctrl-C that lets the runner's calls finish.
        let group = guard.as_ref().and_then(Child::id).map_or(0, u32::cast_signed);
        let mut command = Command::new(&self.path);
        command
            .args(&self.args)
            .env_clear()
            .envs(&self.env)
            .process_group(group)
            .kill_on_drop(guard.is_none());
        let mut server =
            (command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()).map_err(
                |error| io::Error::other(format!("cannot start {}: {error}", self.path.display())),
            )?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (server.stdin.take(), server.stdout.take(), server.stderr.take())
        else {
            return Err(io::Error::other("the program has no pipes"));
        };
        // It ends with the pipe, so that the last words of a server that failed are logged.
        tokio::spawn(log_lines(name.into(), stderr, secrets.clone()));
        Ok((Running { _server: server, _guard: guard }, (stdout, stdin)))
    }
}

/// The messages in a server's output, tidied. The task that reads them ends with that output.
pub fn messages(stdout: ChildStdout) -> DuplexStream {
    let (reader, writer) = duplex(PIPE_BYTES);
    tokio::spawn(pass_messages(stdout, writer));
    reader
}

async fn pass_messages(stdout: ChildStdout, mut library: DuplexStream) -> io::Result<()> {
    let (mut stdout, mut starts_line) = (BufReader::new(stdout), true);
    loop {
        let mut bytes = Vec::new();
        if (&mut stdout).take(message::MAX_BYTES as u64).read_until(b'\n', &mut bytes).await? == 0 {
            return Ok(());
        }
        let ends_line = bytes.ends_with(b"\n") || bytes.len() < message::MAX_BYTES;
        if !(starts_line && ends_line) {
            // The library finds out which request an oversized line answers, and fails it.
            library.write_all(&bytes).await?;
        } else if let Some(message) = message::read(&bytes) {
            library.write_all(format!("{message}\n").as_bytes()).await?;
        }
        starts_line = ends_line;
    }
}

fn start_guard() -> io::Result<Child> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", GUARD]).env_clear().process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

/// Logs the start of each line.
async fn log_lines(server: String, stderr: ChildStderr, secrets: Secrets) -> io::Result<()> {
    let (mut stderr, mut bytes, mut starts_line) = (BufReader::new(stderr), Vec::new(), true);
    let most = (LOG_LINE_BYTES + secrets.longest()) as u64;
    while (&mut stderr).take(most).read_until(b'\n', &mut bytes).await? > 0 {
        if starts_line {
            let line = secrets.hide(String::from_utf8_lossy(&bytes).into_owned());
            let line = line[..line.floor_char_boundary(LOG_LINE_BYTES)].trim_end();
            tracing::info!(server, line, "an MCP server wrote to stderr");
        }
        starts_line = bytes.ends_with(b"\n");
        bytes.clear();
    }
    Ok(())
}
