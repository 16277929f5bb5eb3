//! `rewake agents`, and its commands for the tenant's own.

mod definition;
pub mod list;
mod skills;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{builder::NonEmptyStringValueParser, value_parser};
use rewake_api::{
    to_json,
    v1::{AgentRevision, DeleteAgentRequest, GetAgentRequest, ListAgentRevisionsRequest, PutAgentRequest},
};

use self::definition::Definition;
use crate::{
    client::{Target, plain_time},
    output::{note, print, print_line},
    visible::shell_word,
};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// One agent a line, in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create or replace one of your own agents, and print NAME@REVISION
    Put(Put),
    /// Print the definition of one of your own agents
    Get(Get),
    /// List the changes to one of your own agents, newest first
    Revisions(Revisions),
    /// Put an earlier revision again, with its skills, and print NAME@REVISION
    Restore(Restore),
    /// Delete one of your own agents. Its sessions fail each turn until they are switched or it is put again
    Delete(Change),
}

#[derive(clap::Args)]
struct Own {
    /// The agent's name
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    name: String,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
struct Change {
    #[command(flatten)]
    agent: Own,
    /// Change nothing unless this is the newest revision. 0 means that the agent must not exist
    #[arg(long, value_name = "N", value_parser = value_parser!(i64).range(0..))]
    if_revision: Option<i64>,
}

#[derive(clap::Args)]
struct Put {
    #[command(flatten)]
    change: Change,
    /// TOML with the keys of [agents.NAME], or - to read it from stdin. The folders in its `skills` are uploaded
    file: PathBuf,
}

#[derive(clap::Args)]
struct Restore {
    #[command(flatten)]
    change: Change,
    /// The revision to put again
    #[arg(value_name = "N", value_parser = value_parser!(i64).range(1..))]
    revision: i64,
}

#[derive(clap::Args)]
struct Get {
    #[command(flatten)]
    agent: Own,
    /// An earlier revision [default: the newest]
    #[arg(long, value_name = "N", value_parser = value_parser!(i64).range(1..))]
    revision: Option<i64>,
    /// The revision with its author and the paths of its skills' files, in protobuf's JSON form
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
struct Revisions {
    #[command(flatten)]
    agent: Own,
    /// One revision a line, in protobuf's JSON form
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<()> {
    match args.command {
        None => list::show(&args.target.connection()?, args.json).await,
        Some(Command::Put(Put { change, file })) => {
            let Definition { text: definition, skill_files } = Definition::read(&file)?;
            change.put(PutAgentRequest { definition, skill_files, ..Default::default() }).await
        }
        Some(Command::Restore(Restore { change, revision })) => {
            change.put(PutAgentRequest { restore_revision: revision, ..Default::default() }).await
        }
        Some(Command::Delete(change)) => change.delete().await,
        Some(Command::Get(args)) => get(args).await,
        Some(Command::Revisions(args)) => revisions(args).await,
    }
}

impl Change {
    async fn put(self, content: PutAgentRequest) -> Result<()> {
        let connection = self.agent.target.connection()?;
        let request =
            PutAgentRequest { name: self.agent.name, expected_revision: self.if_revision, ..content };
        let put = connection.call(async || connection.admission().put_agent(request.clone()).await).await;
        let put = put.with_context(|| format!("cannot put {}", shell_word(&request.name)))?;
        print_line(format_args!("{}@{}", put.name, put.number))
    }

    async fn delete(self) -> Result<()> {
        let connection = self.agent.target.connection()?;
        let request = DeleteAgentRequest { name: self.agent.name, expected_revision: self.if_revision };
        connection.call(async || connection.admission().delete_agent(request.clone()).await).await.map(drop)
    }
}

async fn get(args: Get) -> Result<()> {
    let connection = args.agent.target.connection()?;
    let request = GetAgentRequest { name: args.agent.name, revision: args.revision.unwrap_or_default() };
    let found = connection.call(async || connection.admission().get_agent(request.clone()).await).await?;
    if args.json {
        return print_line(to_json(&found)?);
    }
    ensure!(!found.deleted, "revision {} deleted the agent, and has no definition", found.number);
    note(format_args!("[revision {}; files of skills: {}]", found.number, found.skill_paths.len()));
    print(&found.definition)
}

async fn revisions(args: Revisions) -> Result<()> {
    let connection = args.agent.target.connection()?;
    let request = ListAgentRevisionsRequest { name: args.agent.name, ..Default::default() };
    let mut heading = (!args.json).then(|| row(["REVISION", "CREATED", "CHANGE", "KEY", "ACTOR"]));
    let print = |revision| {
        heading.take().map(print_line).transpose()?;
        print_line(if args.json { to_json(&revision)? } else { describe(&revision) })
    };
    connection.for_each(request, print).await
}

fn describe(revision: &AgentRevision) -> String {
    let author = revision.author.clone().unwrap_or_default();
    let [key, actor] = [author.key_id, author.actor]
        .map(|text| if text.is_empty() { "-".into() } else { shell_word(&text) });
    let change = if revision.deleted { "delete" } else { "put" };
    row([&revision.number.to_string(), &plain_time(revision.create_time), change, &key, &actor])
}

fn row([number, created, change, key, actor]: [&str; 5]) -> String {
    format!("{number:<8}  {created:<20}  {change:<6}  {key:<24}  {actor}")
}
