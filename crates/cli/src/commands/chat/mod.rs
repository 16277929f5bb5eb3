//! `rewake chat`: one loop over the keyboard and the session's stream.

mod asking;
mod calls;
mod diff;
mod keyboard;
mod line;
mod obeying;
mod recap;
mod tools;

use std::ops::ControlFlow;

use anyhow::{Context, Result};
use rewake_api::v1::{Event, File, Outcome, Request, RequestKind, Session, event::Kind, reply};
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::{
    calls::CallPrinter,
    keyboard::{Keyboard, PROMPT, Typed},
    line::Line,
    tools::LocalTools,
};
use crate::{
    client::{
        CompletionPrinter, Connection, Follower, OpenRequests, Target, TaskNotes, TitledSession, Update,
        announce, describe_choice, describe_request, is_for_a_person, new_id, owes_work, plain_name, report,
        report_outage,
    },
    exit::Exit,
    output::{self, StdoutClosed, note},
    workspace::WorkspaceFlags,
};

#[derive(clap::Args)]
pub struct Args {
    /// The session, which is created if need be [default: a new one]
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    session: Option<String>,
    /// Open the newest session that has no subject, or with --subject that user's, and show its last messages
    #[arg(long = "continue", conflicts_with = "session")]
    continues: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    new_session: TitledSession,
    #[command(flatten)]
    tools: WorkspaceFlags,
    /// Run the workspace's commands and change its files without asking
    #[arg(long, requires = "workspace", help_heading = "For a workspace")]
    yes: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    let tools = LocalTools::new(&connection, args.tools.open().await?, args.tools.max_calls, args.yes);
    let session = args.open_session(&connection).await?;
    tools.declare(&connection, &session).await?;
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let (ctrl_c, ctrl_c_in_outage) = (listen(SignalKind::interrupt())?, listen(SignalKind::interrupt())?);
    let mut terminate = listen(SignalKind::terminate())?;
    note(format_args!(
        "Session {}, with {}. /help lists the commands.",
        session.id,
        describe_choice(&session)
    ));
    let history = if args.continues { recap::show(&connection, &session.id).await? } else { Vec::new() };
    report_outage(session.outage.as_ref());
    let mut follower = Follower::new(&connection, &session.id, session.last_seq).with_deltas();
    if owes_work(&session) {
        follower.await_rest();
    }
    let chat = Chat {
        connection: &connection,
        session_id: &session.id,
        keyboard: Keyboard::open(history)?,
        ctrl_c,
        follower,
        printer: CompletionPrinter::default(),
        calls: CallPrinter::default(),
        tasks: TaskNotes::default(),
        requests: OpenRequests::of(&session.id),
        tools,
        asked: None,
        shown: String::new(),
        files: Vec::new(),
        is_prompted: false,
        is_interrupted: false,
        input_has_ended: false,
    };
    let result = tokio::select! {
        result = chat.run() => result,
        result = leave_in_outage(&connection, ctrl_c_in_outage) => result,
        // Leaving in order gives the terminal its modes back.
        _ = terminate.recv() => Err(anyhow::anyhow!("ended by SIGTERM: a reply under way goes on")),
    };
    result.and(output::close_line())
}

impl Args {
    async fn open_session(&self, connection: &Connection) -> Result<Session> {
        let id = match &self.session {
            Some(id) => id.clone(),
            None if self.continues => recap::newest_session(connection, self.new_session.subject()).await?,
            None => new_id("ses"),
        };
        self.new_session.open(connection, &id).await
    }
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
    ctrl_c: Signal,
    /// It awaits an outcome for as long as the session is at work.
    follower: Follower<'a>,
    printer: CompletionPrinter,
    calls: CallPrinter,
    tasks: TaskNotes,
    requests: OpenRequests,
    tools: LocalTools,
    /// The request that was shown last, while it is open.
    asked: Option<Request>,
    /// What the person saw of it.
    shown: String,
    /// They go with the next message.
    files: Vec<File>,
    is_prompted: bool,
    is_interrupted: bool,
    input_has_ended: bool,
}

