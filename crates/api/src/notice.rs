//! The names that notices go by in webhooks, in the configuration and on the command line.

use crate::v1::NoticeKind;

impl NoticeKind {
    pub fn all() -> impl Iterator<Item = Self> {
        (1..).map_while(|number| Self::try_from(number).ok())
    }

    /// Such as "input.ended".
    pub fn name(self) -> String {
        self.as_str_name().trim_start_matches("NOTICE_KIND_").to_ascii_lowercase().replacen('_', ".", 1)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|kind| kind.name() == name)
    }
}
