//! `rewake prompt`.

use std::io::{self, Read};

use anyhow::{Context, Result, bail, ensure};
use rewake_api::{
    limits::PROMPT_BYTES,
    reason_of,
    v1::{CreateSessionRequest, Delivery, ErrorReason, Outcome, Prompt, PromptRequest, event::Kind},
};

use crate::{
    client::{Connection, Follower, Piece, Refusal, ReplyText, Target, Update, plain_name},
    output::{close_line, note, print},
};

#[derive(clap::Args)]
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
    /// What to say, or - to read it from stdin
    text: String,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    let request = PromptRequest {
        session_id: args.session,
        // Made here, so that a request that is sent twice is recorded once.
        input_id: args.id.unwrap_or_else(|| format!("msg_{:032x}", rand::random::<u128>())),
        prompt: Some(Prompt { text: read_text(args.text)?, ..Default::default() }),
        delivery: if args.queue { Delivery::Queue } else { Delivery::Steer }.into(),
        resume: Some(!args.no_resume),
    };
    ensure_session(&connection, &request.session_id).await?;
    let receipt = connection.call(async || connection.admission().prompt(request.clone()).await).await?;
    if args.detach || args.no_resume {
        note(format_args!("admitted input {}", receipt.input_id));
        return Ok(());
    }
    let follower = Follower::new(&connection, &request.session_id, receipt.admitted_seq).with_deltas();
    let result = Answer::to(receipt.input_id).follow(follower).await;
    result.and(close_line())
}

fn read_text(argument: String) -> Result<String> {
    let mut bytes = argument.into_bytes();
    if bytes == b"-" {
        bytes.clear();
        io::stdin().take(PROMPT_BYTES as u64 + 1).read_to_end(&mut bytes).context("cannot read stdin")?;
    }
    ensure!(!bytes.is_empty(), "the prompt is empty");
    ensure!(bytes.len() <= PROMPT_BYTES, "the prompt is larger than the limit of {PROMPT_BYTES} bytes");
    String::from_utf8(bytes).context("the prompt is not UTF-8")
}

async fn ensure_session(connection: &Connection, session_id: &str) -> Result<()> {
    let request = CreateSessionRequest { session_id: session_id.into(), ..Default::default() };
    let Err(error) =
        connection.call(async || connection.admission().create_session(request.clone()).await).await
    else {
        return Ok(());
    };
    match error.downcast_ref().and_then(|Refusal(status)| reason_of(status)) {
        // It exists, and has a subject.
        Some(ErrorReason::SessionConflict) => Ok(()),
        _ => Err(error),
    }
}

/// Prints what the model says from one input's promotion to the end of its turn.
#[derive(Default)]
struct Answer {
    input_id: String,
    is_promoted: bool,
    /// Why the input will not go on, unless a later event says otherwise.
    obstacle: Option<String>,
    reply: ReplyText,
    line_is_open: bool,
}

impl Answer {
    fn to(input_id: String) -> Self {
        Self { input_id, ..Self::default() }
    }

    async fn follow(mut self, mut follower: Follower<'_>) -> Result<()> {
        loop {
            match follower.next().await? {
                Update::Event(event) => {
                    let Some(event) = event.kind else { continue };
                    if self.is_promoted {
                        let pieces = self.reply.event(&event);
                        self.show(pieces)?;
                        report(&event);
                    }
                    if self.is_answered_by(event)? {
                        return Ok(());
                    }
                }
                Update::Delta(delta) => {
                    let pieces = self.reply.delta(&delta);
                    self.show(pieces)?;
                }
                Update::CaughtUp => {}
            }
            if let Some(obstacle) = self.obstacle.as_ref().filter(|_| follower.is_caught_up()) {
                bail!("{obstacle}");
            }
        }
    }

    fn is_answered_by(&mut self, event: Kind) -> Result<bool> {
        let id = &self.input_id;
        match event {
            Kind::TurnEnded(end) if end.input_ids.contains(id) => match (end.outcome(), end.error) {
                (Outcome::Answered, _) => return Ok(true),
                (Outcome::Failed, Some(error)) => {
                    bail!("the turn failed: {error} ({})", error.reason().name())
                }
                (outcome, _) => bail!("the turn ended with no answer: {}", plain_name(outcome)),
            },
            Kind::InputCancelled(input) if input.input_id == *id => bail!("the input was cancelled"),
            Kind::InputPromoted(input) if input.input_id == *id => {
                (self.is_promoted, self.obstacle) = (true, None)
            }
            Kind::InterruptRequested(interrupt) if interrupt.input_ids.contains(id) => {
                self.obstacle = Some("the session was interrupted before the input ran".into());
            }
            Kind::Resumed(resumed) if resumed.input_ids.contains(id) => self.obstacle = None,
            Kind::Quarantined(quarantine) => {
                self.obstacle = Some(format!("the session was quarantined: {}", quarantine.reason));
            }
            Kind::QuarantineLifted(lifted) if !lifted.discarded => self.obstacle = None,
            _ => {}
        }
        Ok(false)
    }

    fn show(&mut self, pieces: Vec<Piece>) -> Result<()> {
        for piece in pieces {
            match piece {
                Piece::Text(text) => {
                    print(&text)?;
                    self.line_is_open = !text.ends_with('\n');
                }
                Piece::Break if self.line_is_open => print("\n")?,
                Piece::Break => {}
                Piece::Withdrawn(bytes) => {
                    note(format_args!("[the reply broke off: the last {bytes} bytes printed are withdrawn]"));
                }
                Piece::Reinstated => note("[the new reply repeats the withdrawn text, which stands]"),
            }
        }
        Ok(())
    }
}

/// Says on stderr what explains a pause in the text.
fn report(event: &Kind) {
    use rewake_api::v1::part::Kind::ToolCall;
    match event {
        Kind::PartFinished(finished) => {
            if let Some(ToolCall(call)) = finished.part.as_ref().and_then(|part| part.kind.as_ref()) {
                note(format_args!("[calling {}]", call.name));
            }
        }
        Kind::ToolCallFinished(finished) => {
            if let Some(error) = finished.result.as_ref().and_then(|result| result.error.as_ref()) {
                note(format_args!("[the call failed: {error}]"));
            }
        }
        Kind::StepRetried(retry) => {
            let error = retry.error.clone().unwrap_or_default();
            note(format_args!("[retrying, attempt {}: {error}]", retry.attempt));
        }
        Kind::Recovered(_) => note("[the runner was lost: another continues the turn]"),
        _ => {}
    }
}
