//! `rewake wait`.

use anyhow::{Result, bail};
use rewake_api::v1::{Outcome, WaitRequest};

use crate::{
    client::{Target, announce, plain_name},
    output::print_line,
};

#[derive(clap::Args)]
pub struct Args {
    /// The session's id
    session: String,
    /// Wait for this input alone
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    // An answer to this shows that the URL is right, so that a restart during the wait is sat out.
    connection.session(&args.session).await?;

    let request = WaitRequest { session_id: args.session, input_id: args.id.unwrap_or_default() };
    let end = connection.call(async || connection.admission().wait(request.clone()).await).await?;
    print_line(plain_name(end.outcome()))?;
    end.requests.iter().for_each(|request| announce(&connection, request));
    match (end.outcome(), end.error) {
        (Outcome::Answered | Outcome::Idle, _) => Ok(()),
        (_, Some(error)) => bail!("{error} ({})", error.reason().name()),
        (outcome, None) => bail!("there is no answer: {}", plain_name(outcome)),
    }
}
