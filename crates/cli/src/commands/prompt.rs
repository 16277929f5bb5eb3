//! `rewake prompt`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use rewake_api::{
    limits::PROMPT_BYTES,
    to_json,
    v1::{Delivery, Outcome, Prompt, PromptRequest, WaitRequest, event::Kind},
};

use crate::{
    client::{
        CompletionPrinter, Connection, Follower, NewSession, OpenRequests, Target, TaskNotes, Update,
        announce, new_id, plain_name, report, report_outage, suggest_repeating,
    },
    exit::Exit,
    input,
    output::{close_line, note, print_line},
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
    new_session: NewSession,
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
    };
    report_outage(args.new_session.open(&connection, &request.session_id).await?.outage.as_ref());
    let receipt = connection.call(async || connection.admission().prompt(request.clone()).await).await?;
    if args.detach || args.no_resume {
        note(format_args!("admitted input {}", receipt.input_id));
        if !receipt.waiting_on_request_ids.is_empty() {
            note("the session is parked until its requests have replies: `rewake requests` lists them");
        }
        return if args.json { print_line(to_json(&receipt)?) } else { Ok(()) };
    }
    let follower = Follower::new(&connection, &request.session_id, receipt.admitted_seq);
    let answer = Answer { input_id: receipt.input_id, ..Answer::default() };
    if args.content.schema.is_some() {
        answer.follow(&connection, &request.session_id, follower).await?;
        print_output(&connection, request).await?;
        return Ok(());
    }
    let answer = Answer { printer: Some(CompletionPrinter::default()), ..answer };
    answer.follow(&connection, &request.session_id, follower.with_deltas()).await.and(close_line())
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

async fn print_output(connection: &Connection, answered: PromptRequest) -> Result<()> {
    let request =
        WaitRequest { session_id: answered.session_id, input_id: answered.input_id, through_outages: true };
    let end = connection.call(async || connection.admission().wait(request.clone()).await).await?;
    ensure!(!end.structured_output.is_empty(), "the turn was answered with no validated JSON");
    print_line(end.structured_output)
}

/// Follows one input from its promotion to the end of its turn.
#[derive(Default)]
struct Answer {
    input_id: String,
    is_promoted: bool,
    /// Why the input will not go on, unless a later event says otherwise.
    obstacle: Option<String>,
    /// Without one, the model's text is not printed.
    printer: Option<CompletionPrinter>,
}

impl Answer {
    async fn follow(
        mut self,
        connection: &Connection,
        session_id: &str,
        mut follower: Follower<'_>,
    ) -> Result<()> {
        let mut requests = OpenRequests::of(session_id);
        let mut tasks = TaskNotes::default();
        loop {
            let is_caught_up = follower.is_caught_up();
            let update = tokio::select! {
                update = follower.next() => update?,
                request = requests.next_due(), if is_caught_up => {
                    announce(connection, session_id, &request).await;
                    continue;
                }
            };
            match update {
                Update::Event(event) => {
                    let Some(event) = event.kind else { continue };
                    requests.observe(&event);
                    match &mut self.printer {
                        // An input that is queued waits for the outage too.
                        _ if !self.is_promoted && matches!(event, Kind::StepPostponed(_)) => report(&event),
                        _ if !self.is_promoted => {}
                        Some(printer) => printer.event(&event).map(|()| report(&event))?,
                        None => report(&event),
                    }
                    tasks.event(&event);
                    if self.is_answered_by(event)? {
                        return Ok(());
                    }
                }
                Update::Delta(delta) => {
                    if let Some(printer) = &mut self.printer {
                        printer.delta(&delta)?;
                    }
                }
                Update::CaughtUp => {}
            }
            if let Some(obstacle) = self.obstacle.as_ref().filter(|_| follower.is_caught_up()) {
                return Err(Exit::NoAnswer.because(obstacle));
            }
            if follower.is_caught_up() {
                requests.refresh(connection).await?;
            }
        }
    }

    fn is_answered_by(&mut self, event: Kind) -> Result<bool> {
        let id = &self.input_id;
        let no_answer = |why: &str| Err(Exit::NoAnswer.because(why));
        if let Kind::TurnEnded(end) = &event
            && end.input_ids.contains(id)
        {
            return match (end.outcome(), &end.error) {
                (Outcome::Answered, _) => Ok(true),
                (Outcome::Failed, Some(error)) => {
                    no_answer(&format!("the turn failed: {error} ({})", error.reason().name()))
                }
                (outcome, _) => no_answer(&format!("the turn ended with no answer: {}", plain_name(outcome))),
            };
        }
        if matches!(&event, Kind::InputCancelled(input) if input.input_id == *id) {
            return no_answer("the input was cancelled");
        }
        if matches!(&event, Kind::InputPromoted(input) if input.input_id == *id) {
            (self.is_promoted, self.obstacle) = (true, None);
        } else if matches!(&event, Kind::InterruptRequested(interrupt) if interrupt.input_ids.contains(id)) {
            self.obstacle = Some("the session was interrupted before the input ran".into());
        } else if let Kind::Quarantined(quarantine) = &event {
            self.obstacle = Some(format!("the session was quarantined: {}", quarantine.reason));
        } else if matches!(&event, Kind::Resumed(resumed) if resumed.input_ids.contains(id))
            || matches!(&event, Kind::QuarantineLifted(lifted) if !lifted.discarded)
        {
            self.obstacle = None;
        }
        Ok(false)
    }
}
