//! What can go wrong.

use std::{io, path::PathBuf, time::Duration};

/// Why a workspace cannot be opened.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("cannot use {}: {source}", .path.display())]
    Path { path: PathBuf, source: io::Error },
    #[error("{} holds your home folder, which commands must not see: name another folder", .0.display())]
    HoldsHome(PathBuf),
    #[error("{} is in the workspace, where commands can replace it: name a path outside", .0.display())]
    ReadableInside(PathBuf),
    #[error("bubblewrap (bwrap) is not on PATH")]
    NoBubblewrap,
    #[error("bubblewrap cannot make a sandbox here: {0}")]
    BrokenBubblewrap(String),
    #[error("cannot hide this process's environment from commands: {0}")]
    Exposed(io::Error),
}

/// Why a call failed. The model reads it.
#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("there is no tool {0:?}")]
    UnknownTool(String),
    #[error("the arguments are wrong: {0}")]
    Arguments(String),
    #[error("{path:?} {problem}")]
    File { path: String, problem: FileProblem },
    #[error("cannot run the command: {0}")]
    Start(#[from] io::Error),
    #[error("the command was stopped after {}. Its output until then:\n{output}", humantime::format_duration(*.after))]
    TimedOut { after: Duration, output: String },
    #[error("the tool broke down, and may have taken effect")]
    Panicked,
}

#[derive(Debug, thiserror::Error)]
pub enum FileProblem {
    #[error("is outside the workspace, or behind a link that is absolute or leads out of it")]
    Outside,
    #[error("is not a regular file")]
    NotAFile,
    #[error("is not a folder")]
    NotAFolder,
    #[error("is read-only")]
    ReadOnly,
    #[error("is not text")]
    Binary,
    #[error("is not UTF-8, so it was left as it is")]
    NotUtf8,
    #[error("is, or would be, larger than {} bytes: use the shell", crate::FILE_BYTES)]
    TooLarge,
    #[error("has only {0} lines")]
    TooShort(usize),
    #[error("does not contain old_text")]
    NoMatch,
    #[error("contains old_text more than once: give more of the text around it, or set replace_all")]
    ManyMatches,
    #[error("cannot be used: {0}")]
    Io(io::Error),
}

impl FileProblem {
    pub(crate) fn at(self, path: &str) -> ToolError {
        ToolError::File { path: path.into(), problem: self }
    }
}

impl From<io::Error> for FileProblem {
    fn from(error: io::Error) -> Self {
        // That is how cap-std reports an escape. The system's own refusals have a number.
        let is_escape = error.kind() == io::ErrorKind::PermissionDenied && error.raw_os_error().is_none();
        if is_escape { Self::Outside } else { Self::Io(error) }
    }
}
