//! One execution, from its claim to its end: commit what happened, start what the new events announce, wait.

use std::{sync::Arc, time::Instant};

use rewake_api::{
    limits::STEP_RESULT_BYTES,
    v1::{Event, event::Kind},
};
use rewake_service::{new_id, telemetry::AgentTrace};
use rewake_session::{CallId, Draft, ExecutionId, Policy, Seq, Transcript};
use rewake_store::{Error, Result, Snapshot, Writer};
use tokio::task::{JoinError, JoinSet};
use tracing::Instrument;

use crate::{
    Runner,
    activities::{Finished, ToolCall},
    asking::{Asking, StepRequest},
    leases::Lease,
    live::Topic,
    outage::{outlast, sit_out},
    slots::Nudge,
};

pub struct Run<'a> {
    runner: &'a Arc<Runner>,
    session: &'a mut Snapshot,
    nudge: &'a Nudge,
    execution: ExecutionId,
    lease: Lease<'a>,
    topic: Arc<Topic>,
    transcript: Transcript,
    has_had_turn: bool,
    trace: AgentTrace,
    /// The model request or the tool calls under way. They stop when the run is dropped.
    activities: JoinSet<Finished>,
}

impl<'a> Run<'a> {
    /// Does nothing if the session is no longer due.
    pub async fn claim_and_finish(
        runner: &'a Arc<Runner>,
        session: &'a mut Snapshot,
        nudge: &'a Arc<Nudge>,
    ) -> Result<()> {
        let execution = ExecutionId::new(new_id(ExecutionId::PREFIX));
        let (asked, generation) = (Instant::now(), session.state.generation.max(runner.config_generation));
        let claim = runner.store.commit(session, Writer::Unleased, |change| {
            // If a newer runner had the session meanwhile, the caller must look again.
            if change.state().generation <= generation {
                change.claim(&execution, &runner.id, runner.config_generation);
            }
            Ok(())
        });
        let claim = claim.await?;
        let Some(fence) = claim.claimed else { return Ok(()) };
        let warm = runner.warm.take(&session.key).filter(|warm| warm.seq() < session.state.seq);
        let mut run = Run {
            lease: runner.leases.hold(fence, asked, nudge.clone()),
            topic: runner.topics.open(&session.key),
            transcript: warm.unwrap_or_default(),
            trace: AgentTrace::new(&session.key, &execution, &session.state),
            activities: JoinSet::new(),
            has_had_turn: false,
            runner,
            session,
            nudge,
            execution,
        };
        run.absorb(&claim.events).await?;
        run.finish().await
    }

    async fn finish(&mut self) -> Result<()> {
        let mut finished = Vec::new();
        loop {
            let events = self.commit(&finished).await?;
            if self.transcript.seq() == self.session.state.seq && self.activities.is_empty() {
                return Err(Error::Damaged("the run has nothing to record and nothing to wait for".into()));
            }
            self.trace.follow(&self.session.state, &events);
            self.absorb(&events).await?;
            if self.session.state.execution.is_none() {
                self.runner.warm.put(self.session.key.clone(), std::mem::take(&mut self.transcript));
                return Ok(());
            }
            for event in &events {
                self.start_activity(event)?;
            }
            finished = self.wait().await?;
        }
    }

    /// Records how activities ended, and all that follows from that without waiting.
    async fn commit(&mut self, finished: &[Finished]) -> Result<Vec<Event>> {
        let (runner, topic, context) = (self.runner, &self.topic, &self.transcript);
        // A session with a long queue must not keep its slot from others for longer than a turn.
        self.has_had_turn |= self.session.state.turn.is_some();
        let gives_way = self.has_had_turn && runner.slots.has_backlog();
        let committed = runner.store.commit(self.session, Writer::Holder(self.lease.fence), |change| {
            finished.iter().for_each(|activity| activity.record(change));
            let agent = change.state().step().and_then(|step| runner.config.agents.get(&step.agent));
            change.advance(&Policy {
                plan: &|state, inputs| runner.plan(state, context, inputs),
                instructions: change.state().instructions.filter(|seq| context.instructions(*seq).is_some()),
                partial_reply: &|| topic.partial_reply(),
                max_parallel_tools: agent.map_or(1, |agent| agent.max_parallel_tools),
                draining: runner.draining.is_cancelled() || (gives_way && change.state().turn.is_none()),
            });
            Ok(())
        });
        Ok(committed.await?.events)
    }

