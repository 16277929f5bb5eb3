//! Reading a session's log.

use rewake_api::{limits::PAGE_BYTES, v1::Event};
use rewake_session::{Seq, SessionKey};
use sqlx::PgConnection;

use crate::{
    Error, Page, PageRequest, Result, Store, columns::key_columns, encoding::decode, page::PageBuilder,
};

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
        if events.last().is_some_and(|event| event.seq >= through.0) {
            break;
        }
    }
    events.retain(|event| after.0 < event.seq && event.seq <= through.0);
    if events.is_empty() || events.iter().zip(after.next().0..).any(|(event, expected)| event.seq != expected)
    {
        if is_deleted(db, key).await? {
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

    /// How far each of these logs reaches. A session that does not exist gives `None`.
    pub async fn positions(&self, keys: &[SessionKey]) -> Result<Vec<Option<Position>>> {
        let (tenants, ids) = key_columns(keys);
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

pub(crate) async fn is_deleted(db: &mut PgConnection, key: &SessionKey) -> Result<bool> {
    let status = sqlx::query_scalar!(
        "SELECT status FROM sessions WHERE tenant = $1 AND id = $2",
        key.tenant.as_str(),
        key.id.as_str()
    );
    Ok(status.fetch_optional(db).await?.is_some_and(|status| status == "deleted"))
}
