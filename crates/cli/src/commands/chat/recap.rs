//! `--continue`: the newest session, and where it left off.

use anyhow::{Context, Result};
use rewake_api::v1::{ListMessagesRequest, ListSessionsRequest, Message, Source, message, part};

use super::calls::{describe_call, describe_result};
use crate::{client::Connection, commands::transcript::entry, output::note, visible::shell_word};

const MESSAGES: i32 = 6;
/// Of each text.
const TEXT_BYTES: usize = 2000;

/// With no subject, only a session that has none: nobody should find themselves writing as an end user.
pub async fn newest_session(connection: &Connection, subject: Option<&str>) -> Result<String> {
    let subject = Some(subject.unwrap_or_default().into());
    let request = ListSessionsRequest { subject, page_size: 1, ..Default::default() };
    let page = connection.call(async || connection.admission().list_sessions(request.clone()).await).await?;
    Ok(page.sessions.into_iter().next().context("there is no session to continue")?.id)
}

/// Shows the last messages on stderr, and returns what the user said in them.
pub async fn show(connection: &Connection, session_id: &str) -> Result<Vec<String>> {
    let request = ListMessagesRequest {
        session_id: session_id.into(),
        newest_first: true,
        page_size: MESSAGES,
        ..Default::default()
    };
    let page = connection.call(async || connection.admission().list_messages(request.clone()).await).await?;
    if !page.next_page_token.is_empty() {
        note("[`rewake transcript` has the earlier messages]");
    }
    Ok(page.messages.into_iter().rev().filter_map(show_message).collect())
}

fn show_message(message: Message) -> Option<String> {
    let say = |speaker: &str, text: &str| {
        note(entry(speaker, &rewake_api::truncate::fit(text.into(), TEXT_BYTES)).trim_end());
    };
    match message.kind? {
        message::Kind::User(user) if user.source() == Source::User => {
            let prompt = user.prompt?;
            say("user", &prompt.text);
            prompt.skills.iter().for_each(|skill| say("skill", skill));
            // Recalled, such a line would be a command, and another client may have written it.
            return Some(prompt.text).filter(|text| !text.starts_with(['!', '/']));
        }
        message::Kind::Assistant(completion) => {
            for part in completion.parts.into_iter().filter_map(|part| part.kind) {
                match part {
                    part::Kind::Text(text) => say("assistant", &text),
                    part::Kind::ToolCall(call) => {
                        note(describe_call(&call, None));
                        call.result.iter().for_each(|it| note(describe_result(&shell_word(&call.name), it)));
                    }
                    part::Kind::Reasoning(_) => {}
                }
            }
        }
        message::Kind::Summary(summary) => say("summary", &summary.text),
        message::Kind::User(_) | message::Kind::System(_) => {}
    }
    None
}
