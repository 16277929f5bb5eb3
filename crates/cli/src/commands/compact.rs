//! `rewake compact`.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use rewake_api::v1::event::Kind;

use crate::{
    client::{Follower, OpenRequests, Target, TaskNotes, Update, announce, report_outage},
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
    connection.compact(&before.id).await?;
    follower.await_rest();
    let mut requests = OpenRequests::of(&before.id);
    let mut tasks = TaskNotes::default();
    let mut failure = None;
    report_outage(before.outage.as_ref());
    while follower.awaits_outcome() {
        requests.refresh(&connection).await?;
        let update = tokio::select! {
            update = follower.next() => update?,
            request = requests.next_due() => {
                announce(&connection, &before.id, &request).await;
                continue;
            }
        };
        let Update::Event(event) = update else { continue };
        if let Some(kind) = &event.kind {
            requests.observe(kind);
            tasks.event(kind);
        }
        if let Some(Kind::CompactionEnded(ended)) = event.kind {
            if let Some(summary) = ended.summary {
                return print_line(summary.text);
            }
            let error = ended.error.unwrap_or_default();
            failure = Some(format!("there is no summary: {error} ({})", error.reason().name()));
        } else if let Some(Kind::StepPostponed(postponed)) = event.kind {
            report_outage(postponed.outage.as_ref());
        } else if let Some(Kind::InterruptRequested(_)) = event.kind {
            failure = Some("the session was interrupted".into());
        } else if let Some(Kind::Quarantined(quarantine)) = event.kind {
            failure = Some(format!("the session was quarantined: {}", quarantine.reason));
        }
    }
    if failure.is_none() {
        note(NOTHING_TO_COMPACT);
    }
    failure.map_or(Ok(()), |failure| Err(Exit::NoAnswer.because(failure)))
}
