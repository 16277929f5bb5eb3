//! `rewake wait`.

use std::{collections::HashSet, convert::Infallible};

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use rewake_api::{
    to_json,
    v1::{GetSessionRequest, Outcome, Session, WaitRequest, WaitResponse},
};

use crate::{
    client::{CLAIM_PATIENCE, Connection, Target, announce, announce_pool_call, plain_name, report_outage},
    exit::Exit,
    output::print_line,
    visible,
};

#[derive(clap::Args)]
pub struct Args {
    /// The session's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    /// Wait for this input alone
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,
    /// Print the outcome with its message, error and requests, in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    // An answer to this shows that the URL is right, so that a restart during the wait is sat out.
    let session = connection.session(&args.session).await?;

    let request = WaitRequest {
        session_id: args.session,
        input_id: args.id.unwrap_or_default(),
        through_outages: false,
    };
    let end = tokio::select! {
        end = wait(&connection, request) => end?,
        never = announce_pool_calls(&connection, session) => match never {},
    };
    print_line(if args.json { visible::json(&to_json(&end)?) } else { plain_name(end.outcome()) })?;
    end.requests.iter().for_each(|request| announce(&connection, request));
    match (end.outcome(), end.error) {
        (Outcome::Answered | Outcome::Idle, _) => Ok(()),
        (Outcome::NeedsReply, _) => Err(Exit::NeedsReply.because("the session needs a reply")),
        (_, Some(error)) => Err(Exit::NoAnswer.because(format!("{error} ({})", error.reason().name()))),
        (outcome, None) => {
            Err(Exit::NoAnswer.because(format!("there is no answer: {}", plain_name(outcome))))
        }
    }
}

async fn wait(connection: &Connection, mut request: WaitRequest) -> Result<WaitResponse> {
    loop {
        let end = connection.call(async || connection.admission().wait(request.clone()).await).await?;
        if end.outcome() != Outcome::Outage || std::mem::replace(&mut request.through_outages, true) {
            return Ok(end);
        }
        report_outage(end.outage.as_ref());
    }
}

/// Wait is silent about them. Each is named once, when it is unclaimed at two looks in a row.
async fn announce_pool_calls(connection: &Connection, mut before: Session) -> Infallible {
    let mut named: HashSet<String> = HashSet::new();
    loop {
        tokio::time::sleep(CLAIM_PATIENCE).await;
        let request = GetSessionRequest { session_id: before.id.clone() };
        let Ok(now) = connection.admission().get_session(request).await else { continue };
        let now = now.into_inner();
        named.retain(|id| now.pool_calls.iter().any(|call| call.request_id == *id));
        for call in now.pool_calls.iter().filter(|call| !call.claimed && before.pool_calls.contains(call)) {
            if named.insert(call.request_id.clone()) {
                announce_pool_call(&call.tool, &call.pool);
            }
        }
        before = now;
    }
}
