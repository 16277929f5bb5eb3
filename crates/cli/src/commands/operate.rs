//! `rewake recover`, `rewake status` and `rewake quarantine`, which call Recovery.

use std::fmt::Display;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use rewake_api::{to_json, v1};

use crate::{
    client::{RecoveryTarget, plain_time},
    output::print_line,
};

#[derive(clap::Args)]
pub struct Report {
    /// One object a line, in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: RecoveryTarget,
}

#[derive(clap::Subcommand)]
pub enum Quarantine {
    /// List quarantined sessions, with the reasons
    List(Report),
    /// Rebuild a session's recovery rows from its log and let it go on
    Retry(Lift),
    /// End a session's turn as interrupted, so that it takes prompts again
    Discard(Lift),
}

#[derive(clap::Args)]
pub struct Lift {
    /// The session's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    /// The session's tenant
    #[arg(long, default_value = "default", value_parser = NonEmptyStringValueParser::new())]
    tenant: String,
    #[command(flatten)]
    target: RecoveryTarget,
}

pub async fn recover(args: Report) -> Result<()> {
    let connection = args.target.connection()?;
    let pass = connection.call(async || connection.recovery().recover(v1::RecoverRequest {}).await).await?;
    if args.json {
        return print_line(to_json(&pass)?);
    }
    print_fields(&[
        ("continued", &pass.continued),
        ("cleared", &pass.cleared),
        ("quarantined", &pass.quarantined),
        ("recovery wakes", &pass.recovery_wakes),
        ("ordinary wakes", &pass.ordinary_wakes),
        ("undelivered wakes", &pass.undelivered_wakes),
        ("failed", &pass.failed),
    ])
}

pub async fn status(args: Report) -> Result<()> {
    let connection = args.target.connection()?;
    let status =
        connection.call(async || connection.recovery().get_status(v1::GetStatusRequest {}).await).await?;
    if args.json {
        return print_line(to_json(&status)?);
    }
    print_fields(&[
        ("runners", &status.runners),
        ("running", &status.running),
        ("expired", &status.expired),
        ("due", &status.due),
        ("due since", &plain_time(status.oldest_due_time)),
        ("quarantined", &status.quarantined),
    ])
}

pub async fn quarantine(command: Quarantine) -> Result<()> {
    match command {
        Quarantine::List(args) => list(args).await,
        Quarantine::Retry(args) => {
            let connection = args.target.connection()?;
            let request = || v1::RetryQuarantinedRequest { session: Some(args.reference()) };
            connection.call(async || connection.recovery().retry_quarantined(request()).await).await.map(drop)
        }
        Quarantine::Discard(args) => {
            let connection = args.target.connection()?;
            let request = || v1::DiscardQuarantinedRequest { session: Some(args.reference()) };
            connection
                .call(async || connection.recovery().discard_quarantined(request()).await)
                .await
                .map(drop)
        }
    }
}

impl Lift {
    fn reference(&self) -> v1::SessionRef {
        v1::SessionRef { tenant: self.tenant.clone(), session_id: self.session.clone() }
    }
}

async fn list(args: Report) -> Result<()> {
    let connection = args.target.connection()?;
    let mut request = v1::ListQuarantinedRequest::default();
    loop {
        let page =
            connection.call(async || connection.recovery().list_quarantined(request.clone()).await).await?;
        if !args.json && request.page_token.is_empty() {
            print_line(row("TENANT", "SESSION", "REASON"))?;
        }
        for entry in page.sessions {
            print_line(if args.json { to_json(&entry)? } else { describe(entry) })?;
        }
        if page.next_page_token.is_empty() {
            return Ok(());
        }
        request.page_token = page.next_page_token;
    }
}

fn describe(entry: v1::QuarantinedSession) -> String {
    let session = entry.session.unwrap_or_default();
    // A reason quotes the broken row, which may hold anything.
    row(&session.tenant, &session.session_id, &entry.reason.replace(char::is_control, " "))
}

fn row(tenant: &str, session: &str, reason: &str) -> String {
    format!("{tenant:<12}  {session:<24}  {reason}")
}

fn print_fields(fields: &[(&str, &dyn Display)]) -> Result<()> {
    fields.iter().try_for_each(|(name, value)| print_line(format_args!("{name:<17}  {value}")))
}
