//! `rewake context`.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use rewake_api::{
    to_json,
    v1::{GetContextRequest, GetContextResponse},
};

use super::transcript::{describe, entry};
use crate::{
    client::{Connection, Target},
    output::{print, print_line},
};

#[derive(clap::Args)]
pub struct Args {
    /// The session's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    /// What the model was given when it wrote this message. `rewake transcript --ids` shows the ids
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    message: Option<String>,
    /// One object with the system prompt, the size and the messages, in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    show(&args.target.connection()?, &args.session, args.message, args.json).await
}

pub async fn show(
    connection: &Connection,
    session_id: &str,
    message: Option<String>,
    json: bool,
) -> Result<()> {
    let message_id = message.unwrap_or_default();
    let request = GetContextRequest { session_id: session_id.into(), message_id, ..Default::default() };
    let context = read(connection, request).await?;
    if json {
        return print_line(to_json(&context)?);
    }
    print(&heading(&context))?;
    context.messages.iter().try_for_each(|message| print(&describe(message)))
}

/// The first page, with the messages of all pages.
async fn read(connection: &Connection, request: GetContextRequest) -> Result<GetContextResponse> {
    let page = async |page_token| {
        let request = GetContextRequest { page_token, ..request.clone() };
        connection.call(async || connection.admission().get_context(request.clone()).await).await
    };
    let mut context = page(String::new()).await?;
    while !context.next_page_token.is_empty() {
        let next = page(context.next_page_token).await?;
        context.messages.extend(next.messages);
        context.next_page_token = next.next_page_token;
    }
    Ok(context)
}

fn heading(context: &GetContextResponse) -> String {
    let window = context.context_window.map(|window| format!(" of {window}")).unwrap_or_default();
    let size = entry("tokens", &format!("about {}{window}", context.estimated_tokens));
    if context.system.is_empty() { size } else { size + &entry("system", &context.system) }
}
