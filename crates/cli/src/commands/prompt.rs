//! `rewake prompt`.

use std::path::PathBuf;

use anyhow::Result;
use rewake_api::{
    limits::PROMPT_BYTES,
    to_json,
    v1::{Delivery, Prompt, PromptRequest},
};

use crate::{
    client::{Target, TitledSession, new_id, print_answer, report_outage, suggest_repeating},
    exit::Exit,
    input,
    output::{note, print_line},
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("at_once").multiple(true).args(["detach", "no_resume"]))]
pub struct Args {
    /// The session, which is created if need be
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    session: String,
    /// The input's id. The same command with the same id prints the same reply and starts nothing new
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: Option<String>,
    /// Take the place of this earlier prompt, from `transcript --ids`, and drop all that followed it
    #[arg(long, value_name = "MESSAGE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    #[arg(conflicts_with_all = ["agent", "model", "subject", "title"])]
    replace: Option<String>,
    /// Wait for the session to finish its work, instead of joining the turn under way
    #[arg(long)]
    queue: bool,
    /// Record the input, start nothing and return
    #[arg(long)]
    no_resume: bool,
    /// Return as soon as the input is durable
    #[arg(long)]
    detach: bool,
    /// With --detach or --no-resume: print the receipt, in protobuf's JSON form
    #[arg(long, requires = "at_once")]
    json: bool,
    #[command(flatten)]
    content: Content,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    new_session: TitledSession,
}

#[derive(clap::Args)]
pub struct Content {
    /// A file to attach, or a URL, which is named to the model and never fetched. May be repeated
    #[arg(long, value_name = "PATH")]
    file: Vec<PathBuf>,
    /// A JSON Schema that the answer must match. Stdout then gets only the validated JSON
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// One of the agent's skills, to load with the prompt. May be repeated
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    skill: Vec<String>,
    /// What to say, or - to read it from stdin
    #[arg(required_unless_present_any = ["file", "skill"])]
    text: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let input_id = args.id.clone().unwrap_or_else(|| new_id("msg"));
    send(args, &input_id).await.inspect_err(|error| suggest_repeating(error, &input_id))
}

async fn send(args: Args, input_id: &str) -> Result<()> {
    let connection = args.target.connection()?;
    let request = PromptRequest {
        prompt: Some(args.content.read()?),
        session_id: args.session,
        input_id: input_id.into(),
        delivery: if args.queue { Delivery::Queue } else { Delivery::Steer }.into(),
        resume: Some(!args.no_resume),
        replaces_message_id: args.replace.unwrap_or_default(),
    };
    let returns_at_once = args.detach || args.no_resume;
    let create = if !request.replaces_message_id.is_empty() {
        None
    } else if returns_at_once || args.new_session.chooses_agent_or_model() {
        let session = args.new_session.open(&connection, &request.session_id).await?;
        report_outage(session.outage.as_ref().filter(|_| returns_at_once));
        None
    } else {
        Some(args.new_session.request(&request.session_id))
    };
    if !returns_at_once {
        return print_answer(&connection, request, create).await;
    }
    let receipt = connection.call(async || connection.admission().prompt(request.clone()).await).await?;
    note(format_args!("admitted input {}", receipt.input_id));
    if !receipt.waiting_on_request_ids.is_empty() {
        note("the session is parked until its requests have replies: `rewake requests` lists them");
    }
    if args.json { print_line(to_json(&receipt)?) } else { Ok(()) }
}

impl Content {
    pub fn read(&self) -> Result<Prompt> {
        let text = input::text(self.text.clone().unwrap_or_default(), "the prompt", PROMPT_BYTES)?;
        let is_empty = text.is_empty() && self.file.is_empty() && self.skill.is_empty();
        Exit::Usage.unless(!is_empty, "the prompt is empty")?;
        let mut files = Vec::new();
        self.file.iter().try_for_each(|path| input::attach(&mut files, path))?;
        let output_schema = self.schema.as_deref().map(input::schema).transpose()?.unwrap_or_default();
        Ok(Prompt { text, files, output_schema, skills: self.skill.clone(), ..Default::default() })
    }
}
