//! `rewake retry`.

use anyhow::{Result, ensure};
use clap::{ArgGroup, builder::NonEmptyStringValueParser};
use rewake_api::v1::{ErrorReason, Outcome, RetryTurnRequest, Session, SessionStatus};

use super::sessions::Filter;
use crate::{
    client::{Connection, Refusal, Target, new_id},
    output::{note, print_line},
};

const BULK_FLAGS: [&str; 6] = ["all", "subject", "label", "reason", "since", "until"];

#[derive(clap::Args)]
#[command(group(ArgGroup::new("which").arg("session").args(BULK_FLAGS).multiple(true).required(true)))]
pub struct Args {
    /// One session's id
    #[arg(value_parser = NonEmptyStringValueParser::new(), conflicts_with_all = BULK_FLAGS, conflicts_with = "dry_run")]
    session: Option<String>,
    /// Every idle session whose last turn failed
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filter: Filter,
    /// Print the sessions, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    if let Some(id) = &args.session {
        ensure!(retry(&connection, id, 0).await?, "the session is not idle, or its last turn did not fail");
        return print_line(id);
    }
    let (mut retried, mut left_alone) = (0, 0);
    let request = args.filter.request(Some(SessionStatus::Idle), Some(Outcome::Failed));
    let retry_page = async |sessions: Vec<Session>| {
        for Session { id, last_seq, .. } in sessions {
            if args.dry_run || retry(&connection, &id, last_seq).await.or_else(pass_over_deleted)? {
                retried += 1;
                print_line(id)?;
            } else {
                left_alone += 1;
            }
        }
        Ok(())
    };
    connection.for_each_page(request, retry_page).await?;
    if args.dry_run {
        note(format_args!("would retry: {retried}"));
    } else {
        note(format_args!("retried: {retried}, moved on meanwhile: {left_alone}"));
    }
    Ok(())
}

async fn retry(connection: &Connection, session_id: &str, last_seq: i64) -> Result<bool> {
    let request =
        RetryTurnRequest { session_id: session_id.into(), last_seq, idempotency_key: new_id("key") };
    Ok(connection.call(async || connection.admission().retry_turn(request.clone()).await).await?.retried)
}

fn pass_over_deleted(error: anyhow::Error) -> Result<bool> {
    let reason = Refusal::reason_of(&error);
    if reason == Some(ErrorReason::SessionNotFound) { Ok(false) } else { Err(error) }
}
