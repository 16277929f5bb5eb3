//! `rewake chat`: one loop over the keyboard and the session's stream.

mod asking;
mod keyboard;
mod line;

use std::{ops::ControlFlow, path::Path};

use anyhow::{Context, Result};
use rewake_api::v1::{
    Event, File, ListUsageRequest, Outcome, Prompt, PromptRequest, Request, event::Kind, reply,
};
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::{
    keyboard::Keyboard,
    line::{HELP, Line},
};
use super::{agents, compact::NOTHING_TO_COMPACT, context, usage};
use crate::{
    client::{
        Activity, CompletionPrinter, Connection, Follower, NewSession, OpenRequests, Target, Update,
        announce, describe_choice, describe_request, new_id, plain_name, report_outage,
    },
    exit::Exit,
    input,
    output::{self, StdoutClosed, note},
};

#[derive(clap::Args)]
pub struct Args {
    /// The session, which is created if need be [default: a new one]
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    session: Option<String>,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    new_session: NewSession,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    let session = args.new_session.open(&connection, &args.session.unwrap_or_else(|| new_id("ses"))).await?;
    let listen = || signal(SignalKind::interrupt()).context("cannot listen for Ctrl-C");
    let (ctrl_c, ctrl_c_in_outage) = (listen()?, listen()?);
    note(format_args!(
        "Session {}, with {}. /help lists the commands.",
        session.id,
        describe_choice(&session)
    ));
    report_outage(session.outage.as_ref());
    let follower = Follower::new(&connection, &session.id, session.last_seq).with_deltas();
    let chat = Chat {
        connection: &connection,
        session_id: &session.id,
        keyboard: Keyboard::open(),
        activity: Activity::of(&session),
        printer: CompletionPrinter::default(),
        requests: OpenRequests::of(&session.id),
        asked: None,
        files: Vec::new(),
        is_prompted: false,
        is_interrupted: false,
        input_has_ended: false,
    };
    let result = tokio::select! {
        result = chat.run(follower, ctrl_c) => result,
        result = leave_in_outage(&connection, ctrl_c_in_outage) => result,
    };
    result.and(output::close_line())
}

/// A call sits out an outage for minutes, and the loop reads no key meanwhile.
async fn leave_in_outage(connection: &Connection, mut ctrl_c: Signal) -> Result<()> {
    while ctrl_c.recv().await.is_some() && !connection.is_down() {}
    Err(Exit::Unreachable.because("left while Rewake is unavailable: a reply under way may go on"))
}

/// What the chat is waiting for. It decides the prompt, and what a line and Ctrl-C mean.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// A line starts a turn.
    Idle,
    /// A line steers the turn.
    Working,
    /// A line replies to a request.
    Asking,
    /// The turn was interrupted and has not ended yet.
    Stopping,
}

struct Chat<'a> {
    connection: &'a Connection,
    session_id: &'a str,
    keyboard: Keyboard,
    activity: Activity,
    printer: CompletionPrinter,
    requests: OpenRequests,
    /// The request that was shown last, while it is open.
    asked: Option<Request>,
    /// They go with the next message.
    files: Vec<File>,
    is_prompted: bool,
    is_interrupted: bool,
    input_has_ended: bool,
}

