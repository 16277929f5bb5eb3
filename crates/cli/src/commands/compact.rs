//! `rewake compact`.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use rewake_api::v1::event::Kind;

use crate::{
    client::{Activity, Follower, OpenRequests, Target, Update},
    exit::Exit,
    output::{note, print_line},
};

pub const NOTHING_TO_COMPACT: &str = "nothing to compact: there is no reply that a summary could replace";

#[derive(clap::Args)]
pub struct Args {
    /// The session's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    #[command(flatten)]
    target: Target,
}

/// A summary that fails may be asked for again, so a failure stands only once the session is at rest.
pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    let before = connection.session(&args.session).await?;
    let mut follower = Follower::new(&connection, &before.id, before.last_seq);
    let mut activity = Activity::of(&before);
    connection.compact(&before.id).await?;
    activity.expect_work();
    let mut requests = OpenRequests::of(&before.id);
    let mut failure = None;
    loop {
        activity.refresh(&connection).await?;
        if !activity.is_busy() {
            break;
        }
        requests.announce(&connection).await?;
        let Update::Event(event) = follower.next().await? else { continue };
        activity.observe(&event);
        event.kind.iter().for_each(|kind| requests.observe(kind));
        failure = match event.kind {
            Some(Kind::CompactionEnded(ended)) => match (ended.summary, ended.error.unwrap_or_default()) {
                (Some(summary), _) => return print_line(summary.text),
                (None, error) => Some(format!("there is no summary: {error} ({})", error.reason().name())),
            },
            Some(Kind::InterruptRequested(_)) => Some("the session was interrupted".into()),
            Some(Kind::Quarantined(quarantine)) => {
                Some(format!("the session was quarantined: {}", quarantine.reason))
            }
            _ => failure,
        };
    }
    if failure.is_none() {
        note(NOTHING_TO_COMPACT);
    }
    failure.map_or(Ok(()), |failure| Err(Exit::NoAnswer.because(failure)))
}
