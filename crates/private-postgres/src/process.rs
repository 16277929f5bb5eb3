//! A Postgres program that cannot outlive this process.

use std::{
    env,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{Error, POLL_INTERVAL, folder::Folder};

/// Leaves a watcher behind, then becomes the program.
///
/// The watcher reads a pipe that the kernel closes however this process ends, and then signals the process
/// group: SIGTERM ends a program that is still starting, and SIGINT is Postgres's fast shutdown. The data
/// folder arrives as stdout, since `Command` passes no other descriptors, and moves to descriptor 9.
/// The watcher has a command line of its own, so that `ps` does not show it as a second Postgres.
const LAUNCHER: &str = r#"
exec 9<&1 1>&2 8<&0 </dev/null
(trap '' INT TERM; exec /bin/sh -c 'read -r _ <&8; kill -s TERM 0; kill -s INT 0') 9<&- &
exec "$@" 8<&-
"#;

pub struct Process(Child);

impl Process {
    /// A command for `spawn`, free of the caller's `PG*` variables and keys.
    pub fn command(program: &Path) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", LAUNCHER, "rewake-private-postgres"]).arg(program).current_dir("/").env_clear();
        command.envs(["PATH", "LD_LIBRARY_PATH"].iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command.env("LC_ALL", "C");
        command
    }

    pub fn spawn(mut command: Command, folder: &Folder) -> Result<Self, Error> {
        folder.account().apply(&mut command);
        // A group of its own keeps a terminal's Ctrl-C away, so the owner decides when it stops.
        command.process_group(0).stdin(Stdio::piped()).stdout(folder.share()?).stderr(folder.log()?);
        command.spawn().map(Self).map_err(Error::Process)
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&mut self, signal: Signal) -> Result<(), Error> {
        if self.0.try_wait().map_err(Error::Process)?.is_some() {
            return Ok(());
        }
        kill(Pid::from_raw(self.id().cast_signed()), signal).map_err(|errno| Error::Process(errno.into()))
    }

    /// Polls, because a tokio child would tie the process to the runtime that started it.
    pub async fn exit_within(&mut self, limit: Duration) -> Result<Option<ExitStatus>, Error> {
        let deadline = Instant::now() + limit;
        loop {
            let status = self.0.try_wait().map_err(Error::Process)?;
            if status.is_some() || Instant::now() >= deadline {
                return Ok(status);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // `wait` closes the watcher's pipe first, which stops the program.
        if let Err(error) = self.0.wait() {
            tracing::warn!(%error, "cannot wait for Postgres to exit");
        }
    }
}
