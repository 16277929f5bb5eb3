//! Narrows down which session kills its runners.
//!
//! Each lost claim makes a session run beside fewer other suspects, and at last beside none. Only a crash that no
//! other session is as likely to have caused counts against it.

use rewake_api::v1::CrashExcuse;
use serde::{Deserialize, Serialize};

/// What the suspects on one runner share.
pub const SUSPECT_ROOM: u64 = 512;
/// A session's share of that room, by its lost claims. After one crash nothing is held back.
const SHARES: [u64; 6] = [0, 0, 1, 8, 64, SUSPECT_ROOM];

/// The claims that were lost since a step last settled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Crashes {
    /// Those that the session may have caused.
    pub suspected: u32,
    /// Those of them for which there was no other suspect.
    pub counted: u32,
}

/// How a runner lost a claim.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Loss {
    /// It had no other.
    #[default]
    Alone,
    InCompany,
    /// It gave the lease up as it shut down.
    Shutdown,
}

impl Crashes {
    pub(crate) fn share(self) -> u64 {
        SHARES.get(self.suspected as usize).copied().unwrap_or(SUSPECT_ROOM)
    }

    pub(crate) fn excuse(self, loss: Loss) -> CrashExcuse {
        match loss {
            Loss::Shutdown => CrashExcuse::Shutdown,
            Loss::InCompany if self.share() < SUSPECT_ROOM => CrashExcuse::Shared,
            Loss::InCompany | Loss::Alone => CrashExcuse::Unspecified,
        }
    }

    pub(crate) fn after(self, excuse: CrashExcuse) -> Self {
        Self {
            suspected: self.suspected + u32::from(excuse != CrashExcuse::Shutdown),
            counted: self.counted + u32::from(excuse == CrashExcuse::Unspecified),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(losses: usize, loss: Loss) -> Crashes {
        (0..losses).fold(Crashes::default(), |crashes, _| crashes.after(crashes.excuse(loss)))
    }

    #[test]
    fn a_crash_in_company_counts_only_once_the_session_runs_apart_from_other_suspects() {
        let course = (0..8).map(|losses| after(losses, Loss::InCompany)).map(|it| (it.share(), it.counted));
        let expected = [(0, 0), (0, 0), (1, 0), (8, 0), (64, 0), (512, 0), (512, 1), (512, 2)];
        assert_eq!(course.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_lone_crash_always_counts_and_a_shutdown_never_does() {
        assert_eq!(after(3, Loss::Alone).counted, 3);
        assert_eq!(after(9, Loss::Shutdown), Crashes::default());
    }
}
