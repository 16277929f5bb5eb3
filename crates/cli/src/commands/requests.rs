//! `rewake requests`, and the commands that reply: `approve`, `decline`, `answer` and `result`.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use prost_types::Timestamp;
use rewake_api::{
    limits::PROMPT_BYTES,
    to_json,
    v1::{self, ListRequestsRequest, Request, RequestKind, RequestState, reply::Kind},
};

use crate::{
    client::{Target, by_plain_name, plain_name, plain_time, request_content},
    exit::Exit,
    input,
    output::{note, print_line},
    visible::{self, shell_word},
};

#[derive(clap::Args)]
pub struct List {
    /// Only the requests of this session and its subagents
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: Option<String>,
    /// Only requests in this state
    #[arg(long, default_value = "open", value_parser = by_plain_name::<RequestState>())]
    state: RequestState,
    /// Requests in any state
    #[arg(long, conflicts_with = "state")]
    all: bool,
    /// Only requests of this kind
    #[arg(long, value_parser = by_plain_name::<RequestKind>())]
    kind: Option<RequestKind>,
    /// Only requests for this tool
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    tool: Option<String>,
    /// Only the requests of this end user's sessions
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    subject: Option<String>,
    /// Only requests from this time on: 2030-01-31 (UTC) or RFC 3339
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Only requests from before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Timestamp>,
    /// One request a line, in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
struct Addressee {
    /// The session's id. For a subagent's request, that of the root of its tree will do
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    /// The request's id, which `rewake requests` shows
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    request: String,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct Approve {
    #[command(flatten)]
    to: Addressee,
    /// Also let this tool's later calls run in this session, if its configuration allows that
    #[arg(long)]
    always: bool,
}

#[derive(clap::Args)]
pub struct Decline {
    #[command(flatten)]
    to: Addressee,
    /// What the model is told, or - to read it from stdin. Without it, the turn stops
    #[arg(long, value_name = "TEXT")]
    feedback: Option<String>,
}

#[derive(clap::Args)]
pub struct Answer {
    #[command(flatten)]
    to: Addressee,
    /// The answer, or - to read it from stdin. A choice is given by its text
    #[arg(allow_negative_numbers = true)]
    text: String,
}

#[derive(clap::Args)]
pub struct ToolResult {
    #[command(flatten)]
    to: Addressee,
    /// What the tool returned, or - to read it from stdin
    #[arg(allow_negative_numbers = true)]
    text: String,
    /// The tool failed, and the text says why
    #[arg(long)]
    error: bool,
}

pub async fn list(args: List) -> Result<()> {
    let filter = ListRequestsRequest {
        session_id: args.session.clone().unwrap_or_default(),
        state: if args.all { RequestState::Unspecified } else { args.state }.into(),
        kind: args.kind.unwrap_or_default().into(),
        tool: args.tool.unwrap_or_default(),
        subject: args.subject.unwrap_or_default(),
        start_time: args.since,
        end_time: args.until,
        ..Default::default()
    };
    let mut is_empty = true;
    let show = |request: Request| {
        if std::mem::take(&mut is_empty) && !args.json {
            print_line(row(["STATE", "KIND", "CREATED", "TOOL", "SESSION", "REQUEST"]))?;
        }
        if args.json {
            return print_line(visible::json(&to_json(&request)?));
        }
        let is_from_below = args.session.as_ref().is_some_and(|session| *session != request.session_id);
        print_line(describe(&request) + if is_from_below { "\n  [a subagent asks]" } else { "" })
    };
    args.target.connection()?.for_each(filter, show).await?;
    if is_empty && !args.json {
        note("no request matches");
    }
    Ok(())
}

fn describe(request: &Request) -> String {
    let (state, kind) = (plain_name(request.state()), plain_name(request.kind()));
    let [tool, session, id] = [&request.tool, &request.session_id, &request.id].map(|text| shell_word(text));
    let row = row([&state, &kind, &plain_time(request.create_time), &tool, &session, &id]);
    let pool = shell_word(&request.pool);
    let holder = match (request.state(), request.kind(), request.claimed) {
        (RequestState::Open, RequestKind::PoolTool, true) => format!("\n  [a worker of pool {pool} runs it]"),
        (RequestState::Open, RequestKind::PoolTool, false) => {
            format!("\n  [waits for a worker of pool {pool}]")
        }
        (RequestState::Open, _, true) => "\n  [a client runs it]".into(),
        _ => String::new(),
    };
    format!("{row}\n{}{holder}", request_content(request))
}

fn row([state, kind, created, tool, session, id]: [&str; 6]) -> String {
    format!("{state:<9}  {kind:<11}  {created:<20}  {tool:<16}  {session:<16}  {id}")
}

pub async fn approve(args: Approve) -> Result<()> {
    args.to.send(Kind::Approve(v1::Approve { always: args.always })).await
}

pub async fn decline(args: Decline) -> Result<()> {
    let feedback = args.feedback.map(|text| input::text(text, "the feedback", PROMPT_BYTES)).transpose()?;
    Exit::Usage.unless(
        feedback.as_ref().is_none_or(|text| !text.trim().is_empty()),
        "the feedback is empty: leave --feedback out to stop the turn",
    )?;
    args.to.send(Kind::Decline(v1::Decline { feedback: feedback.unwrap_or_default() })).await
}

pub async fn answer(args: Answer) -> Result<()> {
    let text = input::text(args.text, "the answer", PROMPT_BYTES)?;
    // The newline that `echo` adds would make a choice into another text.
    let text = text.strip_suffix('\n').unwrap_or(&text);
    Exit::Usage.unless(!text.is_empty(), "the answer is empty")?;
    args.to.send(Kind::Answer(text.into())).await
}

pub async fn result(args: ToolResult) -> Result<()> {
    let text = input::text(args.text, "the result", PROMPT_BYTES)?;
    args.to.send(if args.error { Kind::Error(text) } else { Kind::Output(text) }).await
}

impl Addressee {
    async fn send(&self, reply: Kind) -> Result<()> {
        let request = self.target.connection()?.reply(&self.session, &self.request, reply).await?;
        print_line(plain_name(request.state()))
    }
}
