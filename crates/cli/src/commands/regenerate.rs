//! `rewake regenerate`.

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use rewake_api::v1::{ListMessagesRequest, Message, PromptRequest, Source, message};

use crate::client::{Connection, Target, new_id, print_answer, suggest_repeating};

#[derive(clap::Args)]
pub struct Args {
    /// The session's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    /// The prompt or its answer, from `transcript --ids`. All that follows is dropped [default: the newest prompt]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    message: Option<String>,
    /// The new input's id. The same command with the same id prints the same reply and starts nothing new
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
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
    let request = PromptRequest {
        session_id: args.session,
        input_id: input_id.clone(),
        replaces_message_id,
        ..Default::default()
    };
    print_answer(&connection, request, None).await.inspect_err(|error| suggest_repeating(error, &input_id))
}

async fn newest_prompt(connection: &Connection, session_id: &str) -> Result<String> {
    let is_prompt = |message: &Message| matches!(&message.kind, Some(message::Kind::User(user)) if user.source() == Source::User);
    let mut request =
        ListMessagesRequest { session_id: session_id.into(), newest_first: true, ..Default::default() };
    loop {
        let page =
            connection.call(async || connection.admission().list_messages(request.clone()).await).await?;
        if let Some(prompt) = page.messages.into_iter().find(is_prompt) {
            return Ok(prompt.id);
        }
        ensure!(!page.next_page_token.is_empty(), "the session has no prompt to answer again");
        request.page_token = page.next_page_token;
    }
}
