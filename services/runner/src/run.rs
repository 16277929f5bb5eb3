//! One execution, from its claim to its end: commit what happened, start what the new events announce, wait.

use std::{sync::Arc, time::Instant};

use rewake_api::{limits::STEP_RESULT_BYTES, v1::Event};
use rewake_common::{new_id, telemetry::AgentTrace};
use rewake_session::{
    CallId, Change, Draft, ExecutionId, Meaning, Policy, Seq, SessionKey, Transcript, Work,
};
use rewake_store::{Error, Result, Snapshot, Writer};
use tokio::task::{JoinError, JoinSet};
use tracing::Instrument;

use crate::{
    Runner,
    activities::{Finished, ToolCall},
    agents::Agents,
    asking::{Asking, StepRequest},
    leases::Lease,
    live::Topic,
    outage::sit_out,
    slots::Nudge,
    summary::SummaryOrder,
};

pub struct Run<'a> {
    runner: &'a Arc<Runner>,
    session: &'a mut Snapshot,
    nudge: &'a Nudge,
    execution: ExecutionId,
    lease: Lease<'a>,
    topic: Arc<Topic>,
    transcript: &'a mut Transcript,
    /// As they were for the last commit.
    agents: Agents,
    has_had_turn: bool,
    trace: AgentTrace,
    /// The model request or the tool calls under way. They stop when the run is dropped.
    activities: JoinSet<Finished>,
}

impl<'a> Run<'a> {
    /// Does nothing if the session is no longer due. `transcript` may be behind the session, or empty.
    pub async fn claim_and_finish(
        runner: &'a Arc<Runner>,
        session: &'a mut Snapshot,
        transcript: &'a mut Transcript,
        nudge: &'a Arc<Nudge>,
    ) -> Result<()> {
        let agents = runner.agents(&session.key.tenant, &session.state).await?;
        let execution = ExecutionId::new(new_id(ExecutionId::PREFIX));
        let (asked, generation) = (Instant::now(), session.state.generation.max(runner.config_generation));
        let (topic, mut trace) =
            (runner.topics.open(&session.key), AgentTrace::new(&session.key, &execution, &session.state));
        let key = session.key.clone();
        let claim = runner.store.commit(session, Writer::Claimant, |change| {
            let (seq, is_free) = (change.state().seq, change.state().execution.is_none());
            // If a newer runner had the session meanwhile, or it has grown, the caller must look again.
            if is_free
                && change.state().generation <= generation
                && runner.slots.make_room(&key, change.state().demand())
            {
                change.claim(&execution, &runner.id, runner.config_generation);
                if transcript.seq() == seq {
                    runner.advance(&key, change, &agents, transcript, &topic, false);
                }
            }
            Ok(())
        });
        let claim = claim.await?;
        let Some(fence) = claim.claimed else {
            // A run can end in the commit that claims it. Where another runner was first, news of the log from
            // here would overtake that runner's live text.
            if !claim.events.is_empty() {
                trace.follow(&session.state, &claim.events);
                topic.committed(session.state.seq, &claim.events);
            }
            return Ok(());
        };
        let mut run = Run {
            lease: runner.leases.hold(fence, asked, nudge.clone()),
            activities: JoinSet::new(),
            has_had_turn: false,
            agents,
            runner,
            session,
            transcript,
            nudge,
            execution,
            topic,
            trace,
        };
        match run.finish(claim.events).await {
            Err(Error::Damaged(why)) => {
                run.activities.abort_all();
                runner.store.quarantine_unreadable(&run.session.key, fence, &why).await?;
                Err(Error::Damaged(why))
            }
            finished => finished,
        }
    }

    async fn finish(&mut self, mut events: Vec<Event>) -> Result<()> {
        loop {
            self.trace.follow(&self.session.state, &events);
            self.absorb(&events).await?;
            if self.session.state.execution.is_none() {
                return Ok(());
            }
            for event in &events {
                self.start_activity(event)?;
            }
            let finished = self.wait().await?;
            events = self.commit(&finished).await?;
            if self.transcript.seq() == self.session.state.seq && self.activities.is_empty() {
                return Err(Error::Damaged("the run has nothing to record and nothing to wait for".into()));
            }
        }
    }

    /// Records how activities ended, and all that follows from that without waiting.
    async fn commit(&mut self, finished: &[Finished]) -> Result<Vec<Event>> {
        self.agents = self.runner.agents(&self.session.key.tenant, &self.session.state).await?;
        let (runner, topic, agents, context) = (self.runner, &self.topic, &self.agents, &*self.transcript);
        // A session with a long queue must not keep its slot from others for longer than a turn.
        self.has_had_turn |= self.session.state.turn.is_some();
        let key = self.session.key.clone();
        let gives_way = self.has_had_turn && runner.slots.is_wanted(&key);
        let committed = runner.store.commit(self.session, Writer::Holder(self.lease.fence), |change| {
            finished.iter().for_each(|activity| activity.record(change));
            runner.advance(&key, change, agents, context, topic, gives_way);
            Ok(())
        });
        let events = committed.await?.events;
        // A step that has settled makes way for the next suspect.
        runner.slots.make_room(&key, self.session.state.demand());
        Ok(events)
    }

