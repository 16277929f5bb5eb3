//! `rewake quarantine`, which calls Recovery.

use anyhow::{Result, ensure};
use clap::{ArgGroup, builder::NonEmptyStringValueParser};
use prost_types::Timestamp;
use rewake_api::{
    to_json,
    v1::{self, ErrorReason, QuarantinedSession, SessionRef},
};

use super::operate::Report;
use crate::{
    client::{Connection, RecoveryTarget, Refusal, named_tenant},
    output::{note, print_line},
};

const BULK_FLAGS: [&str; 4] = ["all", "reason", "since", "until"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List quarantined sessions, with the reasons
    List(Report),
    /// Rebuild recovery rows from the log and go on: for one session, or all with some reason or in some period
    Retry(Retry),
    /// End a session's turn as interrupted, so that it takes prompts again
    Discard(Discard),
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("which").arg("session").args(BULK_FLAGS).multiple(true).required(true)))]
pub struct Retry {
    /// One session's id
    #[arg(value_parser = NonEmptyStringValueParser::new(), conflicts_with_all = BULK_FLAGS, conflicts_with = "dry_run")]
    session: Option<String>,
    /// The tenant [env: REWAKE_TENANT] [default: "default" for one session, and else every tenant]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    tenant: Option<String>,
    /// Every quarantined session
    #[arg(long)]
    all: bool,
    /// Only sessions whose reason contains this text, in any case
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    reason: Option<String>,
    /// Only sessions that were set aside from this time on, such as 2030-01-31T12:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Only sessions that were set aside before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Timestamp>,
    /// Print the sessions, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    target: RecoveryTarget,
}

#[derive(clap::Args)]
pub struct Discard {
    /// The session's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    /// The session's tenant [env: REWAKE_TENANT] [default: default]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    tenant: Option<String>,
    #[command(flatten)]
    target: RecoveryTarget,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::List(args) => list(args).await,
        Command::Retry(Retry { session: Some(session_id), tenant, target, .. }) => {
            retry(&target.connection()?, reference(tenant, session_id)).await
        }
        Command::Retry(args) => {
            retry_in_bulk(Retry { tenant: named_tenant(args.tenant.as_deref()), ..args }).await
        }
        Command::Discard(Discard { session: session_id, tenant, target }) => {
            let connection = target.connection()?;
            let request = v1::DiscardQuarantinedRequest { session: Some(reference(tenant, session_id)) };
            connection
                .call(async || connection.recovery().discard_quarantined(request.clone()).await)
                .await
                .map(drop)
        }
    }
}

fn reference(tenant: Option<String>, session_id: String) -> SessionRef {
    SessionRef { tenant: named_tenant(tenant.as_deref()).unwrap_or_else(|| "default".into()), session_id }
}

async fn retry(connection: &Connection, session: SessionRef) -> Result<()> {
    let request = v1::RetryQuarantinedRequest { session: Some(session) };
    connection.call(async || connection.recovery().retry_quarantined(request.clone()).await).await.map(drop)
}

impl Retry {
    fn covers(&self, entry: &QuarantinedSession) -> bool {
        let order = |time: Timestamp| (time.seconds, time.nanos);
        let time = order(entry.quarantine_time.unwrap_or_default());
        let tenant = entry.session.as_ref().map(|session| &session.tenant);
        (self.tenant.is_none() || self.tenant.as_ref() == tenant)
            && self
                .reason
                .as_ref()
                .is_none_or(|text| entry.reason.to_lowercase().contains(&text.to_lowercase()))
            && self.since.is_none_or(|since| order(since) <= time)
            && self.until.is_none_or(|until| time < order(until))
    }
}

/// A session that cannot be retried does not hold up the others.
async fn retry_in_bulk(args: Retry) -> Result<()> {
    let connection = args.target.connection()?;
    let (mut retried, mut refused) = (0, 0);
    let retry_page = async |entries: Vec<QuarantinedSession>| {
        for entry in entries.into_iter().filter(|entry| args.covers(entry)) {
            let session = entry.session.clone().unwrap_or_default();
            let result = if args.dry_run { Ok(()) } else { retry(&connection, session.clone()).await };
            let Err(error) = result else {
                retried += 1;
                print_line(describe(entry))?;
                continue;
            };
            match Refusal::reason_of(&error) {
                Some(ErrorReason::SessionNotQuarantined | ErrorReason::SessionNotFound) => {}
                Some(ErrorReason::Internal) => {
                    refused += 1;
                    note(format_args!("{} {}: {error}", session.tenant, session.session_id));
                }
                _ => return Err(error),
            }
        }
        Ok(())
    };
    connection.for_each_page(v1::ListQuarantinedRequest::default(), retry_page).await?;
    note(format_args!("{}: {retried}", if args.dry_run { "would retry" } else { "retried" }));
    ensure!(refused == 0, "still quarantined: {refused}");
    Ok(())
}

async fn list(args: Report) -> Result<()> {
    let mut heading = (!args.json).then(|| row("TENANT", "SESSION", "REASON"));
    let print = async |entries: Vec<QuarantinedSession>| {
        heading.take().map(print_line).transpose()?;
        entries
            .into_iter()
            .try_for_each(|entry| print_line(if args.json { to_json(&entry)? } else { describe(entry) }))
    };
    args.target.connection()?.for_each_page(v1::ListQuarantinedRequest::default(), print).await
}

fn describe(entry: QuarantinedSession) -> String {
    let session = entry.session.unwrap_or_default();
    // A reason quotes the broken row, which may hold anything.
    row(&session.tenant, &session.session_id, &entry.reason.replace(char::is_control, " "))
}

fn row(tenant: &str, session: &str, reason: &str) -> String {
    format!("{tenant:<12}  {session:<24}  {reason}")
}
