//! `rewake tokens`.

use std::time::Duration;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use rewake_api::{to_json, v1::CreateTokenRequest};

use crate::{client::Target, output::print_line};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a token that reaches one end user's sessions, and ends with your key at the latest
    Create(Create),
}

#[derive(clap::Args)]
pub struct Create {
    /// The end user
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    subject: String,
    /// How long it lasts, from 1s to 24h [default: 15m]
    #[arg(long, value_name = "DURATION", value_parser = lifetime)]
    lifetime: Option<prost_types::Duration>,
    /// An agent that it may talk to. May be repeated, and the first is its default [default: any]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    agent: Vec<String>,
    /// The only session that it reaches, which need not exist yet
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    session: Option<String>,
    /// Print the token with its end, in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(Command::Create(args): Command) -> Result<()> {
    let connection = args.target.connection()?;
    let request = CreateTokenRequest {
        subject: args.subject,
        lifetime: args.lifetime,
        agents: args.agent,
        session_id: args.session.unwrap_or_default(),
    };
    let token = connection.call(async || connection.admission().create_token(request.clone()).await).await?;
    print_line(if args.json { to_json(&token)? } else { token.token })
}

fn lifetime(text: &str) -> Result<prost_types::Duration> {
    let lifetime: Duration = humantime::parse_duration(text)?;
    Ok(lifetime.try_into()?)
}
