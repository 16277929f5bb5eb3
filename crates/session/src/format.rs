//! Which releases can read a session.
//!
//! Each event says the oldest format that can hold it, and a session has the newest format of its events. So a
//! session stays open to older pods until it uses something that they do not know.

use std::fmt;

use rewake_api::v1::{Error, ErrorReason, Event};
use serde::{Deserialize, Serialize};

use crate::{Decision, State};

/// A version of what events can say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Format(pub i32);

impl Format {
    /// The newest that this release reads. A release raises it when it adds an event kind, or a field that an
    /// older pod must not pass over.
    pub const CURRENT: Self = Self(2);

    pub fn of(event: &Event) -> Self {
        Self(event.format)
    }

    pub fn is_readable(self) -> bool {
        self <= Self::CURRENT
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Decision {
    /// Refuses a user's change that the session's runner could not read: it would lose the work under way.
    pub fn spare_older_runner(&self, before: &State) -> Result<(), Error> {
        match &self.state.execution {
            Some(execution) if self.state.format > before.format.max(execution.format) => {
                Err(ErrorReason::UpgradeUnderWay
                    .because("a runner of an older release has the session; call again"))
            }
            _ => Ok(()),
        }
    }
}
