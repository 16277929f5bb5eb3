//! Removing what has been kept for long enough. Each operation takes one small batch.

use std::time::Duration;

use rewake_session::{SessionKey, Signal, TenantId};
use serde_json::json;
use sqlx::PgConnection;

use crate::{
    Error, Result, Snapshot, Store, StoredSignal, TimeCursor, deletion::erase, page::time_cursor,
    refold::Refold,
};

const SESSION_BATCH: i64 = 100;
const ROW_BATCH: i64 = 2000;
/// Longer than a runner keeps a session in memory.
const RUNNERS_MEMORY: Duration = Duration::from_secs(600);

/// A session with no caller, and the time since its last event.
pub struct Idler {
    pub session: Snapshot,
    pub idle: Duration,
}

impl Store {
    /// A page of the sessions that have been idle for this long, and where the next page begins. It may be empty.
    pub async fn idlers(
        &self,
        tenant: &TenantId,
        least: Duration,
        (after_micros, after_ordinal): TimeCursor,
    ) -> Result<(Vec<Idler>, Option<TimeCursor>)> {
        let rows = sqlx::query!(
            r#"SELECT id, ordinal, seq, format, date_part('epoch', active_at) AS "active!",
                      date_part('epoch', now() - updated_at) AS "idle!",
                      CASE WHEN status = 'idle' AND updated_at < now() - make_interval(secs => $2) THEN cached_state END AS state
               FROM sessions
               WHERE tenant = $1 AND caller_id IS NULL AND deleted_at IS NULL AND active_at < now() - make_interval(secs => $2)
                 AND (active_at, ordinal) > (to_timestamp($3), $4)
               ORDER BY active_at, ordinal LIMIT $5"#,
            tenant.as_str(),
            least.as_secs_f64(),
            after_micros as f64 / 1e6,
            after_ordinal,
            SESSION_BATCH,
        );
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        let next = rows.get(SESSION_BATCH as usize - 1).map(|last| time_cursor(last.active, last.ordinal));
        let mut idlers = Vec::new();
        for row in rows {
            let (key, Some(cached)) = (SessionKey::new(tenant.as_str(), &row.id), row.state) else {
                continue;
            };
            match async { self.finish_refold(&key, Refold::start(row.seq, row.format, cached)?).await }.await
            {
                Ok(state) => idlers.push(Idler {
                    session: Snapshot { key, state },
                    idle: Duration::from_secs_f64(row.idle),
                }),
                // Nobody here can tell whether it has work.
                Err(Error::Damaged(_) | Error::Newer(_) | Error::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok((idlers, next))
    }

    /// Erases sessions, each given with its limit. It spares one that has changed since it was read, that a schedule will
    /// prompt, or that has a session below it which is not as idle. Returns how many it erased.
    pub async fn expire_sessions(
        &self,
        tenant: &TenantId,
        mut expired: Vec<(Idler, Duration)>,
    ) -> Result<usize> {
        let (ids, seqs, limits): (Vec<_>, Vec<_>, Vec<_>) = expired
            .iter()
            .map(|(Idler { session, .. }, limit)| {
                (session.key.id.to_string(), session.state.seq.0, limit.as_secs_f64())
            })
            .collect();
        let lock = sqlx::query_scalar!(
            r#"SELECT s.id FROM unnest($2::text[], $3::bigint[], $4::float8[]) AS e(id, seq, idle),
                    LATERAL (SELECT id FROM sessions WHERE tenant = $1 AND id = e.id AND seq = e.seq FOR UPDATE SKIP LOCKED) AS s
               WHERE NOT EXISTS (
                   WITH RECURSIVE tree AS (
                       SELECT e.id COLLATE "C" AS id, false AS is_busy
                       UNION ALL
                       SELECT child.* FROM tree,
                              LATERAL (SELECT id, status <> 'idle' OR updated_at >= now() - make_interval(secs => e.idle)
                                       FROM sessions WHERE tenant = $1 AND caller_id = tree.id OFFSET 0) AS child)
                   SELECT FROM tree
                   WHERE is_busy OR EXISTS (SELECT FROM schedules
                                            WHERE tenant = $1 AND target_id = tree.id AND due_at IS NOT NULL OFFSET 0))"#,
            tenant.as_str(),
            &ids,
            &seqs,
            &limits,
        );
        let expire = async |db: &mut PgConnection| {
            let mut transaction = self.database().begin(db).await?;
            let locked = lock.fetch_all(&mut *transaction).await?;
            expired.retain(|(idler, _)| locked.iter().any(|id| idler.session.key.id == *id));
            let recent = expired.iter().filter(|(idler, _)| idler.idle < RUNNERS_MEMORY);
            let signals: Vec<_> = recent
                .map(|(idler, _)| StoredSignal::new(tenant, Signal::Forget(idler.session.key.id.clone())))
                .collect();
            for signal in &signals {
                signal.insert(&mut transaction).await?;
            }
            let sessions: Vec<_> = expired.into_iter().map(|(idler, _)| idler.session).collect();
            erase(&mut transaction, tenant, &sessions, json!({ "retention": true })).await?;
            transaction.commit().await?;
            Ok((sessions.len(), signals))
        };
        let (count, signals) = self.database().run(expire).await?;
        signals.iter().for_each(|signal| self.0.outbox.post(signal));
        Ok(count)
    }

    /// Returns whether more may be left, as the others below do. What a budget counts moves into its subtotal first.
    pub async fn expire_usage(&self, tenant: &TenantId, age: Duration) -> Result<bool> {
        let expire = sqlx::query!(
            "WITH edge AS (
                 SELECT max(created_at) + interval '1 microsecond' AS until
                 FROM (SELECT created_at FROM usage WHERE tenant = $1 AND created_at < now() - make_interval(secs => $2)
                       ORDER BY created_at LIMIT $3) AS oldest
             ), counted AS (
                 SELECT holder.scope, holder.id, period, s.period_start,
                        s.tokens + coalesce(sum(c.tokens) FILTER (WHERE created_at >= s.until), 0) AS tokens,
                        s.cost + coalesce(sum(c.cost) FILTER (WHERE created_at >= s.until), 0) AS cost
                 FROM charges AS c,
                      LATERAL (VALUES ('tenant', ''), ('subject', nullif(c.subject, '')),
                                      ('session', coalesce(root_id, session_id))) AS holder(scope, id),
                      LATERAL (SELECT period FROM budgets WHERE tenant = $1 AND scope = holder.scope AND id = holder.id
                               UNION
                               SELECT period FROM budgets
                               WHERE tenant = $1 AND scope = 'each_subject' AND holder.scope = 'subject' AND holder.id <> '') AS b,
                      LATERAL subtotal_of($1, holder.scope, holder.id, period) AS s
                 WHERE c.tenant = $1 AND created_at < (TABLE edge) AND s.until < (TABLE edge)
                 GROUP BY holder.scope, holder.id, period, s.period_start, s.tokens, s.cost
             ), kept AS (
                 INSERT INTO subtotals SELECT $1, scope, id, period, period_start, (TABLE edge), tokens, cost FROM counted
                 ORDER BY scope, id, period
                 ON CONFLICT (tenant, scope, id, period) DO UPDATE
                 SET period_start = excluded.period_start, until = excluded.until, tokens = excluded.tokens, cost = excluded.cost
                 WHERE (excluded.period_start, excluded.until) > (subtotals.period_start, subtotals.until)
             )
             DELETE FROM usage WHERE tenant = $1 AND created_at < (TABLE edge)",
            tenant.as_str(),
            age.as_secs_f64(),
            ROW_BATCH,
        );
        self.database()
            .run(async |db| Ok(expire.execute(db).await?.rows_affected() >= ROW_BATCH as u64))
            .await
    }

    /// It spares one that a schedule names, which would otherwise prompt whoever took the id next.
    pub async fn expire_deleted_ids(&self, age: Duration) -> Result<bool> {
        let expire = sqlx::query!(
            "DELETE FROM sessions WHERE ctid = ANY (ARRAY (
                 SELECT ctid FROM sessions AS s
                 WHERE deleted_at < now() - make_interval(secs => $1)
                   AND NOT EXISTS (SELECT FROM schedules WHERE tenant = s.tenant AND target_id = s.id)
                 LIMIT $2 FOR UPDATE SKIP LOCKED))",
            age.as_secs_f64(),
            ROW_BATCH,
        );
        self.database()
            .run(async |db| Ok(expire.execute(db).await?.rows_affected() >= ROW_BATCH as u64))
            .await
    }

