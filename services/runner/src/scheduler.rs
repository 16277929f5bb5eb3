//! Starts a task for each session that is woken or found due.

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::FutureExt;
use rand::seq::IteratorRandom;
use rewake_api::v1::Event;
use rewake_common::{Peer, Wake, new_id};
use rewake_session::{ExecutionId, Format, Seq, SessionKey, State, Transcript};
use rewake_store::{Error, Registration, Snapshot};
use tracing::Instrument;

use crate::{
    Runner,
    run::Run,
    slots::{Nudge, Seating, Via},
    warm::Memory,
};

/// The most sessions that one query pulls.
const PULL_BATCH: usize = 256;

impl Runner {
    /// Returns false if the session has no task here and cannot have one. `news` is what the caller knows
    /// of the end of its log.
    pub(crate) fn wake(self: &Arc<Self>, key: &SessionKey, via: Via, news: Vec<Event>) -> bool {
        if self.draining.is_cancelled() {
            return self.slots.nudge(key);
        }
        match self.slots.take(key, via) {
            Seating::New(nudge) => {
                let span =
                    tracing::error_span!("run", tenant = key.tenant.as_str(), session = key.id.as_str());
                self.tasks.spawn(self.clone().attend(key.clone(), nudge, news).instrument(span));
                true
            }
            Seating::Present => true,
            Seating::Full => false,
        }
    }

    /// Runs the session for as long as it has work, then frees its slot.
    async fn attend(self: Arc<Self>, key: SessionKey, nudge: Arc<Nudge>, mut news: Vec<Event>) {
        loop {
            let running = Box::pin(self.load_and_run(&key, &nudge, std::mem::take(&mut news)));
            // A panic drops the lease with the run, so that recovery takes the session over.
            let running = AssertUnwindSafe(running).catch_unwind();
            match self.aborting.run_until_cancelled(running).await {
                Some(Ok(Ok(()))) | None => {}
                Some(Ok(Err(Error::Fenced))) => tracing::warn!("the lease was lost; this run is over"),
                Some(Ok(Err(Error::Newer(format)))) => self.pass_to_newer_release(&key, format).await,
                Some(Ok(Err(Error::Refused(error)))) => tracing::debug!(%error, "nothing to run"),
                Some(Ok(Err(error))) => tracing::error!(%error, "the run failed; recovery will take it up"),
                Some(Err(_)) => tracing::error!("the run panicked; recovery will take it up"),
            }
            if self.slots.leave(&key, &nudge) {
                return;
            }
        }
    }

    async fn load_and_run(
        self: &Arc<Self>,
        key: &SessionKey,
        nudge: &Arc<Nudge>,
        news: Vec<Event>,
    ) -> Result<(), Error> {
        // A new watcher looks for the log's position in the topic and in the cache, so one must always have it.
        let topic = self.topics.open(key);
        topic.committed(self.warm.position(key).unwrap_or_default(), &[]);
        let Memory { state, mut transcript } = self.warm.take(key).unwrap_or_default();
        let (mut session, tail) = match due_after(state, &news) {
            // The claim is taken only if the log still ends there.
            Some(state) => (Snapshot { key: key.clone(), state }, news),
            None => self.load(key, transcript.seq()).await?,
        };
        // What this runner remembers may have been replaced, or be ahead of a database that was restored.
        if !(session.state.context.last_rewind()..=session.state.seq).contains(&transcript.seq())
            || !tail.iter().all(|event| transcript.apply(event).is_ok())
        {
            transcript = Transcript::default();
        }
        transcript.drop_summarised();
        self.run_while_due(&mut session, &mut transcript, nudge).await?;
        self.warm.put(session.key, Memory { state: session.state, transcript });
        Ok(())
    }

    async fn load(&self, key: &SessionKey, known: Seq) -> Result<(Snapshot, Vec<Event>), Error> {
        let loaded = self.store.load_with_tail(key, known).await;
        if let Err(Error::Damaged(_)) = loaded {
            let execution = ExecutionId::new(new_id(ExecutionId::PREFIX));
            self.store.report_unreadable(key, &execution, &self.id).await?;
        }
        loaded
    }

    async fn run_while_due(
        self: &Arc<Self>,
        session: &mut Snapshot,
        transcript: &mut Transcript,
        nudge: &Arc<Nudge>,
    ) -> Result<(), Error> {
        let key = &session.key.clone();
        while session.state.wants_runner(SystemTime::now()) && !self.draining.is_cancelled() {
            if let Some(newer) = self.newer_runner(&session.state).await {
                newer.offer(vec![Wake::from(key.clone())]).await;
                return Ok(());
            }
            if !self.slots.make_room(key, session.state.demand()) {
                return Ok(());
            }
            Run::claim_and_finish(self, session, transcript, nudge).await?;
            // Others wait for a slot or for room, so what this session still owes takes its turn with them.
            if self.slots.is_wanted(key) && !self.draining.is_cancelled() {
                return Ok(());
            }
        }
        if session.state.is_due() {
            self.peers.wake(vec![Wake::from(key.clone())]).await;
        }
        Ok(())
    }

    /// A runner that the session must go to, because it has moved on to a configuration newer than this one's.
    /// Once no such runner is left, as after a rollback, any runner will do.
    async fn newer_runner(&self, state: &State) -> Option<Peer> {
        if state.generation <= self.config_generation {
            return None;
        }
        self.any_peer(|runner| runner.config_generation >= state.generation && runner.format >= state.format)
            .await
    }

    /// With no such runner the session's wake stays, and one pulls it when it starts.
    async fn pass_to_newer_release(&self, key: &SessionKey, format: Format) {
        tracing::info!(%format, "the session is in a newer format; leaving it to a newer runner");
        if let Some(newer) = self.any_peer(|runner| runner.format >= format).await {
            newer.offer(vec![Wake::from(key.clone())]).await;
        }
    }

    async fn any_peer(&self, is_able: impl Fn(&Registration) -> bool) -> Option<Peer> {
        let peers = self.peers.list(Duration::ZERO).await;
        let able = peers.iter().filter(|peer| !peer.registration.draining && is_able(&peer.registration));
        able.choose(&mut rand::rng()).cloned()
    }

    /// Fills free slots with due sessions that no wake has brought.
    pub(crate) async fn pull_due_work(self: &Arc<Self>) {
        loop {
            self.warm.drop_old();
            let room = self.slots.free().min(PULL_BATCH);
            let started = if room == 0 { 0 } else { self.pull(room).await };
            if started < room {
                self.slots.backlog_cleared();
            }
            if room == 0 || started < room {
                let pause = self.config.runner.poll_interval;
                let _ = tokio::time::timeout(pause, self.slots.worth_pulling()).await;
            }
        }
    }

    /// Returns how many sessions it has started.
    async fn pull(self: &Arc<Self>, most: usize) -> usize {
        let pulled = self.store.pull_due(most, &self.slots.begin_pull()).await;
        let Ok(pull) = pulled.inspect_err(|error| tracing::debug!(%error, "cannot look for due work")) else {
            return 0;
        };
        let started = pull
            .sessions
            .iter()
            .filter(|(key, demand)| self.wake(key, Via::Pull(*demand), Vec::new()))
            .count();
        self.slots.end_pull(&pull.held_up);
        started
    }
}

/// The state after `news`, if that follows on `state` and leaves the session due.
fn due_after(mut state: State, news: &[Event]) -> Option<State> {
    (!news.is_empty() && news.iter().all(|event| state.apply(event).is_ok()) && state.is_due())
        .then_some(state)
}
