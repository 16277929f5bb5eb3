//! `rewake erase`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use rewake_api::{
    to_json,
    v1::{EraseSubjectRequest, Erasure, ErasureState, GetErasureRequest},
};
use tokio::time::sleep;

use crate::{
    client::{Connection, Target, plain_name},
    exit::Exit,
    output::{note, print_line},
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Most erasures are done well before this.
const QUIET_WAIT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The end user
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    subject: String,
    /// Confirm the erasure, which cannot be undone
    #[arg(long)]
    yes: bool,
    /// Return as soon as the order is durable
    #[arg(long)]
    no_wait: bool,
    /// Erase nothing, and print whether anything of the subject is left
    #[arg(long, conflicts_with_all = ["yes", "no_wait"])]
    status: bool,
    /// Print the state in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let unconfirmed = "an erasure cannot be undone: add --yes to go ahead, or --status to ask what is left";
    Exit::Usage.unless(args.yes || args.status, unconfirmed)?;
    let connection = args.target.connection()?;
    let erasure = if args.status {
        get(&connection, &args.subject).await?
    } else {
        let request = EraseSubjectRequest { subject: args.subject.clone() };
        let ordered =
            connection.call(async || connection.admission().erase_subject(request.clone()).await).await?;
        if args.no_wait { ordered } else { wait(&connection, &args.subject, ordered).await? }
    };
    print_line(if args.json { to_json(&erasure)? } else { plain_name(erasure.state()) })?;
    ensure!(
        args.status || erasure.state() != ErasureState::NotOrdered,
        "the erasure has finished, but the subject has been back since: run this again to erase what is new"
    );
    Ok(())
}

async fn wait(connection: &Connection, subject: &str, mut erasure: Erasure) -> Result<Erasure> {
    let mut quiet_since = Some(Instant::now());
    while erasure.state() == ErasureState::UnderWay {
        if quiet_since.take_if(|start| start.elapsed() > QUIET_WAIT).is_some() {
            note(
                "the erasure is still under way. It needs Recovery to run, and goes on if this command ends",
            );
        }
        sleep(POLL_INTERVAL).await;
        erasure = get(connection, subject).await?;
    }
    Ok(erasure)
}

async fn get(connection: &Connection, subject: &str) -> Result<Erasure> {
    let request = GetErasureRequest { subject: subject.into() };
    connection.call(async || connection.admission().get_erasure(request.clone()).await).await
}
