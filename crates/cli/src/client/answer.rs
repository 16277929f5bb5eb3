//! Sends one prompt, and prints its answer as it streams.

use std::{pin::pin, time::Duration};

use anyhow::{Result, ensure};
use rewake_api::v1::{
    CreateSessionRequest, Outcome, PromptAndSubscribeRequest, PromptRequest, WaitResponse, event::Kind,
};

use super::{
    CompletionPrinter, Connection, Follower, OpenRequests, TaskNotes, Update, announce, choice::is_conflict,
    plain_name, report, report_outage, spent_budget,
};
use crate::{
    exit::Exit,
    output::{close_line, print_line},
};

/// An input that has not started by then may be behind requests that are older than it.
const START_PATIENCE: Duration = Duration::from_millis(500);

/// With `create`, the session is made if need be.
pub async fn print_answer(
    connection: &Connection,
    prompt: PromptRequest,
    create: Option<CreateSessionRequest>,
) -> Result<()> {
    let mut answer = Answer {
        session_id: prompt.session_id.clone(),
        input_id: prompt.input_id.clone(),
        requests: OpenRequests::from_now(&prompt.session_id),
        printer: Some(CompletionPrinter::default()),
        tasks: TaskNotes::default(),
        is_promoted: false,
        is_outage_said: false,
    };
    let takes_any_subject = create.as_ref().is_some_and(|create| create.subject.is_empty());
    let request =
        PromptAndSubscribeRequest { prompt: Some(prompt), create, deltas: true, ..Default::default() };
    let follower = match Follower::prompt(connection, request.clone()).await {
        Err(error) if takes_any_subject && is_conflict(&error) => {
            Follower::prompt(connection, PromptAndSubscribeRequest { create: None, ..request }).await
        }
        other => other,
    }?;
    answer.follow(connection, follower).await.and(close_line())
}

struct Answer {
    session_id: String,
    input_id: String,
    requests: OpenRequests,
    /// An answer that must match a schema has none, since only the validated JSON is printed.
    printer: Option<CompletionPrinter>,
    tasks: TaskNotes,
    /// Until then, the model's text answers other inputs.
    is_promoted: bool,
    is_outage_said: bool,
}

impl Answer {
    async fn follow(&mut self, connection: &Connection, mut follower: Follower<'_>) -> Result<()> {
        let mut patience = pin!(tokio::time::sleep(START_PATIENCE));
        let mut is_patient = true;
        loop {
            let is_caught_up = follower.is_caught_up();
            if is_caught_up {
                self.requests.refresh(connection).await?;
            }
            tokio::select! {
                update = follower.next() => match update? {
                    Update::Event(event) => event.kind.map_or(Ok(()), |event| self.on_event(&event))?,
                    Update::Delta(delta) => self.printer.as_mut().map_or(Ok(()), |it| it.delta(&delta))?,
                    Update::CaughtUp => {}
                    Update::Outcome(end) if follower.awaits_outcome() => self.on_standstill(&end),
                    Update::Outcome(end) => return self.finish(end),
                },
                request = self.requests.next_due(), if is_caught_up => {
                    announce(connection, &self.session_id, &request).await;
                }
                () = &mut patience, if is_patient && !self.is_promoted => {
                    is_patient = false;
                    self.requests.doubt();
                }
            }
        }
    }

    fn on_event(&mut self, event: &Kind) -> Result<()> {
        if let Kind::InputAdmitted(input) = event
            && input.input_id == self.input_id
            && input.prompt.as_ref().is_some_and(|prompt| !prompt.output_schema.is_empty())
        {
            self.printer = None;
        }
        self.is_promoted |= matches!(event, Kind::InputPromoted(input) if input.input_id == self.input_id);
        if let Some(printer) = self.printer.as_mut().filter(|_| self.is_promoted) {
            printer.event(event)?;
        }
        // An input that is queued waits for the outage too.
        let is_outage = matches!(event, Kind::StepPostponed(_));
        if self.is_promoted || is_outage {
            report(event);
        }
        self.is_outage_said |= is_outage;
        self.requests.observe(event);
        self.tasks.event(event);
        Ok(())
    }

    /// What holds the input up may have begun before it was sent.
    fn on_standstill(&mut self, end: &WaitResponse) {
        match spent_budget(end.outage.as_ref()) {
            _ if end.outcome() == Outcome::NeedsReply => self.requests.doubt(),
            _ if self.is_outage_said => {}
            Some(error) => _ = self.tasks.spent(error),
            None => report_outage(end.outage.as_ref()),
        }
    }

    fn finish(&self, end: WaitResponse) -> Result<()> {
        let why = match (end.outcome(), &end.error) {
            (Outcome::Answered, _) if self.printer.is_some() => return Ok(()),
            (Outcome::Answered, _) => {
                ensure!(!end.structured_output.is_empty(), "the turn was answered with no validated JSON");
                return print_line(&end.structured_output);
            }
            (Outcome::Failed, Some(error)) => format!("the turn failed: {error} ({})", error.reason().name()),
            (Outcome::Quarantined, Some(error)) => error.to_string(),
            (Outcome::Cancelled, _) => "the input was cancelled".into(),
            (Outcome::Interrupted, _) if !self.is_promoted => {
                "the session was interrupted before the input ran".into()
            }
            (outcome, _) => format!("the turn ended with no answer: {}", plain_name(outcome)),
        };
        Err(Exit::NoAnswer.because(why))
    }
}
