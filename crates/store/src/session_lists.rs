//! Listing sessions. Indexes find the candidates, and each one's state has the last word.

use std::time::{Duration, Instant};

use prost_types::Timestamp;
use rewake_api::v1::{self, ErrorReason, Outcome, SessionStatus, WaitReason};
use rewake_session::{SessionKey, State, TenantId};
use sqlx::{PgConnection, types::Json};

use crate::{
    Error, Page, PageRequest, Result, Store,
    columns::{epoch_seconds, status_name, stop_name, wait_name},
    page::{PageBuilder, TimeCursor, time_cursor},
    sessions::{StoredSession, TextMap},
};

/// For the filters that have no index, a page looks at sessions in slices, one to a statement.
const SLICE_ROWS: i64 = 5_000;
const MOST_SLICES: usize = 20;
/// No slice starts after this, so a busy or cold database gives a short page and not a timeout.
const SCAN_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct SessionFilter {
    pub status: Option<SessionStatus>,
    pub subject: Option<String>,
    pub labels: TextMap,
    pub with_children: bool,
    /// In place of the order of their creation.
    pub by_activity: bool,
    /// Only this session's children.
    pub caller: Option<String>,
    pub outcome: Option<Outcome>,
    pub reason: Option<ErrorReason>,
    /// The period in which the last turn failed or was interrupted.
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub waits_for: Option<WaitReason>,
    /// These two have an index only with `by_activity`.
    pub active_start: Option<Timestamp>,
    pub active_end: Option<Timestamp>,
    /// These two have no index.
    pub search: Option<String>,
    pub agent: Option<String>,
}

impl SessionFilter {
    /// Whether it has a condition that no index serves.
    fn scans(&self) -> bool {
        let has_period = self.active_start.or(self.active_end).is_some();
        self.search.is_some() || self.agent.is_some() || (has_period && !self.by_activity)
    }

    /// What no column says for certain.
    fn admits(&self, session: &v1::Session) -> bool {
        let reason = session.last_error.as_ref().map(v1::Error::reason);
        self.outcome.is_none_or(|outcome| outcome == session.last_outcome())
            && self.agent.as_deref().is_none_or(|agent| agent == rewake_api::unpinned(&session.agent).0)
            && (self.reason.is_none() || self.reason == reason)
            && (self.start.or(self.end).is_none() || reason.is_some())
            && (self.status != Some(SessionStatus::Unreadable)
                || session.status() == SessionStatus::Unreadable)
    }
}

impl Store {
    /// Newest first.
    pub async fn list_sessions(
        &self,
        tenant: &TenantId,
        filter: &SessionFilter,
        request: &PageRequest<TimeCursor>,
    ) -> Result<Page<v1::Session, TimeCursor>> {
        let (mut page, mut slice, started) = (PageBuilder::new(request), request.clone(), Instant::now());
        for _ in 0..MOST_SLICES {
            let rows = self.candidates(tenant, filter, &slice).await?;
            let has_spare_row = rows.len() > request.size;
            let has_more = has_spare_row || rows.last().is_some_and(|row| row.ends_scan.is_some());
            for row in rows.into_iter().take(request.size) {
                let position = time_cursor(row.active, row.ordinal);
                slice.after = Some(position);
                let described = if row.ends_scan == Some(false) {
                    None
                } else {
                    self.describe_listed(tenant, row).await?
                };
                match described.filter(|session| filter.admits(session)) {
                    Some(session) => {
                        if !page.fill([(position, session)]) {
                            return Ok(page.finish());
                        }
                    }
                    None => page.skip_to(position),
                }
            }
            if !has_more {
                return Ok(page.finish());
            }
            if has_spare_row || started.elapsed() > SCAN_TIME {
                break;
            }
        }
        page.more_follow();
        Ok(page.finish())
    }

