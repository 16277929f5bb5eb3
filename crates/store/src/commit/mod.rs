//! Appending to a session's log.
//!
//! A decision is made on a snapshot and sent with those of other sessions in one statement, which takes it
//! only if the log has not moved. If it was not taken, or nobody can tell, the writer takes the session's
//! lock, looks for its commit in the log, and decides again if it is not there.

mod indexes;
mod kinds;
pub(crate) mod notices;
mod rows;
mod types;
mod write;

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use prost_types::Timestamp;
use rewake_api::v1::{self, ErrorReason, Event, Outcome, event::Kind};
use rewake_session::{Change, Decision, SessionKey, Stamp, State};
use rows::Rows;
use sqlx::PgConnection;
use write::Fate;
pub(crate) use write::Write;

use crate::{
    Error, Fence, Result, Snapshot, Store, Writer, batch::Statement, columns::timestamp, pool::Share,
    snapshot,
};

/// How long a writer without a lease keeps trying while the database is unavailable.
const CLIENT_PATIENCE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// A decision that is durable.
#[derive(Debug)]
pub struct Committed<T> {
    pub value: T,
    /// Empty if there was nothing to change.
    pub events: Vec<Event>,
    /// The fence of the lease that this commit took, if it took one.
    pub claimed: Option<Fence>,
}

pub(crate) fn stamp() -> Stamp {
    Stamp { time: SystemTime::now().into() }
}

/// A decision with its rows.
pub(crate) struct Proposal<T> {
    value: T,
    decision: Decision,
    /// `None` if the decision has no events.
    rows: Option<Arc<Rows>>,
}

impl<T> Proposal<T> {
    fn new(
        store: &Store,
        key: &SessionKey,
        state: &State,
        writer: Writer,
        decide: &mut impl FnMut(&mut Change) -> Result<T, v1::Error>,
    ) -> Result<Self> {
        let mut change = Change::new(state, stamp());
        let value = decide(&mut change)?;
        let decision = change.finish();
        if writer == Writer::Unleased {
            decision.spare_older_runner(state)?;
        }
        crash_point!(Before, key, &decision.events);
        let rows = (!decision.events.is_empty())
            .then(|| Arc::new(Rows::new(key, state, &decision, writer, &store.0.config)));
        Ok(Self { value, decision, rows })
    }

    pub(crate) fn accept(
        self,
        store: &Store,
        session: &mut Snapshot,
        claimed: Option<Fence>,
    ) -> Committed<T> {
        crash_point!(After, &session.key, &self.decision.events);
        log_failed_turns(&session.key, &self.decision.events);
        self.rows.iter().flat_map(|rows| &rows.signals).for_each(|signal| store.0.outbox.post(signal));
        session.state = self.decision.state;
        Committed { value: self.value, events: self.decision.events, claimed }
    }
}

/// Here, since any of the services may end a turn.
fn log_failed_turns(key: &SessionKey, events: &[Event]) {
    for event in events {
        if let Some(Kind::TurnEnded(ended @ v1::TurnEnded { error: Some(error), .. })) = &event.kind
            && ended.outcome() == Outcome::Failed
        {
            // That message quotes the answer, and content stays out of logs.
            let message = (error.reason() != ErrorReason::InvalidOutput).then_some(error.message.as_str());
            let (tenant, session, reason) = (key.tenant.as_str(), key.id.as_str(), error.reason().name());
            tracing::warn!(tenant, session, reason, error = message, "a turn failed");
        }
    }
}

