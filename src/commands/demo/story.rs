//! Sends the prompt, narrates the session's stream and kills the runner.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rewake_api::v1::{CreateSessionRequest, ExecutionEnd, Outcome, Prompt, PromptRequest, event::Kind, part};
use rewake_cli::{
    client::{CompletionText, Connection, Follower, Piece, Update},
    output::print,
};

use super::{
    script::{CUT_SHORT, PROMPT},
    stage::{Service, Stage},
};

const SESSION: &str = "demo";

pub struct Ending {
    pub events: i64,
    /// From the kill to the next runner's claim.
    pub takeover: Duration,
}

struct Narrator<'a> {
    /// Each with the id that it has in events.
    runners: Vec<(String, &'a mut Service)>,
    holder: Option<usize>,
    start: Instant,
    killed_at: Option<Instant>,
    takeover: Option<Duration>,
    /// The model's words on the current line.
    words: String,
}

pub async fn tell(stage: &mut Stage) -> Result<Ending> {
    let connection = Connection::to(&stage.admission.url)?;
    let mut narrator = Narrator::new(&mut stage.runners).await?;
    let mut follower = Follower::new(&connection, SESSION, 0).with_deltas();
    let (mut completion, mut events) = (CompletionText::default(), 0);
    send_prompt(&connection).await?;
    loop {
        match follower.next().await? {
            Update::Delta(delta) => narrator.speak(completion.delta(&delta)).await?,
            Update::Event(event) => {
                events += 1;
                ensure!(event.seq == events, "event {} came in place of event {events}", event.seq);
                let Some(event) = event.kind else { continue };
                narrator.speak(completion.event(&event)).await?;
                if let Kind::TurnEnded(end) = event {
                    ensure!(
                        end.outcome() == Outcome::Answered,
                        "no answer: {}",
                        end.error.unwrap_or_default()
                    );
                    narrator.end_words()?;
                    let takeover = narrator.takeover.context("the turn ended with no takeover")?;
                    return Ok(Ending { events, takeover });
                }
                narrator.narrate(event)?;
            }
            Update::CaughtUp | Update::Outcome(_) => {}
        }
    }
}

async fn send_prompt(connection: &Connection) -> Result<()> {
    let session = CreateSessionRequest { session_id: SESSION.into(), ..Default::default() };
    connection.call(async || connection.admission().create_session(session.clone()).await).await?;
    let request = PromptRequest {
        session_id: SESSION.into(),
        input_id: "refund-1042".into(),
        prompt: Some(Prompt { text: PROMPT.into(), ..Default::default() }),
        ..Default::default()
    };
    connection.call(async || connection.admission().prompt(request.clone()).await).await.map(drop)
}

impl<'a> Narrator<'a> {
    async fn new(services: &'a mut [Service]) -> Result<Self> {
        let mut runners = Vec::new();
        for service in services {
            runners.push((service.active().await?.runner_id, service));
        }
        let start = Instant::now();
        Ok(Self { runners, holder: None, start, killed_at: None, takeover: None, words: String::new() })
    }

    fn narrate(&mut self, event: Kind) -> Result<()> {
        if let Kind::InputAdmitted(input) = event {
            if self.killed_at.is_none() {
                self.say("you", &format!("\"{}\"", input.prompt.unwrap_or_default().text))?;
            }
        } else if let Kind::ExecutionStarted(execution) = event {
            let holder = self.runners.iter().position(|(id, _)| *id == execution.runner_id);
            let holder = holder.context("a runner that the demo did not start took the session")?;
            self.holder = Some(holder);
            self.takeover = self.killed_at.map(|killed_at| killed_at.elapsed());
            self.say(self.runners[holder].1.name, "takes the session")?;
        } else if let Kind::PartFinished(finished) = event {
            if let Some(part::Kind::ToolCall(call)) = finished.part.and_then(|part| part.kind) {
                self.say("model", &format!("calls {} {}", call.name, call.arguments))?;
            }
        } else if let Kind::ToolCallFinished(call) = event {
            let result = call.result.unwrap_or_default();
            self.say("tool", &result.error.map_or(result.output, |error| error.message))?;
        } else if matches!(event, Kind::ExecutionEnded(end) if end.reason() == ExecutionEnd::Lost) {
            self.say("recovery", "finds the runner dead, withdraws the half reply and hands the turn on")?;
        }
        Ok(())
    }

    async fn speak(&mut self, pieces: Vec<Piece>) -> Result<()> {
        for piece in pieces {
            let Piece::Text(text) = piece else { continue };
            if self.words.is_empty() {
                print(&format!("{}\"", self.margin("model")))?;
            }
            print(&text)?;
            self.words += &text;
        }
        if self.words == CUT_SHORT {
            self.kill().await?;
        }
        Ok(())
    }

    async fn kill(&mut self) -> Result<()> {
        let runner = &mut self.runners[self.holder.context("no runner holds the session")?].1;
        let (name, pid) = (runner.name, runner.kill().await?);
        self.killed_at = Some(Instant::now());
        self.words.clear();
        print("\n")?;
        self.say(name, &format!("*** killed with SIGKILL (pid {pid}) ***"))
    }

    fn say(&mut self, speaker: &str, line: &str) -> Result<()> {
        self.end_words()?;
        print(&format!("{}{line}\n", self.margin(speaker)))
    }

    fn end_words(&mut self) -> Result<()> {
        if std::mem::take(&mut self.words).is_empty() { Ok(()) } else { print("\"\n") }
    }

    fn margin(&self, speaker: &str) -> String {
        format!("{:>5.1}s  {speaker:<10}", self.start.elapsed().as_secs_f64())
    }
}