    /// Those that have no time left to fire at.
    pub async fn expire_schedules(&self, age: Duration) -> Result<bool> {
        let expire = sqlx::query!(
            "DELETE FROM schedules WHERE ctid = ANY (ARRAY (
                 SELECT ctid FROM schedules WHERE due_at IS NULL AND fired_at < now() - make_interval(secs => $1)
                 LIMIT $2 FOR UPDATE SKIP LOCKED))",
            age.as_secs_f64(),
            ROW_BATCH,
        );
        self.database()
            .run(async |db| Ok(expire.execute(db).await?.rows_affected() >= ROW_BATCH as u64))
            .await
    }

    /// The feed is cut from its start only, and not past what a webhook has yet to queue.
    pub async fn expire_notices(&self, age: Duration) -> Result<bool> {
        let expire = sqlx::query!(
            "WITH turn AS (SELECT FROM feed FOR UPDATE SKIP LOCKED),
                  oldest AS MATERIALIZED (SELECT id, created_at FROM notices WHERE EXISTS (TABLE turn) ORDER BY id LIMIT $2),
                  edge AS (SELECT max(id) AS id FROM oldest
                           WHERE id < ALL (SELECT min(id) FROM oldest WHERE created_at >= now() - make_interval(secs => $1)
                                           HAVING count(*) > 0)
                             AND id <= ALL (SELECT queued_through FROM webhooks)),
                  noted AS (UPDATE feed SET trimmed_through = edge.id FROM edge WHERE edge.id > trimmed_through)
             DELETE FROM notices WHERE id <= (TABLE edge)",
            age.as_secs_f64(),
            ROW_BATCH,
        );
        self.database()
            .run(async |db| Ok(expire.execute(db).await?.rows_affected() >= ROW_BATCH as u64))
            .await
    }

    /// Those that were given up this long ago, and all of a webhook that no configuration has had for as long.
    pub async fn expire_deliveries(&self, age: Duration, configured: &[String]) -> Result<bool> {
        let expire = sqlx::query!(
            "WITH gone AS (SELECT name FROM webhooks WHERE seen_at < now() - make_interval(secs => $1) AND name <> ALL ($3)),
                  emptied AS (DELETE FROM webhooks WHERE name IN (TABLE gone)
                              AND NOT EXISTS (SELECT FROM deliveries WHERE webhook = name OFFSET 0))
             DELETE FROM deliveries WHERE ctid = ANY (ARRAY (
                 (SELECT ctid FROM deliveries
                  WHERE webhook = ANY ($3) AND failed AND since < now() - make_interval(secs => $1) LIMIT $2)
                 UNION ALL
                 (SELECT ctid FROM deliveries WHERE webhook = ANY (ARRAY (TABLE gone)) LIMIT $2)))",
            age.as_secs_f64(),
            ROW_BATCH,
            configured,
        );
        self.database()
            .run(async |db| Ok(expire.execute(db).await?.rows_affected() >= ROW_BATCH as u64))
            .await
    }
}