    /// Publishes this run's newest events, and folds them into the transcript after any that others wrote.
    async fn absorb(&mut self, events: &[Event]) -> Result<()> {
        let state = &self.session.state;
        self.topic.committed(state.seq, events);
        if state.attempt().is_none() {
            self.topic.close_reply();
        }
        let before = events.first().map_or(state.seq, |event| Seq(event.seq).previous());
        while let Err(error) = self.runner.store.catch_up(self.session, &mut self.transcript, before).await {
            sit_out(error).await?;
        }
        for seq in self.transcript.missing(events) {
            let (store, key) = (&self.runner.store, &self.session.key);
            self.transcript.recall(&outlast(|| store.event_at(key, seq)).await?);
        }
        events.iter().try_for_each(|event| self.transcript.apply(event))?;
        self.transcript.drop_summarised();
        Ok(())
    }

    fn start_activity(&mut self, event: &Event) -> Result<()> {
        let (state, runner, permit) = (&self.session.state, self.runner.clone(), self.lease.permit.clone());
        let asking = |delay: Option<prost_types::Duration>| Asking {
            key: self.session.key.clone(),
            delay: delay.and_then(|delay| delay.try_into().ok()).unwrap_or_default(),
            messages: self.transcript.messages().to_vec(),
            permit: permit.clone(),
            trace_parent: self.trace.trace_parent(state),
        };
        match (&event.kind, state.step(), &state.context.compaction) {
            (Some(Kind::CompactionStarted(started)), _, Some(compaction)) => {
                let system = self.transcript.told().clone();
                let summarising = runner.summarise(asking(started.delay), compaction.clone(), system);
                self.activities.spawn(summarising.in_current_span());
            }
            (Some(kind @ (Kind::StepStarted(_) | Kind::StepRetried(_))), Some(step), _) => {
                let delay = if let Kind::StepRetried(retried) = kind { retried.delay } else { None };
                self.topic.open_reply(Seq(event.seq), Draft::new(step.message.as_str(), step.attempts));
                let request = StepRequest {
                    step: step.clone(),
                    opened: Seq(event.seq),
                    system: self.transcript.system().clone(),
                    schema: state.turn.as_ref().and_then(|turn| turn.schema),
                    client_tools: state.client_tools,
                    topic: self.topic.clone(),
                };
                let replying = runner.ask_for_step(asking(delay), request);
                self.activities.spawn(replying.in_current_span());
            }
            (Some(Kind::ToolCallStarted(started)), Some(step), _) => {
                let missing = || Error::Damaged(format!("the transcript lacks the call {}", started.call_id));
                let call = self.transcript.call(&CallId::new(&started.call_id)).ok_or_else(missing)?;
                let call = ToolCall {
                    call: call.clone(),
                    max_output_bytes: STEP_RESULT_BYTES / step.calls.len(),
                    agent: step.agent.clone(),
                    key: self.session.key.clone(),
                    session: self.transcript.created().cloned().unwrap_or_default(),
                    trace_parent: self.trace.trace_parent(state),
                };
                self.activities.spawn(runner.call_tool(call, permit).in_current_span());
            }
            _ => {}
        }
        Ok(())
    }

    /// Waits until an activity ends or the log moves. Returns at once if nothing is under way.
    async fn wait(&mut self) -> Result<Vec<Finished>> {
        let first = tokio::select! {
            biased;
            joined = self.activities.join_next() => joined,
            () = self.nudge.received() => {
                self.reload().await?;
                None
            }
        };
        let joined = first.into_iter().chain(std::iter::from_fn(|| self.activities.try_join_next()));
        Ok(joined.map(|joined| joined.unwrap_or_else(pass_panic_on)).collect())
    }

    async fn reload(&mut self) -> Result<()> {
        while !self.lease.permit.is_lost() {
            match self.runner.store.load(&self.session.key).await {
                Ok(session) if session.state.execution.as_ref().is_some_and(|it| it.id == self.execution) => {
                    *self.session = session;
                    return Ok(());
                }
                Ok(_) => break,
                Err(error) => sit_out(error).await?,
            }
        }
        // The nudge may have been a wake for the session's next execution.
        self.nudge.send();
        Err(Error::Fenced)
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.topic.close_reply();
    }
}

/// Activities are aborted only with their run, so one that did not finish has panicked.
fn pass_panic_on(error: JoinError) -> Finished {
    std::panic::resume_unwind(error.try_into_panic().unwrap_or_else(|error| Box::new(error)))
}