impl Store {
    /// Commits what `decide` records, and moves `session` to the end of that commit.
    ///
    /// `decide` may run again on a newer state, so it must have no other effect.
    pub async fn commit<T: Send>(
        &self,
        session: &mut Snapshot,
        writer: Writer,
        mut decide: impl FnMut(&mut Change) -> Result<T, v1::Error> + Send,
    ) -> Result<Committed<T>> {
        let started = Instant::now();
        let proposal = Proposal::new(self, &session.key, &session.state, writer, &mut decide)?;
        let Some(rows) = proposal.rows.clone() else { return Ok(proposal.accept(self, session, None)) };
        let mut in_doubt = match self.0.writes.submit(rows).await {
            Ok(Fate::Written { claimed, .. }) => return Ok(proposal.accept(self, session, claimed)),
            Err(Error::Unavailable(_)) => Some(proposal),
            Ok(Fate::NotWritten) | Err(_) => None,
        };
        loop {
            let key = &session.key;
            let attempt = async |db: &mut PgConnection| {
                self.commit_locked(db, key, writer, &mut in_doubt, &mut decide).await
            };
            match self.database().run_in(Share::Whole, attempt).await {
                Ok(fence) => {
                    return Ok(in_doubt.expect("a try leaves its proposal").accept(self, session, fence));
                }
                Err(Error::Unavailable(_))
                    if writer != Writer::Unleased || started.elapsed() < CLIENT_PATIENCE =>
                {
                    tokio::time::sleep(RETRY_PAUSE).await;
                    // The try may have run out of time on a fold of the whole log. The next one reports any error.
                    let _ = self.refresh_state(key).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Commits a session's first events, and returns the session with the time of the commit. Returns `None`,
    /// having changed nothing, if the session's id is taken.
    pub async fn create<T: Send>(
        &self,
        key: &SessionKey,
        mut decide: impl FnMut(&mut Change) -> Result<T, v1::Error> + Send,
    ) -> Result<Option<(Snapshot, Committed<T>, Timestamp)>> {
        let mut session = Snapshot { key: key.clone(), state: State::default() };
        let proposal = Proposal::new(self, key, &session.state, Writer::Unleased, &mut decide)?;
        let rows = proposal.rows.clone().expect("a session begins with an event");
        let Fate::Written { time, .. } = self.0.writes.submit(rows).await? else { return Ok(None) };
        let committed = proposal.accept(self, &mut session, None);
        Ok(Some((session, committed, timestamp(time))))
    }

    /// One try under the session's lock. `in_doubt` is a proposal that was sent and got no answer. After a
    /// success it is the one that was committed.
    async fn commit_locked<T>(
        &self,
        db: &mut PgConnection,
        key: &SessionKey,
        writer: Writer,
        in_doubt: &mut Option<Proposal<T>>,
        decide: &mut impl FnMut(&mut Change) -> Result<T, v1::Error>,
    ) -> Result<Option<Fence>> {
        let mut transaction = self.database().begin(db).await?;
        let state = snapshot::lock(&mut transaction, key).await?;
        let sent = in_doubt.as_ref().and_then(|proposal| proposal.rows.clone());
        let fence = match &sent {
            Some(rows) if let Some(fence) = find_commit(&mut transaction, rows).await? => fence,
            _ => {
                if let Writer::Holder(fence) = writer {
                    require_fence(&mut transaction, fence).await?;
                }
                // While the log has not moved, the first copy may still arrive. Sending the same rows again
                // keeps a single commit id to look for.
                let rows = match sent.filter(|rows| rows.commit.base_seq == state.seq.0) {
                    Some(rows) => Some(rows),
                    None => in_doubt.insert(Proposal::new(self, key, &state, writer, decide)?).rows.clone(),
                };
                match rows {
                    Some(rows) => self.write_locked(&mut transaction, rows).await?,
                    None => None,
                }
            }
        };
        transaction.commit().await?;
        Ok(fence)
    }

    /// Commits what `decide` records, in a transaction that has the session's lock and no lease. Returns the
    /// state after it.
    pub(crate) async fn change_locked(
        &self,
        db: &mut PgConnection,
        key: &SessionKey,
        state: &State,
        decide: impl FnOnce(&mut Change),
    ) -> Result<State> {
        let mut change = Change::new(state, stamp());
        decide(&mut change);
        let decision = change.finish();
        if !decision.events.is_empty() {
            self.write_locked(db, Rows::new(key, state, &decision, Writer::Unleased, &self.0.config).into())
                .await?;
        }
        Ok(decision.state)
    }

    /// Writes what `decide` records, in a transaction that has the session's lock or creates it. Whoever commits that
    /// transaction then accepts the proposal.
    pub(crate) async fn propose_locked<T>(
        &self,
        db: &mut PgConnection,
        session: &Snapshot,
        mut decide: impl FnMut(&mut Change) -> Result<T, v1::Error>,
    ) -> Result<Proposal<T>> {
        let proposal = Proposal::new(self, &session.key, &session.state, Writer::Unleased, &mut decide)?;
        if let Some(rows) = proposal.rows.clone() {
            self.write_locked(db, rows).await?;
        }
        Ok(proposal)
    }

    /// Writes under the session's lock, where only the fence can stand in the way.
    async fn write_locked(&self, db: &mut PgConnection, rows: Arc<Rows>) -> Result<Option<Fence>> {
        match (Write { lease: self.0.lease }).run(db, &[rows]).await?[0] {
            Fate::Written { claimed, .. } => Ok(claimed),
            Fate::NotWritten => Err(Error::Fenced),
        }
    }
}

/// `Some` if these rows are in the log, with the fence that they took if it still stands.
async fn find_commit(db: &mut PgConnection, rows: &Rows) -> Result<Option<Option<Fence>>> {
    let found = sqlx::query_scalar!(
        "SELECT (SELECT fence FROM executions
                 WHERE tenant = $1 AND session_id = $2 AND id = $5 AND owner = $6)
         FROM log WHERE tenant = $1 AND session_id = $2 AND last_seq = $3 AND commit_id = $4",
        rows.key.tenant.as_str(),
        rows.key.id.as_str(),
        rows.commit.seq,
        rows.commit.commit_id,
        rows.new_claim.as_ref().map(|claim| claim.id.as_str()),
        rows.new_claim.as_ref().and_then(|claim| claim.owner.as_deref()),
    );
    Ok(found.fetch_optional(db).await?.map(|fence| fence.map(Fence)))
}

async fn require_fence(db: &mut PgConnection, fence: Fence) -> Result<()> {
    let held = sqlx::query_scalar!("SELECT fence FROM executions WHERE fence = $1", fence.0);
    held.fetch_optional(db).await?.map(drop).ok_or(Error::Fenced)
}