    /// No index can cover `status`, which every commit changes. So sessions that are due, running or quarantined
    /// are looked up from the small tables that have a row for each. The plan is made for the values given, which
    /// leaves one branch of the union. A condition inside the first would hide its order from the planner.
    /// `sessions_by_activity` asks for `active_at IS NOT NULL`, which Postgres infers from `<=` and not from comparing
    /// rows. Versions from 17 on drop the condition itself, since the column cannot be null.
    async fn candidates(
        &self,
        tenant: &TenantId,
        filter: &SessionFilter,
        request: &PageRequest<TimeCursor>,
    ) -> Result<Vec<StoredSession>> {
        let rows = sqlx::query_as!(
            StoredSession,
            r#"SELECT id AS "id!", ordinal AS "ordinal!", subject AS "subject!", labels AS "labels!: _",
                      context AS "context!: _", parent_id, seq AS "seq!", format AS "format!",
                      cached_state AS "cached_state!", date_part('epoch', created_at) AS "created!",
                      date_part('epoch', updated_at) AS "updated!", date_part('epoch', stopped_at) AS stopped,
                      title AS "title!", date_part('epoch', active_at) AS "active!",
                      CASE WHEN number = $18 THEN is_match END AS ends_scan
               FROM (SELECT *, row_number() OVER () AS number,
                            ($19::text IS NULL OR strpos(lower(title || ' ' || id COLLATE "default"), lower($19)) > 0)
                                AND coalesce(agent = $20::text, true)
                                AND ($16::float8 IS NULL OR active_at >= to_timestamp($16))
                                AND ($17::float8 IS NULL OR active_at < to_timestamp($17)) AS is_match
               FROM (SELECT * FROM (SELECT *, false AS is_looked_up FROM sessions
                     UNION ALL
                     SELECT s.*, true
                     FROM (SELECT session_id FROM wakes WHERE $3::text = 'due' AND tenant = $1 AND falls_due_at <= now()
                           UNION
                           SELECT session_id FROM executions
                           WHERE $3 = 'running' AND tenant = $1 AND quarantine_reason IS NULL
                           UNION
                           SELECT session_id FROM executions
                           WHERE $3 = 'quarantined' AND tenant = $1 AND quarantine_reason IS NOT NULL
                           UNION
                           SELECT session_id FROM recoveries
                           WHERE $3 = 'quarantined' AND tenant = $1 AND quarantine_reason IS NOT NULL) AS work,
                          LATERAL (SELECT * FROM sessions WHERE tenant = $1 AND id = work.session_id OFFSET 0) AS s
                    ) AS candidates
               WHERE is_looked_up = coalesce($3 IN ('due', 'running', 'quarantined'), false)
                 AND tenant = $1 AND deleted_at IS NULL
                 AND CASE WHEN $13 THEN active_at <= to_timestamp($14) AND (active_at, ordinal) < (to_timestamp($14), $2)
                          ELSE ordinal < $2 END
                 AND ($3 IS NULL OR $3 IN ('quarantined', 'unreadable') OR status = $3)
                 AND ($3 IS DISTINCT FROM 'parked' OR waits_for IS NOT NULL)
                 AND ($4::text IS NULL OR subject = $4)
                 AND ($5::jsonb = '{}' OR (labels <> '{}' AND labels @> $5))
                 AND ($6::text IS NULL OR stop_outcome = $6)
                 AND ($7::integer IS NULL OR stop_reason = $7)
                 AND ($8::float8 IS NULL OR stopped_at >= to_timestamp($8))
                 AND ($9::float8 IS NULL OR stopped_at < to_timestamp($9))
                 AND ($11::text IS NULL OR caller_id = $11)
                 AND ($12 OR caller_id IS NULL)
                 AND ($15::text IS NULL OR waits_for = $15)
                 AND (NOT $13 OR $16::float8 IS NULL OR active_at >= to_timestamp($16))
                 AND (NOT $13 OR $17::float8 IS NULL OR active_at < to_timestamp($17))
               ORDER BY CASE WHEN $13 THEN active_at END DESC, ordinal DESC LIMIT $18) AS indexed) AS scanned
               WHERE is_match OR number = $18 LIMIT $10"#,
            tenant.as_str(),
            request.after.map_or(i64::MAX, |(_, ordinal)| ordinal),
            filter.status.map(status_name),
            filter.subject,
            Json(&filter.labels) as _,
            filter.outcome.and_then(stop_name),
            filter.reason.map(i32::from),
            filter.start.map(epoch_seconds),
            filter.end.map(epoch_seconds),
            request.row_limit(),
            filter.caller,
            filter.with_children || filter.caller.is_some(),
            filter.by_activity,
            request.after.map_or(f64::INFINITY, |(micros, _)| micros as f64 / 1e6),
            filter.waits_for.and_then(wait_name),
            filter.active_start.map(epoch_seconds),
            filter.active_end.map(epoch_seconds),
            if filter.scans() { SLICE_ROWS } else { request.row_limit() },
            filter.search,
            filter.agent,
        );
        self.database().run_list(async |db: &mut PgConnection| rows.fetch_all(db).await).await
    }

    /// One session that is damaged, is a newer release's or was deleted just now must not hide the others.
    async fn describe_listed(
        &self,
        tenant: &TenantId,
        mut row: StoredSession,
    ) -> Result<Option<v1::Session>> {
        let key = SessionKey::new(tenant.as_str(), &row.id);
        match row.take_state(self, &key).await {
            Ok(state) => Ok(Some(row.describe(state))),
            Err(Error::Damaged(why)) => {
                tracing::error!(tenant = tenant.as_str(), session = row.id, why, "the session is unreadable");
                let quarantine = self.quarantine_reason(&key).await?;
                let described = row.describe(State { quarantine, ..State::default() });
                Ok(Some(v1::Session { status: SessionStatus::Unreadable.into(), ..described }))
            }
            Err(Error::Newer(_)) => Ok(Some(v1::Session {
                status: SessionStatus::Unreadable.into(),
                ..row.describe(State::default())
            })),
            Err(error) if error.reason() == ErrorReason::SessionNotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}
