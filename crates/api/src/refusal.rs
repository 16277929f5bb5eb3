//! What a provider may object to in a request, and what a request can go without.

use serde::{Deserialize, Serialize};

use crate::v1::{AssistantMessage, StepRetried};

/// The part of the request that a refusal points at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Blame {
    /// Its words point at nothing that we know.
    #[default]
    Unclear,
    /// Signed or encrypted reasoning from an earlier completion.
    Reasoning,
    /// An image or a document.
    File,
    /// The size of the request in bytes, which files or text may be behind.
    Bytes,
    /// The model's name, a setting or a tool's definition. No loss of the conversation's text can help.
    Setting,
}

/// Something old that is left out of a request, because the provider refused the request with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Omission {
    Reasoning,
    /// Those before the newest message that has any.
    OlderFiles,
    Files,
    RefusedTurns,
    History,
}

impl Omission {
    pub const ALL: [Self; 5] =
        [Self::Reasoning, Self::OlderFiles, Self::Files, Self::RefusedTurns, Self::History];

    /// Completes "sent without".
    pub fn description(self) -> &'static str {
        match self {
            Self::Reasoning => "earlier reasoning",
            Self::OlderFiles => "the older files",
            Self::Files => "the files",
            Self::RefusedTurns => "the turns that were refused",
            Self::History => "the earlier conversation",
        }
    }
}

/// Reads and sets the message's flag for each kind of omission.
macro_rules! omission_flags {
    ($message:ty { $($omission:ident: $flag:ident),* }) => {
        impl $message {
            pub fn omits(&self, omission: Omission) -> bool {
                match omission {
                    $(Omission::$omission => self.$flag),*
                }
            }

            pub fn omit(&mut self, omission: Omission) {
                match omission {
                    $(Omission::$omission => self.$flag = true),*
                }
            }

            pub fn omissions(&self) -> impl Iterator<Item = Omission> {
                Omission::ALL.into_iter().filter(|omission| self.omits(*omission))
            }
        }
    };
}

omission_flags!(StepRetried {
    Reasoning: withholds_reasoning,
    OlderFiles: withholds_older_files,
    Files: withholds_files,
    RefusedTurns: withholds_refused_turns,
    History: withholds_history
});
omission_flags!(AssistantMessage {
    Reasoning: reasoning_withheld,
    OlderFiles: older_files_withheld,
    Files: files_withheld,
    RefusedTurns: refused_turns_withheld,
    History: history_withheld
});
