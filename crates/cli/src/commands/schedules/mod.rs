//! `rewake schedules`.

mod put;
mod text;

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;
use rewake_api::{
    to_json,
    v1::{
        DeleteScheduleRequest, FiringResult, GetScheduleRequest, ListSchedulesRequest, PauseScheduleRequest,
        ResumeScheduleRequest, RunScheduleRequest, Schedule,
    },
};

use crate::{
    client::{Target, new_id, suggest_repeating},
    output::{note, print_line},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create or replace a schedule, and print it
    Put(Box<put::Args>),
    /// List schedules, with the next time and the last outcome of each
    List(List),
    /// Print a schedule with its prompt, its next times and its last firings
    Show(One),
    /// Keep a schedule from firing
    Pause(One),
    /// Let a paused schedule fire again
    Resume(One),
    /// Fire a schedule now, even a paused one, and print the firing
    Run(Run),
    /// Delete a schedule, if there is one. Its sessions stay
    Delete(Delete),
}

#[derive(clap::Args)]
pub struct List {
    /// One schedule a line, in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct One {
    /// The schedule's name
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    name: String,
    /// Print it in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct Run {
    /// The idempotency key. The same command with the same key starts nothing new [default: a new one]
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,
    #[command(flatten)]
    schedule: One,
}

#[derive(clap::Args)]
pub struct Delete {
    /// The schedule's name
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    name: String,
    #[command(flatten)]
    target: Target,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Put(args) => {
            let json = args.json;
            print_summary(&put::run(*args).await?, json)
        }
        Command::List(args) => list(args).await,
        Command::Show(args) => show(args).await,
        Command::Pause(args) => pause(args).await,
        Command::Resume(args) => resume(args).await,
        Command::Run(args) => fire(args).await,
        Command::Delete(args) => delete(args).await,
    }
}

async fn list(args: List) -> Result<()> {
    let connection = args.target.connection()?;
    let mut heading = (!args.json).then(text::heading);
    let print = |schedule| {
        heading.take().map(print_line).transpose()?;
        print_line(if args.json { to_json(&schedule)? } else { text::summary(&schedule) })
    };
    connection.for_each(ListSchedulesRequest::default(), print).await?;
    if heading.is_some() {
        note("there is no schedule");
    }
    Ok(())
}

async fn show(args: One) -> Result<()> {
    let (connection, request) = (args.target.connection()?, GetScheduleRequest { name: args.name });
    let schedule =
        connection.call(async || connection.admission().get_schedule(request.clone()).await).await?;
    print_line(if args.json { to_json(&schedule)? } else { text::details(&schedule) })
}

async fn pause(args: One) -> Result<()> {
    let (connection, request) = (args.target.connection()?, PauseScheduleRequest { name: args.name });
    let schedule =
        connection.call(async || connection.admission().pause_schedule(request.clone()).await).await?;
    print_summary(&schedule, args.json)
}

async fn resume(args: One) -> Result<()> {
    let (connection, request) = (args.target.connection()?, ResumeScheduleRequest { name: args.name });
    let schedule =
        connection.call(async || connection.admission().resume_schedule(request.clone()).await).await?;
    print_summary(&schedule, args.json)
}

async fn fire(Run { id, schedule: args }: Run) -> Result<()> {
    let connection = args.target.connection()?;
    let request =
        RunScheduleRequest { name: args.name, idempotency_key: id.unwrap_or_else(|| new_id("key")) };
    let firing = connection.call(async || connection.admission().run_schedule(request.clone()).await).await;
    let firing = firing.inspect_err(|error| suggest_repeating(error, &request.idempotency_key))?;
    print_line(if args.json { to_json(&firing)? } else { text::firings(std::slice::from_ref(&firing)) })?;
    match firing.result() {
        FiringResult::Skipped => bail!("the firing was skipped, because the last run is still going"),
        FiringResult::Refused => bail!("the firing was refused: {}", text::problem(&firing)),
        FiringResult::Started | FiringResult::Unspecified => Ok(()),
    }
}

async fn delete(args: Delete) -> Result<()> {
    let (connection, request) = (args.target.connection()?, DeleteScheduleRequest { name: args.name });
    connection.call(async || connection.admission().delete_schedule(request.clone()).await).await.map(drop)
}

fn print_summary(schedule: &Schedule, json: bool) -> Result<()> {
    print_line(if json { to_json(schedule)? } else { [text::heading(), text::summary(schedule)].join("\n") })
}
