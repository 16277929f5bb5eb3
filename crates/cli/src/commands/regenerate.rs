//! `rewake regenerate`.

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;
use rewake_api::v1::{ListMessagesRequest, Message, PromptRequest, Source, message};

use crate::{
    client::{Connection, Target, new_id, print_answer},
    exit::Exit,
    output::note,
    visible::shell_word,
};

#[derive(clap::Args)]
pub struct Args {
    /// The session's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    /// The prompt or its answer, from `transcript --ids`. All that follows is dropped [default: the newest prompt]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    message: Option<String>,
    /// The new input's id. The same MESSAGE with the same id prints the same reply and starts nothing new
    #[arg(long, requires = "message", value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    let replaces_message_id = match args.message {
        Some(id) => id,
        None => newest_prompt(&connection, &args.session).await?,
    };
    let input_id = args.id.unwrap_or_else(|| new_id("msg"));
    // The newest prompt may be another by then.
    let repeat = format!("{} --id {}", shell_word(&replaces_message_id), shell_word(&input_id));
    let request =
        PromptRequest { session_id: args.session, input_id, replaces_message_id, ..Default::default() };
    print_answer(&connection, request, None).await.inspect_err(|error| {
        if Exit::of(error) == Exit::Unreachable {
            note(format_args!("it is safe to repeat this command with {repeat}"));
        }
    })
}

async fn newest_prompt(connection: &Connection, session_id: &str) -> Result<String> {
    let is_prompt = |message: &Message| matches!(&message.kind, Some(message::Kind::User(user)) if user.source() == Source::User);
    let request =
        ListMessagesRequest { session_id: session_id.into(), newest_first: true, ..Default::default() };
    let mut pages = connection.pages(request);
    while let Some(messages) = pages.next().await? {
        if let Some(prompt) = messages.into_iter().find(is_prompt) {
            return Ok(prompt.id);
        }
    }
    bail!("the session has no prompt to answer again")
}
