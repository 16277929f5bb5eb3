//! A session's state, read from its cached copy or folded from the log.

use rewake_api::v1::Event;
use rewake_session::{InputId, Seq, SessionKey, State};
use sqlx::PgConnection;

use crate::{Error, Result, Store, batch::Statement, encoding, refold::Refold};

/// A load brings the end of the log along only if that has this many events at most,
const TAIL_EVENTS: i64 = 16;
/// and no commit larger than this.
const TAIL_COMMIT_BYTES: i32 = 8 * 1024;

/// A session as it was when it was read. [`Store::commit`] moves it forward.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub key: SessionKey,
    pub state: State,
}

/// A session to load, and what else to look up in the same round trip.
pub(crate) struct Wanted {
    key: SessionKey,
    input: Option<InputId>,
    events_after: Option<Seq>,
}

pub(crate) struct Loaded {
    seq: Option<i64>,
    format: Option<i32>,
    state: Option<Vec<u8>>,
    input_exists: bool,
    tail: Option<Vec<Vec<u8>>>,
}

#[derive(Clone)]
pub(crate) struct Load;

impl Statement for Load {
    type Item = Wanted;
    type Answer = Loaded;

    fn bytes(wanted: &Wanted) -> usize {
        wanted.events_after.map_or(0, |_| TAIL_COMMIT_BYTES as usize)
    }

    async fn run(&self, db: &mut PgConnection, batch: &[Wanted]) -> Result<Vec<Loaded>> {
        let (tenants, ids, inputs, afters): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = batch
            .iter()
            .map(|Wanted { key, input, events_after }| {
                (
                    key.tenant.as_str(),
                    key.id.as_str(),
                    input.as_ref().map(InputId::as_str),
                    events_after.map(|seq| seq.0),
                )
            })
            .collect();
        let load = sqlx::query_as!(
            Loaded,
            r#"SELECT seq AS "seq?", format AS "format?", cached_state AS "state?",
                      input IS NOT NULL AND EXISTS (SELECT FROM inputs
                                                    WHERE tenant = k.tenant AND subject = s.subject AND id = input OFFSET 0)
                          AS "input_exists!",
                      CASE WHEN seq - after BETWEEN 1 AND $5::bigint THEN ARRAY (
                          SELECT events FROM log
                          WHERE tenant = k.tenant AND session_id = k.id AND last_seq > after AND octet_length(events) <= $6
                          ORDER BY last_seq)
                      END AS tail
               FROM unnest($1::text[], $2::text[], $3::text[], $4::bigint[]) WITH ORDINALITY AS k(tenant, id, input, after, n)
               LEFT JOIN LATERAL (SELECT seq, format, cached_state, subject FROM sessions
                                  WHERE tenant = k.tenant AND id = k.id AND status <> 'deleted' OFFSET 0) AS s ON true
               ORDER BY n"#,
            tenants as _,
            ids as _,
            inputs as _,
            afters as _,
            TAIL_EVENTS,
            TAIL_COMMIT_BYTES,
        );
        Ok(load.fetch_all(db).await?)
    }
}

impl Store {
    pub async fn load(&self, key: &SessionKey) -> Result<Snapshot> {
        Ok(self.load_with(Wanted { key: key.clone(), input: None, events_after: None }).await?.0)
    }

    /// Loads a session and says whether any of its subject's sessions has the input `id`.
    pub async fn load_for_input(&self, key: &SessionKey, id: &InputId) -> Result<(Snapshot, bool)> {
        let wanted = Wanted { key: key.clone(), input: Some(id.clone()), events_after: None };
        self.load_with(wanted).await.map(|(session, loaded)| (session, loaded.input_exists))
    }

    /// Loads a session with its events after `after` if they are few and small, and else with none.
    pub async fn load_with_tail(&self, key: &SessionKey, after: Seq) -> Result<(Snapshot, Vec<Event>)> {
        let wanted = Wanted { key: key.clone(), input: None, events_after: Some(after) };
        let (session, loaded) = self.load_with(wanted).await?;
        let mut tail = Vec::new();
        // Whoever finds the tail missing reads the log, and is told there if it is damaged.
        let is_readable =
            loaded.tail.iter().flatten().all(|commit| encoding::decode(commit, &mut tail).is_ok());
        tail.retain(|event| event.seq > after.0);
        if !is_readable
            || !tail.iter().map(|event| event.seq).eq((after.0..session.state.seq.0).map(|seq| seq + 1))
        {
            tail.clear();
        }
        Ok((session, tail))
    }

    async fn load_with(&self, wanted: Wanted) -> Result<(Snapshot, Loaded)> {
        let key = wanted.key.clone();
        let mut loaded = self.0.loads.submit(wanted).await?;
        let ((seq, format), cached) =
            loaded.seq.zip(loaded.format).zip(loaded.state.take()).ok_or_else(|| Error::no_session(&key))?;
        let state = self.finish_refold(&key, Refold::start(seq, format, cached)?).await?;
        Ok((Snapshot { key, state }, loaded))
    }

    /// Each stretch has the time limit to itself, so a log of any length gets folded.
    pub(crate) async fn finish_refold(&self, key: &SessionKey, mut refold: Refold) -> Result<State> {
        while !refold.is_done() {
            self.database().run(async |db| refold.advance(db, key).await).await?;
        }
        Ok(refold.into_state())
    }

    /// Renews the cached state before a transaction needs it: progress made in one that times out would be lost.
    pub(crate) async fn refresh_state(&self, key: &SessionKey) -> Result<()> {
        match self.load(key).await {
            Ok(_) | Err(Error::Damaged(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// Takes the session's lock, which lasts until the transaction ends.
pub(crate) async fn lock(db: &mut PgConnection, key: &SessionKey) -> Result<State> {
    let row = sqlx::query!(
        "SELECT seq, format, cached_state FROM sessions
         WHERE tenant = $1 AND id = $2 AND status <> 'deleted' FOR NO KEY UPDATE",
        key.tenant.as_str(),
        key.id.as_str(),
    );
    let row = row.fetch_optional(&mut *db).await?.ok_or_else(|| Error::no_session(key))?;
    let mut refold = Refold::start(row.seq, row.format, row.cached_state)?;
    while !refold.is_done() {
        refold.advance(db, key).await?;
    }
    Ok(refold.into_state())
}