    /// Publishes this run's newest events, and folds them into the transcript after any that others wrote.
    async fn absorb(&mut self, events: &[Event]) -> Result<()> {
        let state = &self.session.state;
        self.topic.committed(state.seq, events);
        if state.attempt().is_none() {
            self.topic.close_completion();
        }
        let store = &self.runner.store;
        let before = events.first().map_or(state.seq, |event| Seq(event.seq).previous());
        while let Err(error) = store.catch_up(self.session, self.transcript, before).await {
            sit_out(error).await?;
        }
        while let Err(error) = store.fold(&self.session.key, self.transcript, events).await {
            sit_out(error).await?;
        }
        self.transcript.drop_summarised();
        Ok(())
    }

    fn start_activity(&mut self, event: &Event) -> Result<()> {
        let Some(work) = Meaning::of(event).work else { return Ok(()) };
        let (state, runner, permit) = (&self.session.state, self.runner.clone(), self.lease.permit.clone());
        let asking = |delay| Asking {
            key: self.session.key.clone(),
            root: state.root(&self.session.key.id).into(),
            subject: state.subject.clone(),
            delay,
            messages: self.transcript.messages().to_vec(),
            permit: permit.clone(),
            trace_parent: self.trace.trace_parent(state),
        };
        match (work, state.step(), &state.context.compaction) {
            (Work::Summarise { delay }, _, Some(compaction)) => {
                let order = SummaryOrder {
                    compaction: compaction.clone(),
                    system: self.transcript.told().clone(),
                    requests: state.current_requests(self.transcript.messages()),
                };
                let summarising = runner.summarise(asking(delay), order);
                self.activities.spawn(summarising.in_current_span());
            }
            (Work::AskModel { delay }, Some(step), _) => {
                self.topic.open_completion(
                    Seq(event.seq),
                    Draft::new(step.message.as_str(), step.attempts, step.parts),
                );
                let agent = self.agents.get(&step.agent);
                let request = StepRequest {
                    may_delegate: agent
                        .as_ref()
                        .is_ok_and(|agent| state.levels_below(agent.max_depth as i32) > 0),
                    agent,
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
            (Work::SendCall { id }, Some(step), _) => {
                let missing = || Error::Damaged(format!("the transcript lacks the call {id}"));
                let call = self.transcript.call(&CallId::new(id)).ok_or_else(missing)?;
                let call = ToolCall {
                    call: call.clone(),
                    max_output_bytes: STEP_RESULT_BYTES / step.calls.len(),
                    maybe_sent: step.calls.iter().any(|open| open.id.as_str() == id && open.maybe_sent),
                    agent: self.agents.get(&step.agent).ok(),
                    key: self.session.key.clone(),
                    session: self.transcript.created().cloned().unwrap_or_default(),
                    trace_parent: self.trace.trace_parent(state),
                };
                self.activities.spawn(runner.call_tool(call, permit).in_current_span());
            }
            // The same commit has ended it.
            (Work::Summarise { .. }, _, None) | (Work::AskModel { .. } | Work::SendCall { .. }, None, _) => {}
        }
        Ok(())
    }

    /// Waits until an activity ends or the log moves. Returns at once if nothing is under way.
    async fn wait(&mut self) -> Result<Vec<Finished>> {
        // A running session has no durable wake, so a reply whose hint is lost would wait for the slowest call.
        let look_again = async { tokio::time::sleep(self.runner.config.recovery.renewal_interval()).await };
        let first = tokio::select! {
            biased;
            joined = self.activities.join_next() => joined,
            () = self.nudge.received() => {
                self.reload().await?;
                None
            }
            () = look_again, if self.session.state.awaits_others() => {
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

impl Runner {
    fn advance(
        &self,
        key: &SessionKey,
        change: &mut Change,
        agents: &Agents,
        context: &Transcript,
        topic: &Topic,
        gives_way: bool,
    ) {
        let state = change.state();
        let agent = state.step().and_then(|step| agents.get(&step.agent).ok());
        // A session that has outgrown its room waits for more with no lease and no memory, so it blocks no other.
        let has_room = self.slots.make_room(key, state.demand());
        change.advance(&Policy {
            plan: &|state, context, inputs| {
                self.plan(&key.tenant, &*agents.next.clone()?, state, context, inputs)
            },
            agent: &agents.name,
            instructions: state.instructions.filter(|seq| context.instructions(*seq).is_some()),
            partial_completion: &|| topic.partial_completion(),
            terms: &|handover| crate::plan::terms(agent.as_deref(), handover),
            max_parallel_tools: agent.as_ref().map_or(1, |agent| agent.max_parallel_tools),
            draining: self.draining.is_cancelled() || !has_room || (gives_way && state.turn.is_none()),
            context,
        });
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.topic.close_completion();
    }
}

/// Activities are aborted only with their run, so one that did not finish has panicked.
fn pass_panic_on(error: JoinError) -> Finished {
    std::panic::resume_unwind(error.try_into_panic().unwrap_or_else(|error| Box::new(error)))
}
