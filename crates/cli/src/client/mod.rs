//! What the commands that call a service share.

mod activity;
mod calls;
mod choice;
mod connection;
mod credentials;
mod follower;
mod printer;
mod reply;
mod requests;

use std::fmt::Debug;

use anyhow::{Context, Result};

pub use activity::Activity;
pub use calls::new_id;
pub use choice::{Choice, NewSession, describe_choice};
pub use connection::{Connection, RecoveryTarget, Refusal, Target};
pub use follower::{Follower, Update};
pub use printer::{ReplyPrinter, report};
pub use reply::{Piece, ReplyText};
pub use requests::{OpenRequests, announce, describe_request, request_content};

/// An enum value as people write it: `timed-out` for `REQUEST_STATE_TIMED_OUT`.
pub fn plain_name(value: impl Debug) -> String {
    let mut name = String::new();
    for letter in format!("{value:?}").chars() {
        if letter.is_uppercase() && !name.is_empty() {
            name.push('-');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}

/// The value of a protobuf enum that has this plain name.
pub fn from_plain_name<T: TryFrom<i32> + Debug>(name: &str) -> Result<T> {
    let all = || (1..).map_while(|number| T::try_from(number).ok());
    all()
        .find(|value| plain_name(value) == name)
        .with_context(|| format!("expected one of {}", all().map(plain_name).collect::<Vec<_>>().join(", ")))
}

/// RFC 3339, to the second.
pub fn plain_time(time: Option<prost_types::Timestamp>) -> String {
    time.map_or("-".into(), |time| prost_types::Timestamp { nanos: 0, ..time }.to_string())
}
