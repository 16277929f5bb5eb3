//! `rewake sessions`.

use anyhow::{Context, Result};
use rewake_api::{
    to_json,
    v1::{ListSessionsRequest, Session, SessionStatus},
};

use crate::{
    client::{Target, by_plain_name, plain_name, plain_time},
    output::print_line,
};

#[derive(clap::Args)]
pub struct Args {
    /// Only sessions with this status
    #[arg(long, value_parser = by_plain_name::<SessionStatus>())]
    status: Option<SessionStatus>,
    /// Only sessions for this end user
    #[arg(long)]
    subject: Option<String>,
    /// Only sessions with this label. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// One session a line, in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    let mut request = ListSessionsRequest {
        status: args.status.unwrap_or_default().into(),
        subject: args.subject,
        labels: args.label.into_iter().collect(),
        ..Default::default()
    };
    loop {
        let page =
            connection.call(async || connection.admission().list_sessions(request.clone()).await).await?;
        if !args.json && request.page_token.is_empty() {
            print_line(row("STATUS", "UPDATED", "AGENT", "SESSION"))?;
        }
        for session in &page.sessions {
            print_line(if args.json { to_json(session)? } else { describe(session) })?;
        }
        if page.next_page_token.is_empty() {
            return Ok(());
        }
        request.page_token = page.next_page_token;
    }
}

fn describe(session: &Session) -> String {
    row(&plain_name(session.status()), &plain_time(session.update_time), &session.agent, &session.id)
}

fn row(status: &str, updated: &str, agent: &str, id: &str) -> String {
    format!("{status:<11}  {updated:<20}  {agent:<12}  {id}")
}

fn label(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}