impl Chat<'_> {
    async fn run(mut self) -> Result<()> {
        self.requests.refresh(self.connection).await?;
        self.calls.join_step(self.requests.all());
        loop {
            self.requests.refresh(self.connection).await?;
            self.start_allowed_calls()?;
            self.ask().await?;
            let mode = self.mode();
            if mode == Mode::Asking {
                if self.input_has_ended {
                    return self.leave_requests_open().await;
                }
                self.show_prompt(self.asked.as_ref().map_or("", asking::prompt))?;
            }
            if mode == Mode::Idle {
                self.printer.end_line()?;
                if self.input_has_ended {
                    return Ok(());
                }
                self.show_prompt(PROMPT)?;
            }
            // A script cannot see when to speak, so its lines take turns with the completions.
            let takes_lines = !self.input_has_ended
                && (self.keyboard.is_terminal || matches!(mode, Mode::Idle | Mode::Asking));
            let flow = tokio::select! {
                update = self.follower.next() => self.on_update(update?).map(ControlFlow::Continue)?,
                request = self.requests.next_due() => {
                    self.on_due(&request).await;
                    ControlFlow::Continue(())
                }
                Some(end) = self.tools.next_end() => ControlFlow::Continue(end?),
                _ = self.ctrl_c.recv() => self.on_ctrl_c(mode).await?,
                typed = self.keyboard.next(), if takes_lines => self.on_typed(typed).await?,
            };
            if flow.is_break() {
                return Ok(());
            }
            // A note has taken the cursor from the request's prompt.
            self.is_prompted &= self.asked.is_none() || !self.keyboard.is_terminal || output::line_is_open();
        }
    }

    fn start_allowed_calls(&mut self) -> Result<()> {
        for request in self.requests.all().iter().filter(|_| !self.is_interrupted) {
            if self.tools.could_start(request) && self.tools.allows(request) {
                self.printer.end_line()?;
                self.calls.show_request(request, self.tools.workspace());
                self.tools.start(request);
            }
        }
        Ok(())
    }

    /// Shows the oldest request for a person, unless one is shown already.
    async fn ask(&mut self) -> Result<()> {
        let mut open = self.requests.all().iter().filter(|_| !self.is_interrupted);
        let next = open.find(|request| is_for_a_person(request) || self.tools.could_start(request));
        let next = next.filter(|next| !self.tools.follows_a_change(next, self.requests.all()));
        if next.map(|next| &next.id) == self.asked.as_ref().map(|asked| &asked.id) {
            return Ok(());
        }
        (self.asked, self.is_prompted) = (next.cloned(), false);
        let Some(mut request) = self.asked.clone() else {
            self.keyboard.discard_typing();
            return Ok(());
        };
        let workspace = self.tools.workspace().filter(|_| self.tools.serves(&request));
        let content = self.calls.whole(&request, workspace);
        if request.kind() == RequestKind::ClientTool {
            // The chat would run it, so what it needs from a person is leave to.
            request.set_kind(RequestKind::Approval);
        }
        let asked = describe_request(self.connection, self.session_id, &request, &content).await;
        self.keyboard.discard_typing();
        self.printer.end_line()?;
        note(asked);
        self.shown = content;
        Ok(())
    }

    async fn reply(&mut self, reply: reply::Kind) -> Result<()> {
        let asked = self.asked.as_ref().context("nothing waits for a reply")?;
        match reply {
            reply::Kind::Approve(approve) if self.tools.serves(asked) => {
                if self.calls.whole(asked, self.tools.workspace()) != self.shown {
                    note("[the file has changed meanwhile]");
                    self.asked = None;
                    return Ok(());
                }
                if approve.always {
                    self.tools.always_allow(asked);
                }
                self.tools.start(asked);
            }
            reply => {
                let replied = self.connection.reply(&asked.session_id, &asked.id, reply).await;
                replied.inspect_err(|_| self.requests.doubt())?;
                self.requests.forget(&asked.id);
            }
        }
        self.asked = None;
        self.follower.await_rest();
        Ok(())
    }

    /// The calls that have begun here get their results first.
    async fn leave_requests_open(&mut self) -> Result<()> {
        let waiting = self.requests.all().iter().filter(|it| !it.claimed && !self.tools.has_started(it));
        for request in waiting {
            announce(self.connection, self.session_id, request).await;
        }
        loop {
            tokio::select! {
                Some(end) = self.tools.next_end() => end?,
                _ = self.ctrl_c.recv(), if self.tools.is_running() => return Ok(()),
                else => return Ok(()),
            }
        }
    }

    async fn on_due(&self, request: &Request) {
        if !is_for_a_person(request) && !self.tools.serves(request) {
            announce(self.connection, self.session_id, request).await;
        }
    }

    fn mode(&self) -> Mode {
        match (self.follower.awaits_outcome(), self.is_interrupted) {
            _ if self.asked.is_some() => Mode::Asking,
            (false, _) => Mode::Idle,
            (true, false) => Mode::Working,
            (true, true) => Mode::Stopping,
        }
    }

    fn show_prompt(&mut self, prompt: &'static str) -> Result<()> {
        if self.keyboard.is_terminal && !self.is_prompted {
            output::prompt(prompt)?;
        }
        (self.is_prompted, self.is_interrupted) = (true, false);
        Ok(())
    }

    fn on_update(&mut self, update: Update) -> Result<()> {
        match update {
            Update::Event(event) => self.on_event(&event),
            Update::Delta(delta) => self.printer.delta(&delta),
            // Other inputs may follow this one, and an interrupted turn may still be stopping.
            Update::Outcome(_) if self.follower.follows_input() && !self.follower.awaits_outcome() => {
                self.follower.await_rest();
                Ok(())
            }
            Update::CaughtUp | Update::Outcome(_) => Ok(()),
        }
    }

    fn on_event(&mut self, event: &Event) -> Result<()> {
        // The result of a task in the background starts a turn.
        let starts_work = matches!(event.kind, Some(Kind::ExecutionStarted(_) | Kind::TaskEnded(_)));
        if starts_work && !self.follower.awaits_outcome() {
            self.follower.await_rest();
        }
        // Another client has started a turn.
        if self.mode() == Mode::Working && std::mem::take(&mut self.is_prompted) {
            output::close_line()?;
        }
        let Some(event) = &event.kind else { return Ok(()) };
        self.requests.observe(event);
        self.tools.observe(event);
        self.printer.event(event)?;
        if !self.calls.event(event, |opened| self.tools.serves_tool(opened.kind(), &opened.tool)) {
            report(event);
        }
        // A task in the background may be noted over the prompt.
        self.is_prompted &= !(self.tasks.event(event) && self.mode() == Mode::Idle);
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
        } else if let Kind::RequestOpened(_) | Kind::TaskStarted(_) = event {
            // Another client may start a turn before the chat has seen the session at rest.
            self.is_interrupted = false;
        } else if let Kind::Quarantined(quarantine) = event {
            note(format_args!("[quarantined: {}]", quarantine.reason));
        }
        Ok(())
    }

    async fn on_ctrl_c(&mut self, mode: Mode) -> Result<ControlFlow<()>> {
        let was_editing = self.keyboard.is_editing();
        self.keyboard.discard_typing();
        if mode == Mode::Idle && was_editing {
            return Ok(ControlFlow::Continue(()));
        } else if matches!(mode, Mode::Idle | Mode::Stopping) {
            return Ok(ControlFlow::Break(()));
        }
        self.connection.interrupt(self.session_id).await?;
        self.is_interrupted = true;
        // Its event may come only after the next prompt.
        self.requests.note_interrupt();
        Ok(ControlFlow::Continue(()))
    }

    /// A line that fails leaves a person at the prompt. It ends a script, whose later lines depend on it.
    async fn on_typed(&mut self, typed: Typed) -> Result<ControlFlow<()>> {
        self.input_has_ended = matches!(typed, Typed::End);
        self.is_prompted &= self.input_has_ended;
        let Typed::Line(line) = typed else { return Ok(ControlFlow::Continue(())) };
        let runs_commands = self.keyboard.is_terminal || self.tools.workspace().is_some();
        match async { self.obey(Line::parse(&line?, runs_commands)?).await }.await {
            Err(error) if self.keyboard.is_terminal && !error.is::<StdoutClosed>() => {
                note(format_args!("error: {}", output::with_causes(error.as_ref())));
                Ok(ControlFlow::Continue(()))
            }
            result => result,
        }
    }
}
