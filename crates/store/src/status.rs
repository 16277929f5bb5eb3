//! The cluster's counts. Each costs as much as it counts, however many sessions are idle.

use rewake_api::v1;
use sqlx::PgConnection;

use crate::{Result, Store, columns::timestamp};

pub struct ClusterStatus {
    pub counts: v1::GetStatusResponse,
    /// By the database's clock. 0 if nothing is due.
    pub oldest_due_seconds: f64,
    /// The same for the sessions that wait for a provider.
    pub oldest_waiting_seconds: f64,
    /// The same for the calls that wait for a worker.
    pub oldest_pool_call_seconds: f64,
    /// The same for the deliveries that are being tried, and for the schedules that are due.
    pub oldest_delivery_seconds: f64,
    pub oldest_schedule_seconds: f64,
}

impl Store {
    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        let counts = sqlx::query!(
            r#"SELECT (SELECT count(*) FROM runners WHERE expires_at > now()) AS "runners!",
                      running AS "running!", expired AS "expired!", due AS "due!", oldest_due,
                      due_schedules AS "due_schedules!", oldest_schedule,
                      (SELECT count(*) FROM signals WHERE kind = 'erase_subject') AS "erasures!",
                      (SELECT count(*) FROM signals) AS "signals!", over_budget AS "over_budget!",
                      parked AS "parked!", waiting AS "waiting!", oldest_waiting, date_part('epoch', now()) AS "now!",
                      quarantined + (SELECT count(*) FROM recoveries WHERE quarantine_reason IS NOT NULL)
                          AS "quarantined!"
               FROM (SELECT count(*) FILTER (WHERE quarantine_reason IS NULL AND lease_ends_at >= now()) AS running,
                            count(*) FILTER (WHERE quarantine_reason IS NULL AND lease_ends_at < now()) AS expired,
                            count(quarantine_reason) AS quarantined
                     FROM executions) AS claims,
                    (SELECT count(*) AS due, date_part('epoch', min(falls_due_at)) AS oldest_due
                     FROM wakes WHERE falls_due_at <= now()) AS backlog,
                    (SELECT count(*) AS due_schedules, date_part('epoch', min(due_at)) AS oldest_schedule
                     FROM schedules WHERE due_at <= now() AND NOT paused) AS timetable,
                    (SELECT count(*) AS parked, count(waiting_since) AS waiting,
                            (SELECT count(*) FROM sessions WHERE waits_for = 'budget') AS over_budget,
                            date_part('epoch', min(waiting_since)) AS oldest_waiting
                     FROM sessions WHERE waits_for IS NOT NULL) AS waits"#
        );
        let pools = sqlx::query!(
            r#"SELECT tenant AS "tenant!", pool AS "pool!", coalesce(workers, 0) AS "workers!",
                      coalesce(running, 0) AS "running!", coalesce(waiting, 0) AS "waiting!", oldest, tools[:10] AS tools
               FROM (SELECT tenant, pool, count(claim_id) AS running, count(*) - count(claim_id) AS waiting,
                            date_part('epoch', min(created_at) FILTER (WHERE claim_id IS NULL)) AS oldest,
                            array_agg(DISTINCT tool) FILTER (WHERE claim_id IS NULL) AS tools
                     FROM open_calls WHERE pool IS NOT NULL GROUP BY tenant, pool) AS calls
                    FULL JOIN (SELECT tenant, pool, count(*) AS workers FROM workers WHERE expires_at > now()
                               GROUP BY tenant, pool) AS serving USING (tenant, pool)
               ORDER BY waiting DESC NULLS LAST, tenant, pool LIMIT 1000"#
        );
        // A dead endpoint can have millions of deliveries, so these counts have a limit.
        let webhooks = sqlx::query!(
            r#"SELECT name, waiting.count AS "waiting!", given_up.count AS "failed!", date_part('epoch', waiting.since) AS oldest,
                      coalesce(waiting.errors[1], given_up.errors[1], '') AS "error!"
               FROM webhooks,
                    LATERAL (SELECT count(*), min(since) AS since, array_agg(error) FILTER (WHERE error <> '' AND n <= 100) AS errors
                             FROM (SELECT since, error, row_number() OVER (ORDER BY id) AS n FROM deliveries
                                   WHERE webhook = name AND NOT failed ORDER BY id LIMIT 100000) AS it) AS waiting,
                    LATERAL (SELECT count(*), array_agg(error) FILTER (WHERE n = 1) AS errors
                             FROM (SELECT error, row_number() OVER (ORDER BY id) AS n FROM deliveries
                                   WHERE webhook = name AND failed ORDER BY id LIMIT 100000) AS it) AS given_up
               WHERE name = ANY ($1) ORDER BY name"#,
            &self.0.config.webhooks.keys().cloned().collect::<Vec<_>>(),
        );
        let runners = sqlx::query!(
            r#"SELECT id, url, draining, coalesce(sessions, 0) AS "sessions!"
               FROM runners LEFT JOIN (SELECT owner, count(*) AS sessions FROM executions GROUP BY owner) AS held ON owner = id
               WHERE expires_at > now() ORDER BY id LIMIT 1000"#
        );
        let all = async |db: &mut PgConnection| {
            Ok((
                counts.fetch_one(&mut *db).await?,
                pools.fetch_all(&mut *db).await?,
                webhooks.fetch_all(&mut *db).await?,
                runners.fetch_all(db).await?,
            ))
        };
        let (row, pools, webhooks, runners) = self.database().run_list(all).await?;
        let capped = |count: i64| i32::try_from(count).unwrap_or(i32::MAX);
        let age = |since: Option<f64>| since.map_or(0.0, |since| (row.now - since).max(0.0));
        let oldest_pool_call_seconds = pools.iter().map(|pool| age(pool.oldest)).fold(0.0, f64::max);
        let pools = pools.into_iter().map(|pool| v1::PoolStatus {
            tenant: pool.tenant,
            pool: pool.pool,
            workers: capped(pool.workers),
            running_calls: capped(pool.running),
            waiting_calls: capped(pool.waiting),
            oldest_waiting_time: pool.oldest.map(timestamp),
            waiting_tools: pool.tools.unwrap_or_default(),
        });
        let oldest_delivery_seconds = webhooks.iter().map(|webhook| age(webhook.oldest)).fold(0.0, f64::max);
        let webhooks = webhooks.into_iter().map(|webhook| v1::WebhookStatus {
            name: webhook.name,
            waiting: capped(webhook.waiting),
            oldest_waiting_time: webhook.oldest.map(timestamp),
            failed: capped(webhook.failed),
            error: webhook.error,
        });
        Ok(ClusterStatus {
            oldest_delivery_seconds,
            oldest_schedule_seconds: age(row.oldest_schedule),
            oldest_pool_call_seconds,
            counts: v1::GetStatusResponse {
                runners: capped(row.runners),
                running: capped(row.running),
                expired: capped(row.expired),
                due: capped(row.due),
                oldest_due_time: row.oldest_due.map(timestamp),
                quarantined: capped(row.quarantined),
                parked: capped(row.parked),
                waiting: capped(row.waiting),
                oldest_waiting_time: row.oldest_waiting.map(timestamp),
                pools: pools.collect(),
                over_budget: capped(row.over_budget),
                signals: capped(row.signals),
                webhooks: webhooks.collect(),
                due_schedules: capped(row.due_schedules),
                oldest_due_schedule_time: row.oldest_schedule.map(timestamp),
                erasures: capped(row.erasures),
                runner_statuses: runners
                    .into_iter()
                    .map(|it| v1::RunnerStatus {
                        id: it.id,
                        url: it.url,
                        draining: it.draining,
                        sessions: capped(it.sessions),
                    })
                    .collect(),
            },
            oldest_due_seconds: age(row.oldest_due),
            oldest_waiting_seconds: age(row.oldest_waiting),
        })
    }
}
