//! Removes processes and files when the test binary ends, however it ends.
//!
//! Statics are never dropped and a killed binary drops nothing. So shell scripts wait on a pipe that the
//! kernel closes for us.

use std::{
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use tempfile::TempDir;

static GROUP_LEADER: LazyLock<Child> = LazyLock::new(|| at_exit("kill -s KILL 0").spawn().unwrap());

static SCRATCH: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let path = TempDir::with_prefix("rewake-tests-").unwrap().keep();
    // Postgres stops at the same signal, and needs a moment to let go of its files.
    let remover = at_exit(r#"sleep 3; rm -rf "$SCRATCH""#).env("SCRATCH", &path).spawn().unwrap();
    (path, remover)
});

/// A process group that is killed at exit.
pub fn process_group() -> i32 {
    GROUP_LEADER.id().cast_signed()
}

/// A new folder that is removed when dropped, or else at exit.
pub fn scratch_dir() -> TempDir {
    TempDir::new_in(&SCRATCH.0).unwrap()
}

fn at_exit(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    // The kernel sends SIGHUP to an orphaned group that has a stopped member.
    command.args(["-c", &format!("trap '' HUP; read -r _; {script}")]).process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}
