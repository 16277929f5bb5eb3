//! `rewake context`.

use anyhow::Result;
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
    session: String,
    /// The system prompt and the size on the first line, then one message a line, in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    show(&args.target.connection()?, &args.session, args.json).await
}

pub async fn show(connection: &Connection, session_id: &str, json: bool) -> Result<()> {
    let mut request = GetContextRequest { session_id: session_id.into(), ..Default::default() };
    loop {
        let mut page =
            connection.call(async || connection.admission().get_context(request.clone()).await).await?;
        let messages = std::mem::take(&mut page.messages);
        let next_page_token = std::mem::take(&mut page.next_page_token);
        if request.page_token.is_empty() {
            if json { print_line(to_json(&page)?)? } else { print(&heading(&page))? }
        }
        for message in &messages {
            if json { print_line(to_json(message)?)? } else { print(&describe(message))? }
        }
        if next_page_token.is_empty() {
            return Ok(());
        }
        request.page_token = next_page_token;
    }
}

fn heading(context: &GetContextResponse) -> String {
    let window = context.context_window.map(|window| format!(" of {window}")).unwrap_or_default();
    let size = entry("tokens", &format!("about {}{window}", context.estimated_tokens));
    if context.system.is_empty() { size } else { size + &entry("system", &context.system) }
}
