//! Reading a session's log.

use rewake_api::{limits::PAGE_BYTES, v1::Event};
use rewake_session::{Seq, SessionKey, Transcript};
use sqlx::PgConnection;

use crate::{Error, Page, PageRequest, Result, Snapshot, Store, encoding::decode, page::PageBuilder};

/// The most commits that one read fetches.
const COMMITS_PER_READ: i64 = 500;

/// How far a log reaches.
#[derive(Clone, Copy, Debug)]
pub enum Position {
    At(Seq),
    Deleted,
}

/// Reads the next events in `(after, through]`, which the log is known to reach: at least one, and about a
/// page at most.
pub(crate) async fn read_known(
    db: &mut PgConnection,
    key: &SessionKey,
    after: Seq,
    through: Seq,
) -> Result<Vec<Event>> {
    let commits = sqlx::query_scalar!(
        r#"SELECT events AS "events!" FROM (
               SELECT last_seq, events, coalesce(sum(octet_length(events)) OVER (
                   ORDER BY last_seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0) AS bytes_before
               FROM log WHERE tenant = $1 AND session_id = $2 AND last_seq > $3
               ORDER BY last_seq LIMIT $4
           ) AS commits WHERE bytes_before < $5 ORDER BY last_seq"#,
        key.tenant.as_str(),
        key.id.as_str(),
        after.0,
        COMMITS_PER_READ.min(through.0 - after.0),
        PAGE_BYTES as i64,
    );
    let mut events = Vec::new();
    for commit in commits.fetch_all(&mut *db).await? {
        decode(&commit, &mut events)?;
    }
    events.retain(|event| after.0 < event.seq && event.seq <= through.0);
    if events.is_empty() || events.iter().zip(after.next().0..).any(|(event, expected)| event.seq != expected)
    {
        if crate::deletion::is_deleted(db, key).await? {
            return Err(Error::no_session(key));
        }
        return Err(Error::Damaged(format!("the log of {key} has a gap after event {after}")));
    }
    Ok(events)
}

impl Store {
    /// The next events after `after`, given that the log reaches `through`: at least one, and about a page.
    pub async fn read_events(&self, key: &SessionKey, after: Seq, through: Seq) -> Result<Vec<Event>> {
        self.database().run(async |db| read_known(db, key, after, through).await).await
    }

    /// A page of the log, given that it reaches `through`.
    pub async fn list_events(
        &self,
        key: &SessionKey,
        through: Seq,
        request: &PageRequest,
    ) -> Result<Page<Event>> {
        let after = Seq(request.after.unwrap_or_default());
        let mut page = PageBuilder::new(request);
        if after < through {
            let events =
                self.read_events(key, after, through.min(Seq(after.0 + request.row_limit()))).await?;
            let reaches_end = events.last().is_some_and(|event| event.seq == through.0);
            if page.fill(events.into_iter().map(|event| (event.seq, event))) && !reaches_end {
                page.more_follow();
            }
        }
        Ok(page.finish())
    }

    /// The event at a position that the log is known to reach.
    pub async fn event_at(&self, key: &SessionKey, seq: Seq) -> Result<Event> {
        Ok(self.read_events(key, seq.previous(), seq).await?.swap_remove(0))
    }

    /// Folds the log into `context` as far as `through`, and gives it the session's first event and instructions.
    ///
    /// A context that is new, or from before the last summary, starts where that summary does.
    pub async fn catch_up(&self, session: &Snapshot, context: &mut Transcript, through: Seq) -> Result<()> {
        let Snapshot { key, state } = session;
        if context.seq() < state.context.after.min(through) {
            *context = Transcript::after(state.context.after.min(through));
        }
        while context.seq() < through {
            self.fold_next(key, context, through).await?;
        }
        if let Some(seq) = state.instructions.filter(|seq| context.instructions(*seq).is_none()) {
            context.recall(&self.event_at(key, seq).await?);
        }
        if context.created().is_none() {
            context.recall(&self.event_at(key, Seq(1)).await?);
        }
        context.drop_summarised();
        Ok(())
    }

    pub(crate) async fn fold_next(
        &self,
        key: &SessionKey,
        transcript: &mut Transcript,
        through: Seq,
    ) -> Result<()> {
        let events = self.read_events(key, transcript.seq(), through).await?;
        self.fold(key, transcript, &events).await
    }

    /// Folds in the transcript's next events, with any earlier content that they refer to.
    pub async fn fold(&self, key: &SessionKey, transcript: &mut Transcript, events: &[Event]) -> Result<()> {
        let mut recalled = None;
        while let Some(seq) = transcript.missing(events) {
            if recalled.replace(seq) == Some(seq) {
                return Err(Error::Damaged(format!(
                    "event {seq} of {key} is not what a later one refers to"
                )));
            }
            transcript.recall(&self.event_at(key, seq).await?);
        }
        Ok(events.iter().try_for_each(|event| transcript.apply(event))?)
    }

    /// How far each of these logs reaches. A session that does not exist gives `None`.
    pub async fn positions(&self, keys: &[SessionKey]) -> Result<Vec<Option<Position>>> {
        let (tenants, ids) = crate::sessions::key_columns(keys);
        let positions = sqlx::query_scalar!(
            "SELECT (SELECT CASE WHEN status = 'deleted' THEN 0 ELSE seq END
                     FROM sessions WHERE tenant = k.tenant AND id = k.id)
             FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS k(tenant, id, n) ORDER BY n",
            &tenants as _,
            &ids as _,
        );
        let positions = self.database().run(async |db| Ok(positions.fetch_all(db).await?)).await?;
        Ok(positions
            .into_iter()
            .map(|seq| seq.map(|seq| if seq == 0 { Position::Deleted } else { Position::At(Seq(seq)) }))
            .collect())
    }
}
