//! What an API key may do.

use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Read,
    Prompt,
    Approve,
    Manage,
    /// Serving pools, and nothing else.
    Work,
    /// The Recovery service, across all tenants.
    Operator,
    /// The key's other scopes hold in whichever tenant a call names.
    AnyTenant,
}

impl Scope {
    pub const ALL: [Self; 7] =
        [Self::Read, Self::Prompt, Self::Approve, Self::Manage, Self::Work, Self::Operator, Self::AnyTenant];

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Prompt => "prompt",
            Self::Approve => "approve",
            Self::Manage => "manage",
            Self::Work => "work",
            Self::Operator => "operator",
            Self::AnyTenant => "any-tenant",
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for Scope {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let unknown = || format!("expected one of {}", Self::ALL.map(Self::name).join(", "));
        Self::ALL.into_iter().find(|scope| scope.name() == name).ok_or_else(unknown)
    }
}
