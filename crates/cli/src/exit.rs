//! The exit codes, which scripts depend on.

use std::{fmt::Display, process::ExitCode};

use anyhow::{Error, Result};

use crate::output::StdoutClosed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Other = 1,
    /// The same as for the mistakes that clap finds.
    Usage = 2,
    NoAnswer = 3,
    NeedsReply = 4,
    Unreachable = 5,
    /// What a shell reports for a process that SIGPIPE ended.
    StdoutClosed = 141,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Failure {
    exit: Exit,
    message: String,
}

impl Exit {
    pub fn of(error: &Error) -> Self {
        match error.downcast_ref::<Failure>() {
            Some(failure) => failure.exit,
            None if error.is::<StdoutClosed>() => Self::StdoutClosed,
            None => Self::Other,
        }
    }

    /// An error that ends the command with this code.
    pub fn because(self, message: impl Display) -> Error {
        Failure { exit: self, message: message.to_string() }.into()
    }

    pub fn unless(self, holds: bool, message: impl Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.because(message)) }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
