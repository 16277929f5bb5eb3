//! Why a private server could not be started or stopped.

use std::{io, path::PathBuf};

/// Each message includes its cause.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the data folder {0} is in use by another process: stop that one, or choose another folder")]
    InUse(PathBuf),
    #[error("cannot use {path}: {cause}")]
    File { path: PathBuf, cause: io::Error },
    #[error("Postgres does not run as root, and there is no user \"postgres\" or \"nobody\" to run it as")]
    NoAccount,
    #[error(
        "found no usable {wanted} on PATH or in the usual folders, and could not download it ({cause}): \
         install it, for example with `apt install postgresql` or `brew install postgresql`"
    )]
    NoBinaries { wanted: String, cause: String },
    #[error("found no free port on 127.0.0.1 for Postgres")]
    NoFreePort,
    #[error("cannot control the Postgres process: {0}")]
    Process(io::Error),
    #[error("{what}; its log, {log}, ends:\n{tail}")]
    Failed { what: &'static str, log: PathBuf, tail: String },
}
