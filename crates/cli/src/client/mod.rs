//! What the commands that call a service share.

mod activity;
mod calls;
mod choice;
mod connection;
mod follower;
mod printer;
mod reply;

pub use activity::Activity;
pub use calls::new_id;
pub use choice::{Choice, NewSession, describe_choice};
pub use connection::{Connection, RecoveryTarget, Refusal, Target};
pub use follower::{Follower, Update};
pub use printer::{ReplyPrinter, report};
pub use reply::{Piece, ReplyText};

/// An enum value as people write it: `due` for `SESSION_STATUS_DUE`.
pub fn plain_name(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}

/// RFC 3339, to the second.
pub fn plain_time(time: Option<prost_types::Timestamp>) -> String {
    time.map_or("-".into(), |time| prost_types::Timestamp { nanos: 0, ..time }.to_string())
}
