//! A type for each kind of id, so that one cannot be passed for another.

use std::{fmt, sync::Arc};

use rewake_api::v1::SessionRef;
use serde::{Deserialize, Serialize};

macro_rules! text_ids {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn new(text: impl AsRef<str>) -> Self {
                Self(text.as_ref().into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl PartialEq<String> for $name {
            fn eq(&self, other: &String) -> bool {
                self.as_str() == other
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, formatter)
            }
        }
    )*};
}

text_ids! {
    /// The owner of sessions. No tenant sees another's.
    TenantId,
    /// Unique within a tenant.
    SessionId,
    /// Unique within a tenant. It is also the id of the user message that the input becomes.
    InputId,
    /// A message of a session's transcript.
    MessageId,
    /// Our id for a tool call, unique across sessions.
    CallId,
    /// A call's wait for a person or a client, unique across sessions.
    RequestId,
    /// One client's hold on a request. The client chooses it.
    ClaimId,
    /// Workers that serve the same tools. Unique within a tenant.
    PoolName,
    /// One claim on a session. It is random, and the ids of its messages and calls derive from it.
    ExecutionId,
    /// One run of a runner or recovery process.
    RunnerId,
}

impl Default for TenantId {
    /// The tenant of a cluster without credentials.
    fn default() -> Self {
        Self::new("default")
    }
}

impl ExecutionId {
    /// What every execution id begins with.
    pub const PREFIX: &str = "exe_";

    /// An id for what the event at `seq` introduces.
    pub(crate) fn derive(&self, prefix: &str, seq: Seq) -> String {
        format!("{prefix}{}_{seq}", self.as_str().trim_start_matches(Self::PREFIX))
    }
}

/// Names a session across tenants.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionKey {
    pub tenant: TenantId,
    pub id: SessionId,
}

impl SessionKey {
    pub fn new(tenant: impl AsRef<str>, id: impl AsRef<str>) -> Self {
        Self { tenant: TenantId::new(tenant), id: SessionId::new(id) }
    }
}

impl fmt::Display for SessionKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.tenant, self.id)
    }
}

impl From<&SessionRef> for SessionKey {
    fn from(session: &SessionRef) -> Self {
        Self::new(&session.tenant, &session.session_id)
    }
}

impl From<&SessionKey> for SessionRef {
    fn from(key: &SessionKey) -> Self {
        Self { tenant: key.tenant.to_string(), session_id: key.id.to_string() }
    }
}

/// A position in a session's log. Events count from 1, so 0 is the position before the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Seq(pub i64);

impl Seq {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    pub fn previous(self) -> Self {
        Self(self.0 - 1)
    }
}

impl fmt::Display for Seq {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
