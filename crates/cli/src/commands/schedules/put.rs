//! `rewake schedules put`.

use anyhow::{Context, Result};
use clap::{ArgGroup, builder::NonEmptyStringValueParser};
use prost_types::Timestamp;
use rewake_api::v1::{ErrorReason, PutScheduleRequest, Schedule, SessionTemplate, schedule};

use crate::{
    client::{NewSession, Refusal, Target},
    commands::prompt::Content,
    exit::Exit,
    input,
};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("when").required(true).args(["cron", "at"])))]
#[command(mut_arg("file", |file| {
    file.value_name("URL").help("A URL, which is named to the model and never fetched. May be repeated")
}))]
#[command(mut_arg("schema", |schema| schema.help("A JSON Schema that each answer must match")))]
pub struct Args {
    /// The schedule's name: letters, digits, "_" and "-"
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    name: String,
    /// Five fields, or six with seconds first, such as "30 9 * * MON-FRI"
    #[arg(long, value_name = "EXPR", value_parser = NonEmptyStringValueParser::new())]
    cron: Option<String>,
    /// The IANA zone of --cron, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", conflicts_with = "at", value_parser = NonEmptyStringValueParser::new())]
    timezone: Option<String>,
    /// Fire once, at a time such as 2030-01-31T12:00:00Z or 2030-01-31T09:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = instant)]
    at: Option<Timestamp>,
    /// Send each prompt to this session, which is created if need be [default: a new session each time]
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    #[arg(conflicts_with_all = ["label", "context", "instructions"])]
    session: Option<String>,
    /// Fire even while the last run is still going
    #[arg(long)]
    allow_overlap: bool,
    /// Print the schedule in protobuf's JSON form
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    content: Content,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    new_session: NewSession,
    /// Without --session: a label for each session. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = input::pair, help_heading = NewSession::HEADING)]
    label: Vec<(String, String)>,
    /// Without --session: a value for the tools, which the model never sees. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = input::pair, help_heading = NewSession::HEADING)]
    context: Vec<(String, String)>,
    /// Without --session: text that follows the agent's in the system prompt
    #[arg(long, value_name = "TEXT", help_heading = NewSession::HEADING)]
    instructions: Option<String>,
}

/// A time with no offset could be the user's own or UTC.
fn instant(text: &str) -> Result<Timestamp> {
    let time: jiff::Timestamp =
        text.parse().context("expected a date and a time, with Z or an offset such as +01:00")?;
    Ok(Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() })
}

pub async fn run(args: Args) -> Result<Schedule> {
    let connection = args.target.connection()?;
    let prompt = args.content.read()?;
    let has_only_urls = prompt.files.iter().all(|file| file.data.is_empty());
    Exit::Usage.unless(has_only_urls, "a schedule keeps no file's content: --file takes a URL")?;
    let target = match &args.session {
        Some(id) => schedule::Target::SessionId(id.clone()),
        None => schedule::Target::NewSession(SessionTemplate {
            labels: args.label.into_iter().collect(),
            context: args.context.into_iter().collect(),
            instructions: args.instructions.unwrap_or_default(),
            ..args.new_session.template()
        }),
    };
    let schedule = Schedule {
        name: args.name,
        when: args.cron.map(schedule::When::Cron).or(args.at.map(schedule::When::Time)),
        time_zone: args.timezone.unwrap_or_default(),
        prompt: Some(prompt),
        target: Some(target),
        allow_overlap: args.allow_overlap,
        ..Default::default()
    };
    let request = PutScheduleRequest { schedule: Some(schedule) };
    let put = || connection.call(async || connection.admission().put_schedule(request.clone()).await);
    if let Some(id) = &args.session {
        let is_missing = |error: &_| Refusal::reason_of(error) == Some(ErrorReason::SessionNotFound);
        // The service checks the times and the prompt first, so a mistake in those leaves no session behind.
        let has_nothing_to_compare = args.new_session.template() == SessionTemplate::default();
        if has_nothing_to_compare || connection.session(id).await.is_err_and(|error| is_missing(&error)) {
            match put().await {
                Err(error) if is_missing(&error) => {}
                other => return other,
            }
        }
        args.new_session.open(&connection, id).await?;
    }
    put().await
}
