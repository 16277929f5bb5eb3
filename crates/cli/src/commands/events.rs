//! `rewake events`.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use rewake_api::{to_brief_json, to_json, v1::Event};
use serde_json::{Map, Value};

use crate::{
    client::{Follower, Target, Update, plain_time},
    output::print_line,
    visible,
};

#[derive(clap::Args)]
pub struct Args {
    /// The session's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    /// Only events with a greater sequence number
    #[arg(long, value_name = "SEQ", default_value_t = 0, value_parser = clap::value_parser!(i64).range(0..))]
    after: i64,
    /// Go on printing events as they happen
    #[arg(long)]
    follow: bool,
    /// One event a line, in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    let mut follower = Follower::new(&connection, &args.session, args.after);
    loop {
        match follower.next().await? {
            Update::Event(event) => print_line(if args.json { to_json(&event)? } else { describe(event)? })?,
            Update::CaughtUp if !args.follow => return Ok(()),
            Update::CaughtUp | Update::Delta(_) | Update::Outcome(_) => {}
        }
    }
}

/// Goes by the JSON form, so that a new kind of event needs no code here.
fn describe(event: Event) -> Result<String> {
    let kind: Map<String, Value> =
        serde_json::from_str(&to_brief_json(&Event { kind: event.kind, ..Event::default() })?)?;
    let kind = kind.iter().next().map_or("(unknown kind)".into(), |(name, fields)| {
        format!("{name} {}", visible::json(&fields.to_string()))
    });
    let author = event.author.map(|author| to_brief_json(&author)).transpose()?;
    let author = author.map(|author| format!(" by {}", visible::json(&author))).unwrap_or_default();
    Ok(format!("{:>4}  {}  {kind}{author}", event.seq, plain_time(event.create_time)))
}
