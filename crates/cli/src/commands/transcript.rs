//! `rewake transcript`.

use anyhow::Result;
use rewake_api::{
    to_json,
    v1::{AssistantMessage, ListMessagesRequest, Message, Source, StepState, UserMessage, message, part},
};

use crate::{
    client::{Target, plain_name},
    output::{print, print_line},
};

#[derive(clap::Args)]
pub struct Args {
    /// The session's id
    session: String,
    /// One message a line, in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    let mut request = ListMessagesRequest { session_id: args.session, ..Default::default() };
    loop {
        let page =
            connection.call(async || connection.admission().list_messages(request.clone()).await).await?;
        for message in &page.messages {
            if args.json { print_line(to_json(message)?)? } else { print(&describe(message))? }
        }
        if page.next_page_token.is_empty() {
            return Ok(());
        }
        request.page_token = page.next_page_token;
    }
}

fn describe(message: &Message) -> String {
    match &message.kind {
        Some(message::Kind::User(user)) => describe_user(user),
        Some(message::Kind::Assistant(reply)) => describe_reply(reply),
        Some(message::Kind::Summary(summary)) => entry("summary", &summary.text),
        Some(message::Kind::System(system)) => entry("system", &system.text),
        None => entry("unknown", "(a kind of message from a newer release)"),
    }
}

fn describe_user(user: &UserMessage) -> String {
    let speaker = if user.source() == Source::Recovery { "recovery" } else { "user" };
    let Some(prompt) = &user.prompt else { return entry(speaker, "") };
    let files = prompt.files.iter().map(|file| entry("file", &format!("{} ({})", file.name, file.mime_type)));
    entry(speaker, &prompt.text) + &files.collect::<String>()
}

fn describe_reply(reply: &AssistantMessage) -> String {
    let mut entries = String::new();
    for part in reply.parts.iter().filter_map(|part| part.kind.as_ref()) {
        entries += &match part {
            part::Kind::Text(text) => entry("assistant", text),
            part::Kind::Reasoning(text) => entry("reasoning", text),
            part::Kind::ToolCall(call) => {
                let outcome = call.result.as_ref().map(|result| match &result.error {
                    Some(error) => entry("error", &error.message),
                    None => entry("result", &result.output),
                });
                entry("call", &format!("{} {}", call.name, call.arguments)) + &outcome.unwrap_or_default()
            }
        };
    }
    if reply.state() != StepState::Completed {
        let cause = reply.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
        entries += &entry("step", &(plain_name(reply.state()) + &cause));
    }
    entries
}

/// Indents every further line, so that no text can pass for an entry of its own.
fn entry(label: &str, text: &str) -> String {
    const WIDTH: usize = 11;
    format!("{label:<WIDTH$}{}\n", text.replace('\n', &format!("\n{:WIDTH$}", "")))
}
