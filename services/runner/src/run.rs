//! One execution, from its claim to its end: commit what happened, start what the new events announce, wait.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use rewake_api::{
    limits::STEP_RESULT_BYTES,
    v1::{self, Event, event::Kind},
};
use rewake_config::Config;
use rewake_service::new_id;
use rewake_session::{CallId, Draft, ExecutionId, Policy, Seq, State, StepPlan, Transcript};
use rewake_store::{Error, Result, Snapshot, Writer};
use tokio::task::{JoinError, JoinSet};
use tracing::Instrument;

use crate::{
    Runner,
    activities::{Finished, ModelRequest},
    leases::Lease,
    live::Topic,
    slots::Nudge,
};

const OUTAGE_PAUSE: Duration = Duration::from_millis(200);

pub struct Run<'a> {
    runner: &'a Arc<Runner>,
    session: &'a mut Snapshot,
    nudge: &'a Nudge,
    execution: ExecutionId,
    lease: Lease<'a>,
    topic: Arc<Topic>,
    transcript: Transcript,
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
        let asked = Instant::now();
        let claim = runner.store.commit(session, Writer::Unleased, |change| {
            change.claim(&execution, &runner.id);
            Ok(())
        });
        let claim = claim.await?;
        let Some(fence) = claim.claimed else { return Ok(()) };
        let warm = runner.warm.take(&session.key).filter(|warm| warm.seq() < session.state.seq);
        let mut run = Run {
            lease: runner.leases.hold(fence, asked, nudge.clone()),
            topic: runner.topics.open(&session.key),
            transcript: warm.unwrap_or_default(),
            activities: JoinSet::new(),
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
        let (runner, topic) = (self.runner, &self.topic);
        let committed = runner.store.commit(self.session, Writer::Holder(self.lease.fence), |change| {
            finished.iter().for_each(|activity| activity.record(change));
            let agent = change.state().step().and_then(|step| runner.config.agents.get(&step.agent));
            change.advance(&Policy {
                plan: &|state| plan(&runner.config, state),
                partial_reply: &|| topic.partial_reply(),
                max_parallel_tools: agent.map_or(1, |agent| agent.max_parallel_tools),
                draining: runner.draining.is_cancelled(),
            });
            Ok(())
        });
        Ok(committed.await?.events)
    }

    /// Publishes this run's newest events, and folds them into the transcript after any that others wrote.
    async fn absorb(&mut self, events: &[Event]) -> Result<()> {
        let Snapshot { key, state } = &*self.session;
        self.topic.committed(state.seq, events);
        if state.attempt().is_none() {
            self.topic.close_reply();
        }
        let before = events.first().map_or(state.seq, |event| Seq(event.seq).previous());
        while let Err(error) = self.runner.store.catch_up(key, &mut self.transcript, before).await {
            sit_out(error).await?;
        }
        Ok(events.iter().try_for_each(|event| self.transcript.apply(event))?)
    }

    fn start_activity(&mut self, event: &Event) -> Result<()> {
        let Some(step) = self.session.state.step() else { return Ok(()) };
        let (runner, permit) = (self.runner.clone(), self.lease.permit.clone());
        if let Some(attempt) = step.attempt.filter(|attempt| attempt.opened.0 == event.seq) {
            let delay = match &event.kind {
                Some(Kind::StepRetried(retried)) => retried.delay.and_then(|delay| delay.try_into().ok()),
                _ => None,
            };
            self.topic.open_reply(attempt.opened, Draft::new(step.message.as_str(), attempt.number));
            let request = ModelRequest {
                step: step.clone(),
                attempt,
                delay: delay.unwrap_or_default(),
                messages: self.transcript.messages().to_vec(),
                topic: self.topic.clone(),
            };
            self.activities.spawn(runner.ask_model(request, permit).in_current_span());
        } else if let Some(Kind::ToolCallStarted(started)) = &event.kind {
            let missing = || Error::Damaged(format!("the transcript lacks the call {}", started.call_id));
            let call = self.transcript.call(&CallId::new(&started.call_id)).ok_or_else(missing)?;
            let share = STEP_RESULT_BYTES / step.calls.len();
            self.activities.spawn(runner.call_tool(call.clone(), share, permit).in_current_span());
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

fn plan(config: &Config, state: &State) -> Result<StepPlan, v1::Error> {
    let agent = config.agent(&state.agent)?;
    let model = state.model.as_ref().unwrap_or(&agent.model);
    config.check_model(model)?;
    Ok(StepPlan {
        model: model.clone(),
        max_steps: agent.max_steps,
        halt_after_crash: agent.halt_after_crash,
    })
}

/// A run outlasts an outage: its lease is renewed afterwards if nobody has taken it.
async fn sit_out(error: Error) -> Result<()> {
    let Error::Unavailable(_) = error else { return Err(error) };
    tokio::time::sleep(OUTAGE_PAUSE).await;
    Ok(())
}

/// Activities are aborted only with their run, so one that did not finish has panicked.
fn pass_panic_on(error: JoinError) -> Finished {
    std::panic::resume_unwind(error.try_into_panic().unwrap_or_else(|error| Box::new(error)))
}
