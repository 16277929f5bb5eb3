//! What the commands that call a service share.

mod answer;
mod calls;
mod choice;
mod claims;
mod completion;
mod connection;
mod credentials;
mod feed;
mod follower;
mod heartbeat;
mod lists;
mod pool;
mod printer;
mod requests;
mod tasks;

use std::fmt::Debug;

use clap::builder::{PossibleValuesParser, TypedValueParser};

pub use answer::print_answer;
pub use calls::{new_id, suggest_repeating};
pub use choice::{Choice, NewSession, TitledSession, describe_choice};
pub use claims::Claimant;
pub use completion::{CompletionText, Piece};
pub use connection::{Connection, RecoveryTarget, Refusal, Services, Target};
pub use credentials::named_tenant;
pub use feed::FeedFollower;
pub use follower::{Follower, Update, owes_work};
pub use pool::{PoolWorker, WorkerTool};
pub use printer::{CompletionPrinter, report, report_outage, spent_budget};
pub use requests::{
    CLAIM_PATIENCE, OpenRequests, announce, announce_pool_call, describe_request, is_for_a_person,
    request_content,
};
pub use tasks::TaskNotes;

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

/// Parses a protobuf enum by its plain names, which help and completions then offer.
pub fn by_plain_name<T>() -> impl TypedValueParser<Value = T>
where
    T: TryFrom<i32> + Debug + Clone + Send + Sync + 'static,
{
    let all = || (1..).map_while(|number| T::try_from(number).ok());
    // Clap takes only names that live as long as the process.
    PossibleValuesParser::new(all().map(|value| &*plain_name(value).leak()))
        .try_map(move |name| all().find(|value| plain_name(value) == name).ok_or("unknown name"))
}

/// RFC 3339, to the second.
pub fn plain_time(time: Option<prost_types::Timestamp>) -> String {
    time.map_or("-".into(), |time| prost_types::Timestamp { nanos: 0, ..time }.to_string())
}
