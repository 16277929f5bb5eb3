//! One tenant's counts, and the list of tenants.

use prost_types::Timestamp;
use rewake_api::v1::{self, Outcome};
use rewake_session::TenantId;
use sqlx::PgConnection;

use crate::{
    PageRequest, Result, Store,
    columns::{epoch_seconds, timestamp, wait_named},
};

const COUNTED_NOTICES: i64 = 200_000;

impl Store {
    pub async fn overview(&self, tenant: &TenantId, start: Timestamp, by_day: bool) -> Result<v1::Overview> {
        let (tenant, start) = (tenant.as_str(), epoch_seconds(start));
        let counts = sqlx::query!(
            r#"SELECT count(*) FILTER (WHERE quarantine_reason IS NULL) AS "running!",
                      count(quarantine_reason) + (SELECT count(*) FROM recoveries WHERE tenant = $1 AND quarantine_reason IS NOT NULL)
                          AS "quarantined!",
                      (SELECT count(*) FROM wakes WHERE tenant = $1 AND falls_due_at <= now()) AS "due!",
                      (SELECT date_part('epoch', min(falls_due_at)) FROM wakes
                       WHERE tenant = $1 AND falls_due_at <= now()) AS oldest_due,
                      (SELECT count(*) FROM sessions
                       WHERE tenant = $1 AND stop_outcome = 'failed' AND stopped_at >= to_timestamp($2)) AS "failed!"
               FROM executions WHERE tenant = $1"#,
            tenant,
            start,
        );
        let waits = sqlx::query!(
            r#"SELECT waits_for AS "reason!", count(*) AS "sessions!" FROM sessions
               WHERE tenant = $1 AND waits_for IS NOT NULL GROUP BY waits_for ORDER BY waits_for"#,
            tenant,
        );
        // Those before the start are counted too, as one group, to tell whether the limit was reached.
        let periods = sqlx::query!(
            r#"SELECT CASE WHEN created_at >= to_timestamp($2) THEN date_part('epoch', date_trunc($3, created_at, 'UTC')) END AS start,
                      count(*) AS "notices!", date_part('epoch', min(created_at)) AS "oldest!",
                      count(*) FILTER (WHERE outcome = $5) AS "answered!", count(*) FILTER (WHERE outcome = $6) AS "failed!",
                      count(*) FILTER (WHERE outcome = $7) AS "interrupted!"
               FROM (SELECT created_at, outcome FROM notices WHERE tenant >= $1 AND tenant <= $1
                     ORDER BY tenant DESC, id DESC LIMIT $4) AS newest
               GROUP BY 1 ORDER BY 1 NULLS FIRST"#,
            tenant,
            start,
            if by_day { "day" } else { "hour" },
            COUNTED_NOTICES,
            Outcome::Answered as i32,
            Outcome::Failed as i32,
            Outcome::Interrupted as i32,
        );
        let all = async |db: &mut PgConnection| {
            Ok((
                counts.fetch_one(&mut *db).await?,
                waits.fetch_all(&mut *db).await?,
                periods.fetch_all(db).await?,
            ))
        };
        let (counts, waits, periods) = self.database().run_list(all).await?;
        let is_cut = periods.iter().map(|period| period.notices).sum::<i64>() == COUNTED_NOTICES;
        Ok(v1::Overview {
            running: counts.running,
            due: counts.due,
            oldest_due_time: counts.oldest_due.map(timestamp),
            quarantined: counts.quarantined,
            failed: counts.failed,
            parked: waits
                .into_iter()
                .map(|it| v1::WaitCount { reason: wait_named(&it.reason).into(), sessions: it.sessions })
                .collect(),
            counted_from_time: periods
                .first()
                .filter(|first| is_cut && first.start.is_some())
                .map(|first| timestamp(first.oldest)),
            periods: (periods
                .into_iter()
                .filter(|it| it.start.is_some() && it.answered + it.failed + it.interrupted > 0))
            .map(|it| v1::TurnCount {
                start_time: it.start.map(timestamp),
                answered: it.answered,
                failed: it.failed,
                interrupted: it.interrupted,
            })
            .collect(),
            providers: self.0.config.providers.keys().cloned().collect(),
        })
    }

    /// By name.
    pub async fn list_tenants(&self, request: &PageRequest<String>) -> Result<Vec<String>> {
        let tenants = sqlx::query_scalar!(
            r#"WITH RECURSIVE found(name) AS (
                   SELECT $1::text COLLATE "C"
                   UNION ALL
                   SELECT least((SELECT min(tenant) FROM sessions WHERE tenant > found.name),
                                (SELECT min(tenant) FROM usage WHERE tenant > found.name),
                                (SELECT min(tenant) FROM api_keys WHERE tenant > found.name))
                   FROM found WHERE name IS NOT NULL)
               SELECT name AS "name!" FROM found WHERE name > $1 LIMIT $2"#,
            request.after.as_deref().unwrap_or_default(),
            request.size as i64,
        );
        self.database().run(async |db| Ok(tenants.fetch_all(db).await?)).await
    }
}
