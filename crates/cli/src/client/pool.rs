//! A pool's worker: it keeps a Work stream open, and runs the calls that it is offered.

use std::{convert::Infallible, time::Duration};

use anyhow::{Result, ensure};
use rewake_api::{
    reason_of,
    v1::{ClaimCallResponse, ClientTool, ErrorReason, Offer, WorkRequest, Worker, work_response::Kind},
};
use tokio::{
    sync::mpsc,
    task::{JoinError, JoinSet},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::{
    Claimant, Connection, Refusal,
    connection::MAX_DELAY,
    heartbeat::{MAX_CLAIMS, duration},
};
use crate::{exit::Exit, output::note, visible::shell_word};

/// How long a new stream may stay silent.
const FIRST_SILENCE: Duration = Duration::from_secs(20);

pub struct WorkerTool {
    pub definition: ClientTool,
    /// Safe to run again, if a worker is lost in the middle of it.
    pub idempotent: bool,
}

pub struct PoolWorker {
    pub pool: String,
    pub tools: Vec<WorkerTool>,
    /// How many calls run at once: 1 to 1,000.
    pub max_calls: usize,
}

impl PoolWorker {
    /// Has `function` run each call, until `stop` is ready or the service refuses the worker. Either way, the calls
    /// under way are finished first. Once it has reached the service, it sits out any outage.
    pub async fn serve<F>(
        &self,
        connection: &Connection,
        function: impl Fn(ClaimCallResponse) -> F + Clone + Send + 'static,
        stop: impl Future<Output = ()>,
    ) -> Result<()>
    where
        F: Future<Output = Result<String, String>> + Send + 'static,
    {
        ensure!((1..=MAX_CLAIMS).contains(&self.max_calls), "a worker runs 1 to {MAX_CLAIMS} calls at once");
        let claimant = Claimant::new(connection, "rewake-worker");
        let start = |offer: Offer| {
            let idempotent =
                self.tools.iter().any(|tool| tool.idempotent && tool.definition.name == offer.tool);
            let (claimant, function) = (claimant.clone(), function.clone());
            async move { claimant.run(&offer.session_id, &offer.request_id, idempotent, function).await }
        };
        let mut shift =
            Shift { worker: self, connection, start, calls: JoinSet::new(), has_registered: false };
        let mut result = tokio::select! {
            Err(error) = shift.stay_connected() => Err(error),
            () = stop => Ok(()),
        };
        while let Some(end) = shift.calls.join_next().await {
            result = result.and(check(end));
        }
        result
    }
}

/// What outlasts each stream.
struct Shift<'a, S> {
    worker: &'a PoolWorker,
    connection: &'a Connection,
    start: S,
    calls: JoinSet<Result<(), Refusal>>,
    has_registered: bool,
}

impl<S, C> Shift<'_, S>
where
    S: Fn(Offer) -> C,
    C: Future<Output = Result<(), Refusal>> + Send + 'static,
{
    async fn stay_connected(&mut self) -> Result<Infallible> {
        loop {
            let status = self.take_offers().await?;
            // The service may still count the stream that was lost.
            if self.has_registered && reason_of(&status) == Some(ErrorReason::LimitReached) {
                sleep(MAX_DELAY).await;
                continue;
            }
            match self.connection.pause_after(status).await {
                Err(error) if Exit::of(&error) == Exit::Unreachable && self.connection.has_answered() => {
                    sleep(MAX_DELAY).await;
                }
                paused => paused?,
            }
        }
    }

    /// Serves one stream, and returns why it ended.
    async fn take_offers(&mut self) -> Result<Status> {
        let PoolWorker { pool, tools, max_calls } = self.worker;
        // It has room for a message about each slot, after the first.
        let (credits, requests) = mpsc::channel(max_calls + 1);
        let tools = tools.iter().map(|tool| tool.definition.clone()).collect();
        let (worker, free) = (Some(Worker { pool: pool.clone(), tools }), max_calls - self.calls.len());
        credits.try_send(WorkRequest { worker, credit: free.try_into()? })?;
        let silent = || Status::unavailable("the stream fell silent");
        let mut admission = self.connection.admission();
        let mut stream = match timeout(FIRST_SILENCE, admission.work(ReceiverStream::new(requests))).await {
            Ok(Ok(response)) => response.into_inner(),
            Ok(Err(status)) => return Ok(status),
            Err(_) => return Ok(silent()),
        };
        let (mut heard, mut silence) = (Instant::now(), FIRST_SILENCE);
        loop {
            let message = tokio::select! {
                biased;
                Some(end) = self.calls.join_next() => {
                    check(end)?;
                    // If the stream has ended, reading it says why.
                    let _ = credits.try_send(WorkRequest { worker: None, credit: 1 });
                    continue;
                }
                message = stream.message() => message,
                () = sleep_until(heard + silence) => Err(silent()),
            };
            heard = Instant::now();
            match message.map(|message| message.map(|message| message.kind)) {
                Ok(Some(Some(Kind::Registered(registered)))) => {
                    self.connection.answered();
                    self.has_registered = true;
                    silence = 2 * duration(registered.heartbeat_interval);
                    report_registration(pool, &registered.agents);
                }
                Ok(Some(Some(Kind::Offer(offer)))) if self.calls.len() < *max_calls => {
                    self.calls.spawn((self.start)(offer));
                }
                Ok(Some(_)) => {}
                Ok(None) => return Ok(Status::unavailable("the stream ended")),
                Err(status) => return Ok(status),
            }
        }
    }
}

/// A function that panicked has said so on stderr, and its claim lapses.
fn check(end: Result<Result<(), Refusal>, JoinError>) -> Result<()> {
    Ok(end.unwrap_or(Ok(()))?)
}

fn report_registration(pool: &str, agents: &[String]) {
    let pool = shell_word(pool);
    if agents.is_empty() {
        note(format_args!("serving pool {pool}, which no agent lists in its `pools`: check the name"));
    } else {
        note(format_args!("serving pool {pool} for the agents {}", agents.join(", ")));
    }
}
