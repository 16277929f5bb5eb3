//! `rewake transcript`.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use rewake_api::{
    to_json,
    v1::{
        AssistantMessage, File, ListMessagesRequest, Message, Source, StepState, UserMessage, message, part,
    },
};

use crate::{
    client::{Target, plain_name},
    output::{print, print_line},
};

#[derive(clap::Args)]
pub struct Args {
    /// The session's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    /// Print each message's id before it
    #[arg(long, conflicts_with = "json")]
    ids: bool,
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
            if args.ids {
                print(&entry("id", &message.id))?;
            }
            if args.json { print_line(to_json(message)?)? } else { print(&describe(message))? }
        }
        if page.next_page_token.is_empty() {
            return Ok(());
        }
        request.page_token = page.next_page_token;
    }
}

pub fn describe(message: &Message) -> String {
    match &message.kind {
        Some(message::Kind::User(user)) => describe_user(user),
        Some(message::Kind::Assistant(completion)) => describe_completion(completion),
        Some(message::Kind::Summary(summary)) => entry("summary", &summary.text),
        Some(message::Kind::System(system)) => entry("system", &system.text),
        None => entry("unknown", "(a kind of message from a newer release)"),
    }
}

fn describe_user(user: &UserMessage) -> String {
    let speaker = match user.source() {
        Source::Recovery => "recovery",
        Source::Validation => "validation",
        Source::User | Source::Unspecified => "user",
    };
    let Some(prompt) = &user.prompt else { return entry(speaker, "") };
    let mut entries = entry(speaker, &prompt.text);
    entries.extend(prompt.files.iter().map(|file| entry("file", &describe_file(file))));
    entries.extend(prompt.skills.iter().map(|skill| entry("skill", skill)));
    if !prompt.output_schema.is_empty() {
        entries += &entry("schema", prompt.output_schema.trim());
    }
    entries
}

fn describe_file(file: &File) -> String {
    let File { uri, name, mime_type, attachment_id, size_bytes, .. } = file;
    let kind = if mime_type.is_empty() { "unknown type" } else { mime_type };
    let place = if attachment_id.is_empty() {
        format!("{uri} ({kind})")
    } else {
        format!("({kind}, {size_bytes} bytes) {attachment_id}")
    };
    format!("{name} {place}").trim_start().into()
}

fn describe_completion(completion: &AssistantMessage) -> String {
    let mut entries = String::new();
    for omission in completion.omissions() {
        entries += &entry("step", &format!("sent without {}, after a refusal", omission.description()));
    }
    for part in completion.parts.iter().filter_map(|part| part.kind.as_ref()) {
        entries += &match part {
            part::Kind::Text(text) => entry("assistant", text),
            part::Kind::Reasoning(text) if text.is_empty() => entry("reasoning", "(hidden by the provider)"),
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
    if !completion.structured_output.is_empty() {
        entries += &entry("output", &completion.structured_output);
    }
    if completion.state() != StepState::Completed {
        let cause = completion.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
        entries += &entry("step", &(plain_name(completion.state()) + &cause));
    }
    entries
}

/// Indents every further line, so that no text can pass for an entry of its own.
pub fn entry(label: &str, text: &str) -> String {
    const WIDTH: usize = 11;
    format!("{label:<WIDTH$}{}\n", text.replace('\n', &format!("\n{:WIDTH$}", "")))
}
