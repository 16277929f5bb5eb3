//! `rewake transcript`.

use std::collections::HashMap;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use rewake_api::{
    to_json,
    v1::{
        AssistantMessage, File, ListMessagesRequest, ListSessionsRequest, Message, Session, Source,
        StepState, ToolCall, UserMessage, message, part,
    },
};
use serde_json::Value;

use crate::{
    client::{Connection, Target, plain_name},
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
    /// Print each subagent's messages too, under the step that called it
    #[arg(long)]
    tree: bool,
    /// One message a line, in protobuf's JSON form. With --tree, as `message` beside `sessionId` and `depth`
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    args.show(&args.target.connection()?, &args.session, 0).await
}

impl Args {
    /// The service bounds a tree's depth.
    async fn show(&self, connection: &Connection, session_id: &str, depth: usize) -> Result<()> {
        let mut pages =
            connection.pages(ListMessagesRequest { session_id: session_id.into(), ..Default::default() });
        // Most sessions have none, so they are listed at the first task.
        let mut children = None;
        while let Some(messages) = pages.next().await? {
            for message in &messages {
                self.print(message, session_id, depth)?;
                for call in task_calls(message).filter(|_| self.tree) {
                    let children = match &mut children {
                        Some(children) => children,
                        none => none.insert(children_by_call(connection, session_id).await?),
                    };
                    // A call that was refused has no child, and one that continued a child has made none.
                    let Some(child) = children.remove(&call.id) else { continue };
                    if !self.json {
                        print_at(depth, &entry("subagent", &format!("{} {}", child.agent, child.id)))?;
                    }
                    Box::pin(self.show(connection, &child.id, depth + 1)).await?;
                }
            }
        }
        Ok(())
    }

    fn print(&self, message: &Message, session_id: &str, depth: usize) -> Result<()> {
        if self.ids {
            print_at(depth, &entry("id", &message.id))?;
        }
        match (self.json, self.tree) {
            (false, _) => print_at(depth, &describe(message)),
            (true, false) => print_line(to_json(message)?),
            (true, true) => {
                let (id, message) = (Value::from(session_id), to_json(message)?);
                print_line(format_args!(r#"{{"sessionId":{id},"depth":{depth},"message":{message}}}"#))
            }
        }
    }
}

fn print_at(depth: usize, entries: &str) -> Result<()> {
    let margin = "| ".repeat(depth);
    print(&entries.split_inclusive('\n').flat_map(|line| [&margin, line]).collect::<String>())
}

fn task_calls(message: &Message) -> impl Iterator<Item = &ToolCall> {
    let parts = message.as_assistant().into_iter().flat_map(|completion| &completion.parts);
    parts.filter_map(|part| match &part.kind {
        Some(part::Kind::ToolCall(call)) if call.delegation.is_some() => Some(call),
        _ => None,
    })
}

async fn children_by_call(connection: &Connection, session_id: &str) -> Result<HashMap<String, Session>> {
    let mut children = HashMap::new();
    let request = ListSessionsRequest { caller_session_id: session_id.into(), ..Default::default() };
    let keep = |mut child: Session| {
        children.extend(child.caller.take().map(|caller| (caller.call_id, child)));
        Ok(())
    };
    connection.for_each(request, keep).await?;
    Ok(children)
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
        Source::Task => "task",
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
