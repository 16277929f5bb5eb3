//! Starts a task for each session that is woken or found due.

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::FutureExt;
use rand::seq::IteratorRandom;
use rewake_service::{Peer, Wake, new_id};
use rewake_session::{ExecutionId, SessionKey, State};
use rewake_store::Error;
use tracing::Instrument;

use crate::{
    Runner,
    run::Run,
    slots::{Nudge, Seating, Via},
};

/// The most sessions that one query pulls.
const PULL_BATCH: usize = 256;

impl Runner {
    /// Returns false if the session has no task here and cannot have one.
    pub(crate) fn wake(self: &Arc<Self>, key: &SessionKey, via: Via) -> bool {
        if self.draining.is_cancelled() {
            return self.slots.nudge(key);
        }
        match self.slots.take(key, via) {
            Seating::New(nudge) => {
                let span =
                    tracing::error_span!("run", tenant = key.tenant.as_str(), session = key.id.as_str());
                self.tasks.spawn(self.clone().attend(key.clone(), nudge).instrument(span));
                true
            }
            Seating::Present => true,
            Seating::Full => false,
        }
    }

    /// Runs the session for as long as it has work, then frees its slot.
    async fn attend(self: Arc<Self>, key: SessionKey, nudge: Arc<Nudge>) {
        loop {
            // A panic drops the lease with the run, so that recovery takes the session over.
            let running = AssertUnwindSafe(self.run_while_due(&key, &nudge)).catch_unwind();
            match self.aborting.run_until_cancelled(running).await {
                Some(Ok(Ok(()))) | None => {}
                Some(Ok(Err(Error::Fenced))) => tracing::warn!("the lease was lost; this run is over"),
                Some(Ok(Err(Error::Refused(error)))) => tracing::debug!(%error, "nothing to run"),
                Some(Ok(Err(error))) => tracing::error!(%error, "the run failed; recovery will take it up"),
                Some(Err(_)) => tracing::error!("the run panicked; recovery will take it up"),
            }
            if self.slots.leave(&key, &nudge) {
                return;
            }
        }
    }

    async fn run_while_due(self: &Arc<Self>, key: &SessionKey, nudge: &Arc<Nudge>) -> Result<(), Error> {
        let loaded = self.store.load(key).await;
        if let Err(Error::Damaged(_)) = loaded {
            self.store
                .report_unreadable(key, &ExecutionId::new(new_id(ExecutionId::PREFIX)), &self.id)
                .await?;
        }
        let mut session = loaded?;
        while wants_runner(&session.state) && !self.draining.is_cancelled() {
            if let Some(newer) = self.newer_runner(&session.state).await {
                newer.offer(vec![Wake { key: key.clone(), preferred: None }]).await;
                return Ok(());
            }
            Run::claim_and_finish(self, &mut session, nudge).await?;
            // Others wait for a slot, so what this session still owes takes its turn with them.
            if self.slots.has_backlog() && !self.draining.is_cancelled() {
                return Ok(());
            }
        }
        if session.state.is_due() {
            self.peers.wake(vec![Wake { key: key.clone(), preferred: None }]).await;
        }
        Ok(())
    }

    /// A runner that the session must go to, because it has moved on to a configuration newer than this one's.
    /// Once no such runner is left, as after a rollback, any runner will do.
    async fn newer_runner(&self, state: &State) -> Option<Peer> {
        if state.generation <= self.config_generation {
            return None;
        }
        let peers = self.peers.list(Duration::ZERO).await;
        let able = peers.iter().filter(|peer| {
            !peer.registration.draining && peer.registration.config_generation >= state.generation
        });
        able.choose(&mut rand::rng()).cloned()
    }

    /// Fills free slots with due sessions that no wake has brought.
    pub(crate) async fn pull_due_work(self: &Arc<Self>) {
        loop {
            self.warm.drop_old();
            let room = self.slots.free().min(PULL_BATCH);
            let pulled = if room == 0 {
                Ok(Vec::new())
            } else {
                self.store.pull_due(room, &self.slots.shares()).await
            };
            let pulled = pulled.inspect_err(|error| tracing::debug!(%error, "cannot look for due work"));
            let started = pulled.unwrap_or_default().iter().filter(|key| self.wake(key, Via::Pull)).count();
            if started < room {
                self.slots.backlog_cleared();
            }
            if room == 0 || started < room {
                let pause = self.config.runner.poll_interval;
                let _ = tokio::time::timeout(pause, self.slots.worth_pulling()).await;
            }
        }
    }
}

fn wants_runner(state: &State) -> bool {
    state.is_due() || state.parked_until().is_some_and(|timeout| timeout <= SystemTime::now())
}
