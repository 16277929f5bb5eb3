//! `rewake sessions`.

use anyhow::{Context, Result};
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use prost_types::Timestamp;
use rewake_api::{
    to_json,
    v1::{ErrorReason, ListSessionsRequest, Outcome, Session, SessionStatus, WaitReason},
};

use crate::{
    client::{Target, by_plain_name, plain_name, plain_time, spent_budget},
    input,
    output::print_line,
    visible,
};

/// In characters. `--json` has the whole title.
const TITLE_WIDTH: usize = 32;

#[derive(clap::Args)]
pub struct Args {
    /// Only sessions with this status
    #[arg(long, value_parser = by_plain_name::<SessionStatus>())]
    status: Option<SessionStatus>,
    /// Only sessions whose last turn ended so
    #[arg(long, value_parser = turn_outcome())]
    outcome: Option<Outcome>,
    /// Only sessions whose title or id has this text, in any case
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    search: Option<String>,
    /// Only sessions with this agent, pinned or not
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    agent: Option<String>,
    /// Only sessions that are parked for this
    #[arg(long, value_name = "WHAT", value_parser = by_plain_name::<WaitReason>())]
    waits_for: Option<WaitReason>,
    /// Only sessions that were last prompted from this time on, such as 2030-01-31 or 2030-01-31T12:00:00Z
    #[arg(long, value_name = "TIME")]
    active_since: Option<Timestamp>,
    /// Only sessions that were last prompted before this time
    #[arg(long, value_name = "TIME")]
    active_until: Option<Timestamp>,
    /// Subagents' sessions too, each with its caller
    #[arg(long)]
    children: bool,
    /// Only the sessions of the subagents that this session has called
    #[arg(long, value_name = "SESSION", value_parser = NonEmptyStringValueParser::new())]
    of: Option<String>,
    /// Those that were prompted last come first
    #[arg(long, conflicts_with_all = ["children", "of"])]
    by_activity: bool,
    #[command(flatten)]
    filter: Filter,
    /// One session a line, in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct Filter {
    /// Only sessions for this end user
    #[arg(long)]
    subject: Option<String>,
    /// Only sessions with this label. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = input::pair)]
    label: Vec<(String, String)>,
    /// Only sessions whose last turn ended with this error, such as MODEL_UNAVAILABLE
    #[arg(long, value_parser = reason)]
    reason: Option<ErrorReason>,
    /// Only sessions whose last turn ended with an error from this time on, such as 2030-01-31T12:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Only sessions whose last turn ended with an error before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Timestamp>,
}

impl Filter {
    pub fn request(self, status: Option<SessionStatus>, outcome: Option<Outcome>) -> ListSessionsRequest {
        ListSessionsRequest {
            status: status.unwrap_or_default().into(),
            subject: self.subject,
            labels: self.label.into_iter().collect(),
            last_outcome: outcome.unwrap_or_default().into(),
            last_error_reason: self.reason.unwrap_or_default().into(),
            error_start_time: self.since,
            error_end_time: self.until,
            ..Default::default()
        }
    }
}

pub async fn run(args: Args) -> Result<()> {
    let time = if args.by_activity { "ACTIVE" } else { "UPDATED" };
    let heading = ["STATUS", time, "AGENT", "LAST-TURN", "SESSION", "CALLER", "TITLE", "PROBLEM"];
    let mut heading = (!args.json).then(|| row(heading, args.children));
    let request = ListSessionsRequest {
        include_children: args.children,
        by_activity: args.by_activity,
        caller_session_id: args.of.unwrap_or_default(),
        search: args.search.unwrap_or_default(),
        agent: args.agent.unwrap_or_default(),
        waits_for: args.waits_for.unwrap_or_default().into(),
        active_start_time: args.active_since,
        active_end_time: args.active_until,
        ..args.filter.request(args.status, args.outcome)
    };
    let print = async |sessions: Vec<Session>| {
        heading.take().map(print_line).transpose()?;
        sessions.iter().try_for_each(|session| {
            print_line(if args.json {
                to_json(session)?
            } else {
                describe(session, args.children, args.by_activity)
            })
        })
    };
    args.target.connection()?.for_each_page(request, print).await
}

fn describe(session: &Session, with_caller: bool, by_activity: bool) -> String {
    let last_turn = match session.last_outcome() {
        Outcome::Unspecified => "-".into(),
        outcome => plain_name(outcome),
    };
    let agent = if session.agent.is_empty() { "-" } else { &session.agent };
    let time = plain_time(if by_activity { session.active_time } else { session.update_time });
    let (status, title) = (plain_name(session.status()), visible::start(&session.title, TITLE_WIDTH));
    let caller = session.caller.as_ref().map_or("-", |caller| &caller.session_id);
    // A provider's message may hold anything.
    let problem = problem(session).replace(char::is_control, " ");
    row([&status, &time, agent, &last_turn, &session.id, caller, &title, &problem], with_caller)
}

fn problem(session: &Session) -> String {
    let awaited_tasks = session.tasks.iter().filter(|task| !task.background).count();
    if !session.quarantine_reason.is_empty() {
        session.quarantine_reason.clone()
    } else if let Some(error) = spent_budget(session.outage.as_ref()) {
        format!("waits for a budget: {error}")
    } else if let Some(outage) = &session.outage {
        let (model, error) =
            (outage.model.clone().unwrap_or_default(), outage.error.clone().unwrap_or_default());
        format!("waits for {model} until {}: {error}", plain_time(outage.give_up_time))
    } else if let Some(call) = session.pool_calls.iter().find(|call| !call.claimed) {
        format!("waits for a worker of pool {} to run {}", call.pool, call.tool)
    } else if awaited_tasks > 0 {
        format!("waits for subagents: {awaited_tasks}")
    } else if let Some(error) =
        session.last_error.as_ref().filter(|_| session.last_outcome() == Outcome::Failed)
    {
        format!("{}: {error}", error.reason().name())
    } else {
        String::new()
    }
}

fn row([status, time, agent, last_turn, id, caller, title, problem]: [&str; 8], with_caller: bool) -> String {
    let caller = if with_caller { format!("{caller:<24}  ") } else { String::new() };
    let start = format!("{status:<11}  {time:<20}  {agent:<12}  {last_turn:<11}  {id:<24}");
    format!("{start}  {caller}{title:<TITLE_WIDTH$}  {problem}").trim_end().into()
}

fn turn_outcome() -> impl TypedValueParser<Value = Outcome> {
    PossibleValuesParser::new(["answered", "failed", "interrupted"]).try_map(|name| {
        Outcome::from_str_name(&format!("OUTCOME_{}", name.to_uppercase())).ok_or("unknown name")
    })
}

/// As errors show it, as JSON has it, or in lower case with hyphens.
fn reason(text: &str) -> Result<ErrorReason> {
    let name = text.to_uppercase().replace('-', "_");
    ErrorReason::from_str_name(&format!("ERROR_REASON_{}", name.trim_start_matches("ERROR_REASON_")))
        .filter(|reason| *reason != ErrorReason::Unspecified)
        .context(
            "expected a reason such as MODEL_UNAVAILABLE, as `rewake sessions --outcome failed` shows them",
        )
}
