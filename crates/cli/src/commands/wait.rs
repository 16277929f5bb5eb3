//! `rewake wait`.

use std::{collections::HashSet, convert::Infallible, future::pending};

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use rewake_api::{
    to_json,
    v1::{GetSessionRequest, Outcome, Session, WaitRequest, WaitResponse, event::Kind},
};

use crate::{
    client::{
        CLAIM_PATIENCE, Connection, Follower, Target, TaskNotes, Update, announce, announce_pool_call,
        plain_name, report_outage, spent_budget,
    },
    exit::Exit,
    output::print_line,
    visible,
};

#[derive(clap::Args)]
pub struct Args {
    /// The session's id
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    /// Wait for this input alone
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,
    /// Print the outcome with its message, error and requests, in protobuf's JSON form
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let connection = args.target.connection()?;
    // An answer to this shows that the URL is right, so that a restart during the wait is sat out.
    let session = connection.session(&args.session).await?;

    let input_id = args.id.unwrap_or_default();
    let end = tokio::select! {
        end = wait(&connection, &session, &input_id) => end?,
        never = announce_pool_calls(&connection, session.clone()) => match never {},
    };
    print_line(if args.json { visible::json(&to_json(&end)?) } else { plain_name(end.outcome()) })?;
    for request in &end.requests {
        announce(&connection, &session.id, request).await;
    }
    match (end.outcome(), end.error) {
        (Outcome::Answered | Outcome::Idle, _) => Ok(()),
        (Outcome::NeedsReply, _) => Err(Exit::NeedsReply.because("the session needs a reply")),
        (_, Some(error)) => Err(Exit::NoAnswer.because(format!("{error} ({})", error.reason().name()))),
        (outcome, None) => {
            Err(Exit::NoAnswer.because(format!("there is no answer: {}", plain_name(outcome))))
        }
    }
}

async fn wait(connection: &Connection, session: &Session, input_id: &str) -> Result<WaitResponse> {
    let call = async |through_outages: bool| {
        let request =
            WaitRequest { session_id: session.id.clone(), input_id: input_id.into(), through_outages };
        connection.call(async || connection.admission().wait(request.clone()).await).await
    };
    let (mut waiting, mut is_last_call) = (Box::pin(call(false)), false);
    let mut progress = Progress::after(connection, session);
    loop {
        let end = tokio::select! {
            end = &mut waiting => end?,
            () = progress.next() => continue,
        };
        if is_last_call || !matches!(end.outcome(), Outcome::Outage | Outcome::OverBudget) {
            progress.catch_up(connection, &session.id).await;
            return Ok(end);
        }
        match spent_budget(end.outage.as_ref()) {
            Some(error) => _ = progress.notes.spent(error),
            None => report_outage(end.outage.as_ref()),
        }
        (waiting, is_last_call) = (Box::pin(call(true)), true);
    }
}

/// Notes tasks and spent budgets. Wait alone decides the outcome, so a subscription that fails is done without.
struct Progress<'a> {
    follower: Option<Follower<'a>>,
    cursor: i64,
    notes: TaskNotes,
    has_seen_tasks: bool,
}

impl<'a> Progress<'a> {
    fn after(connection: &'a Connection, session: &Session) -> Self {
        Self {
            follower: Some(Follower::new(connection, &session.id, session.last_seq)),
            cursor: session.last_seq,
            notes: TaskNotes::default(),
            has_seen_tasks: !session.tasks.is_empty(),
        }
    }

    /// Loses nothing if it is cancelled.
    async fn next(&mut self) {
        let Some(follower) = &mut self.follower else { return pending().await };
        match follower.next().await {
            Ok(Update::Event(event)) => {
                self.cursor = event.seq;
                event.kind.iter().for_each(|kind| self.observe(kind));
            }
            Ok(Update::Delta(_) | Update::CaughtUp | Update::Outcome(_)) => {}
            Err(_) => self.follower = None,
        }
    }

    fn observe(&mut self, event: &Kind) {
        self.has_seen_tasks |= self.notes.event(event);
        if let Kind::StepPostponed(postponed) = event
            && let Some(error) = spent_budget(postponed.outage.as_ref())
        {
            self.notes.spent(error);
        }
    }

    /// Wait may return before the end of the last task has been seen.
    async fn catch_up(&mut self, connection: &Connection, session_id: &str) {
        if !self.has_seen_tasks {
            return;
        }
        let request = GetSessionRequest { session_id: session_id.into() };
        let Ok(now) = connection.admission().get_session(request).await else { return };
        while self.follower.is_some() && self.cursor < now.get_ref().last_seq {
            self.next().await;
        }
    }
}

/// Wait is silent about them. Each is named once, when it is unclaimed at two looks in a row.
async fn announce_pool_calls(connection: &Connection, mut before: Session) -> Infallible {
    let mut named: HashSet<String> = HashSet::new();
    loop {
        tokio::time::sleep(CLAIM_PATIENCE).await;
        let request = GetSessionRequest { session_id: before.id.clone() };
        let Ok(now) = connection.admission().get_session(request).await else { continue };
        let now = now.into_inner();
        named.retain(|id| now.pool_calls.iter().any(|call| call.request_id == *id));
        for call in now.pool_calls.iter().filter(|call| !call.claimed && before.pool_calls.contains(call)) {
            if named.insert(call.request_id.clone()) {
                announce_pool_call(&call.tool, &call.pool);
            }
        }
        before = now;
    }
}