impl Chat<'_> {
    async fn run(mut self, mut follower: Follower<'_>, mut ctrl_c: Signal) -> Result<()> {
        loop {
            self.activity.refresh(self.connection).await?;
            self.ask().await?;
            let mode = self.mode();
            if mode == Mode::Asking {
                if self.input_has_ended {
                    self.requests.all().iter().for_each(|request| announce(self.connection, request));
                    return Ok(());
                }
                self.show_prompt(self.asked.as_ref().map_or("", asking::prompt))?;
            }
            if mode == Mode::Idle {
                self.printer.end_line()?;
                if self.input_has_ended {
                    return Ok(());
                }
                self.show_prompt("> ")?;
            }
            // A script cannot see when to speak, so its lines take turns with the completions.
            let takes_lines = !self.input_has_ended
                && (self.keyboard.is_terminal || matches!(mode, Mode::Idle | Mode::Asking));
            let flow = tokio::select! {
                update = follower.next() => self.on_update(update?).map(ControlFlow::Continue)?,
                _ = ctrl_c.recv() => self.on_ctrl_c(mode).await?,
                line = self.keyboard.next(), if takes_lines => self.on_line(line).await?,
            };
            if flow.is_break() {
                return Ok(());
            }
        }
    }

    /// Shows the oldest request for a person, unless one is shown already.
    async fn ask(&mut self) -> Result<()> {
        for request in self.requests.refresh(self.connection).await? {
            if !asking::is_for_a_person(request) {
                announce(self.connection, request);
            }
        }
        let mut open = self.requests.all().iter();
        let next = open.find(|request| asking::is_for_a_person(request)).filter(|_| !self.is_interrupted);
        if next.map(|next| &next.id) == self.asked.as_ref().map(|asked| &asked.id) {
            return Ok(());
        }
        (self.asked, self.is_prompted) = (next.cloned(), false);
        self.keyboard.discard_typing();
        if let Some(request) = &self.asked {
            self.printer.end_line()?;
            note(describe_request(request));
        }
        Ok(())
    }

    async fn reply(&mut self, reply: reply::Kind) -> Result<()> {
        let asked = self.asked.as_ref().context("nothing waits for a reply")?;
        self.connection.reply(self.session_id, &asked.id, reply).await?;
        self.requests.forget(&asked.id);
        self.asked = None;
        self.activity.expect_work();
        Ok(())
    }

    fn mode(&self) -> Mode {
        match (self.activity.is_busy(), self.is_interrupted) {
            _ if self.asked.is_some() => Mode::Asking,
            (false, _) => Mode::Idle,
            (true, false) => Mode::Working,
            (true, true) => Mode::Stopping,
        }
    }

    fn show_prompt(&mut self, prompt: &str) -> Result<()> {
        if self.keyboard.is_terminal && !self.is_prompted {
            output::close_line()?;
            output::print(prompt)?;
        }
        (self.is_prompted, self.is_interrupted) = (true, false);
        Ok(())
    }

    fn on_update(&mut self, update: Update) -> Result<()> {
        match update {
            Update::Event(event) => self.on_event(&event),
            Update::Delta(delta) => self.printer.delta(&delta),
            Update::CaughtUp => Ok(()),
        }
    }

    fn on_event(&mut self, event: &Event) -> Result<()> {
        self.activity.observe(event);
        // Another client has started a turn.
        if self.mode() == Mode::Working && std::mem::take(&mut self.is_prompted) {
            output::close_line()?;
        }
        let Some(event) = &event.kind else { return Ok(()) };
        self.requests.observe(event);
        self.printer.event(event)?;
        // A note has taken the cursor from the request's prompt.
        self.is_prompted &= self.asked.is_none() || !self.keyboard.is_terminal || output::line_is_open();
        if let Kind::TurnEnded(end) = event {
            match (end.outcome(), &end.error) {
                (Outcome::Answered, _) => {}
                (Outcome::Failed, Some(error)) => {
                    note(format_args!("[the turn failed: {error} ({})]", error.reason().name()));
                }
                (outcome, _) => note(format_args!("[{}]", plain_name(outcome))),
            }
        } else if let Kind::InterruptRequested(interrupt) = event
            && !interrupt.input_ids.is_empty()
        {
            note(format_args!("[messages that the model will not see: {}]", interrupt.input_ids.len()));
        } else if let Kind::RequestOpened(_) = event {
            // Another client may start a turn before the chat has seen the session at rest.
            self.is_interrupted = false;
        } else if let Kind::Quarantined(quarantine) = event {
            note(format_args!("[quarantined: {}]", quarantine.reason));
        }
        Ok(())
    }

    async fn on_ctrl_c(&mut self, mode: Mode) -> Result<ControlFlow<()>> {
        if matches!(mode, Mode::Idle | Mode::Stopping) {
            return Ok(ControlFlow::Break(()));
        }
        self.connection.interrupt(self.session_id).await?;
        self.is_interrupted = true;
        Ok(ControlFlow::Continue(()))
    }

    /// A line that fails leaves a person at the prompt. It ends a script, whose later lines depend on it.
    async fn on_line(&mut self, line: Option<Result<String>>) -> Result<ControlFlow<()>> {
        let Some(line) = line else {
            self.input_has_ended = true;
            return Ok(ControlFlow::Continue(()));
        };
        if self.keyboard.is_terminal {
            output::enter_was_echoed();
        }
        self.is_prompted = false;
        match async { self.obey(Line::parse(&line?)?).await }.await {
            Err(error) if self.keyboard.is_terminal && !error.is::<StdoutClosed>() => {
                note(format_args!("error: {}", output::with_causes(error.as_ref())));
                Ok(ControlFlow::Continue(()))
            }
            result => result,
        }
    }

    async fn obey(&mut self, line: Line<'_>) -> Result<ControlFlow<()>> {
        let (connection, id) = (self.connection, self.session_id);
        let switched = |session| note(format_args!("[now with {}]", describe_choice(&session)));
        match line {
            Line::Blank => {}
            Line::Say(text) => match &self.asked {
                Some(request) => self.reply(asking::parse(request, text)?).await?,
                None => self.say(text).await?,
            },
            Line::Decline(feedback) => self.reply(asking::decline(feedback)).await?,
            Line::File(path) => {
                input::attach(&mut self.files, Path::new(path))?;
                note(format_args!("[files for the next message: {}]", self.files.len()));
            }
            Line::Model(model) => switched(connection.switch_model(id, model).await?),
            Line::Agent(agent) => switched(connection.switch_agent(id, agent).await?),
            Line::Agents => agents::show(connection, false).await?,
            Line::Compact => {
                if Activity::of(&connection.compact(id).await?).is_busy() {
                    self.activity.expect_work();
                } else {
                    note(format_args!("[{NOTHING_TO_COMPACT}]"));
                }
            }
            Line::Context => context::show(connection, id, false).await?,
            Line::Usage => {
                let request = ListUsageRequest { session_id: id.into(), ..Default::default() };
                usage::show(connection, request, usage::Format { total: true, json: false }).await?;
            }
            Line::Help => note(HELP),
            Line::Quit => return Ok(ControlFlow::Break(())),
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The files go even if the message is refused, so that a bad one does not spoil every later message.
    async fn say(&mut self, text: &str) -> Result<()> {
        let prompt =
            Prompt { text: text.into(), files: std::mem::take(&mut self.files), ..Default::default() };
        let request = PromptRequest {
            session_id: self.session_id.into(),
            input_id: new_id("msg"),
            prompt: Some(prompt),
            ..Default::default()
        };
        self.connection.call(async || self.connection.admission().prompt(request.clone()).await).await?;
        if self.mode() == Mode::Working {
            note("[steering: the model sees this at its next step]");
        }
        self.activity.expect_work();
        self.is_interrupted = false;
        Ok(())
    }
}
