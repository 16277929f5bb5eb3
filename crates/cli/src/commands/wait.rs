//! `rewake wait`.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use rewake_api::{
    to_json,
    v1::{Outcome, WaitRequest},
};

use crate::{
    client::{Target, announce, plain_name, report_outage},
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
    connection.session(&args.session).await?;

    let mut request = WaitRequest {
        session_id: args.session,
        input_id: args.id.unwrap_or_default(),
        through_outages: false,
    };
    let wait = async |request: &WaitRequest| {
        connection.call(async || connection.admission().wait(request.clone()).await).await
    };
    let mut end = wait(&request).await?;
    if end.outcome() == Outcome::Outage {
        report_outage(end.outage.as_ref());
        request.through_outages = true;
        end = wait(&request).await?;
    }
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
