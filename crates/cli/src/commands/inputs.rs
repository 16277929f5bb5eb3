//! `rewake inputs`.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use rewake_api::{
    to_json,
    v1::{Input, ListInputsRequest},
};

use crate::{
    client::{Target, plain_name, plain_time},
    output::{note, print_line},
    visible::{self, shell_word},
};

const HEADING: [&str; 4] = ["STATE", "ADMITTED", "INPUT", "PROMPT"];
const PROMPT_WIDTH: usize = 60;

#[derive(clap::Args)]
pub struct Args {
    /// The session's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    /// Only those that the model has not seen yet
    #[arg(long)]
    pending: bool,
    /// One input a line, in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { session, pending, json, target }: Args) -> Result<()> {
    let connection = target.connection()?;
    let request = ListInputsRequest { session_id: session, pending_only: pending, ..Default::default() };
    let mut heading = (!json).then(|| row(HEADING));
    let print = |input| {
        heading.take().map(print_line).transpose()?;
        print_line(if json { to_json(&input)? } else { describe(&input) })
    };
    connection.for_each(request, print).await?;
    if heading.is_some() {
        note(if pending { "no input is pending" } else { "the session has no inputs" });
    }
    Ok(())
}

fn describe(input: &Input) -> String {
    let text = input.prompt.as_ref().map_or("", |prompt| &prompt.text);
    row([
        &plain_name(input.state()),
        &plain_time(input.create_time),
        &shell_word(&input.id),
        &visible::start(text, PROMPT_WIDTH),
    ])
}

fn row([state, admitted, id, prompt]: [&str; 4]) -> String {
    format!("{state:<11}  {admitted:<20}  {id:<30}  {prompt}")
}
