//! Notices on their way to webhooks.

use std::time::Duration;

use rewake_api::v1::{self, Notice};
use rewake_config::Webhook;

use crate::{FeedCursor, Page, PageRequest, Result, Store, columns::timestamp, feed::NoticeColumns};

const QUEUE_BATCH: i64 = 2000;
/// A delivery that was taken and never settled is due again this long after its request must have ended.
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// How one try ended.
pub struct Attempt {
    pub cursor: FeedCursor,
    /// `None` if the endpoint took the notice.
    pub error: Option<String>,
}

impl Store {
    /// Notes that these webhooks are configured. One that is new reads the feed from `start`.
    pub async fn register_webhooks(&self, names: &[String], start: FeedCursor) -> Result<()> {
        let register = sqlx::query!(
            "INSERT INTO webhooks (name, queued_through) SELECT unnest($1::text[]), $2
             ON CONFLICT (name) DO UPDATE SET seen_at = now()",
            names,
            start.id,
        );
        self.database().run(async |db| Ok(register.execute(db).await.map(drop)?)).await
    }

    /// Queues a batch of the notices up to `end` that the webhook has yet to see. Returns whether more are left.
    pub async fn queue_deliveries(&self, name: &str, webhook: &Webhook, end: FeedCursor) -> Result<bool> {
        let kinds: Option<Vec<i32>> =
            webhook.kinds.as_ref().map(|kinds| kinds.iter().map(|it| *it as i32).collect());
        let queue = sqlx::query_scalar!(
            r#"WITH hook AS (SELECT queued_through FROM webhooks WHERE name = $1 AND queued_through < $2 FOR UPDATE SKIP LOCKED),
                    batch AS MATERIALIZED (
                        SELECT n.* FROM hook, LATERAL (SELECT * FROM notices WHERE id > queued_through AND id <= $2
                                                       ORDER BY id LIMIT $3) AS n),
                    queued AS (
                        INSERT INTO deliveries (webhook, id, tenant, subject, kind, body, created_at, retry_at)
                        -- Long overdue, so that a first try comes before any further one.
                        SELECT $1, id, tenant, subject, kind, body, created_at, created_at - interval '10 years' FROM batch
                        WHERE coalesce(kind = ANY ($4::integer[]), true) AND coalesce(tenant = ANY ($5::text[]), true)
                        ON CONFLICT DO NOTHING)
               UPDATE webhooks SET queued_through = (SELECT CASE count(*) WHEN $3 THEN max(id) ELSE $2 END FROM batch)
               WHERE name = $1 AND EXISTS (TABLE hook) RETURNING queued_through < $2 AS "has_more!""#,
            name,
            end.id,
            QUEUE_BATCH,
            kinds.as_deref(),
            webhook.tenants.as_deref(),
        );
        self.database().run(async |db| Ok(queue.fetch_optional(db).await?.unwrap_or(false))).await
    }

    /// Takes deliveries to try, longest due first.
    pub async fn take_deliveries(
        &self,
        name: &str,
        webhook: &Webhook,
        limit: usize,
    ) -> Result<Vec<(FeedCursor, Notice)>> {
        let rows = sqlx::query_as!(
            NoticeColumns,
            r#"UPDATE deliveries SET attempts = attempts + 1, retry_at = now() + make_interval(secs => $3)
               WHERE ctid = ANY (ARRAY (SELECT ctid FROM deliveries WHERE webhook = $1 AND NOT failed AND retry_at <= now()
                                        ORDER BY retry_at LIMIT $2 FOR UPDATE SKIP LOCKED))
               RETURNING id, tenant, subject, kind, '{}'::bigint[] AS "labels!", body, date_part('epoch', created_at) AS "created!""#,
            name,
            limit as i64,
            (webhook.timeout + SETTLING_TIME).as_secs_f64(),
        );
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        Ok(rows.into_iter().map(NoticeColumns::read).map(|stored| (stored.cursor, stored.notice)).collect())
    }

    /// Ends the deliveries that went through, and has the others wait or gives them up.
    pub async fn settle_deliveries(&self, name: &str, webhook: &Webhook, attempts: &[Attempt]) -> Result<()> {
        let (ids, errors): (Vec<_>, Vec<_>) =
            attempts.iter().map(|it| (it.cursor.id, it.error.as_deref())).unzip();
        let settle = sqlx::query!(
            "WITH tried AS (SELECT d.place, t.error, since + make_interval(secs => $6) <= now() AS is_over
                            FROM unnest($2::bigint[], $3::text[]) AS t(id, error),
                                 LATERAL (SELECT ctid AS place, since FROM deliveries
                                          WHERE webhook = $1 AND NOT failed AND id = t.id OFFSET 0) AS d),
                  delivered AS (DELETE FROM deliveries WHERE ctid = ANY (ARRAY (SELECT place FROM tried WHERE error IS NULL)))
             UPDATE deliveries
             SET error = tried.error, failed = is_over, since = CASE WHEN is_over THEN now() ELSE since END,
                 retry_at = now() + make_interval(secs => least($4 * 2.0::float8 ^ least(attempts - 1, 40), $5) * (0.8 + random() / 5))
             FROM tried WHERE ctid = place AND tried.error IS NOT NULL",
            name,
            &ids,
            errors as _,
            webhook.first_delay.as_secs_f64(),
            webhook.max_delay.as_secs_f64(),
            webhook.give_up_after.as_secs_f64(),
        );
        self.database().run(async |db| Ok(settle.execute(db).await.map(drop)?)).await
    }

    /// Gives up a batch that a silent endpoint has kept from its last try. Returns whether more may be left.
    pub async fn give_up_deliveries(&self, name: &str, webhook: &Webhook) -> Result<bool> {
        let give_up = sqlx::query!(
            "UPDATE deliveries
             SET failed = true, since = now(), error = coalesce(nullif(error, ''), 'the endpoint was too far behind')
             WHERE ctid = ANY (ARRAY (SELECT ctid FROM deliveries
                                      WHERE webhook = $1 AND NOT failed AND since < now() - make_interval(secs => $2)
                                      LIMIT $3 FOR UPDATE SKIP LOCKED))",
            name,
            (webhook.give_up_after + webhook.max_delay + webhook.timeout).as_secs_f64(),
            QUEUE_BATCH,
        );
        self.database()
            .run(async |db| Ok(give_up.execute(db).await?.rows_affected() == QUEUE_BATCH as u64))
            .await
    }

    /// Oldest first.
    pub async fn list_deliveries(
        &self,
        name: &str,
        failed: bool,
        request: &PageRequest,
    ) -> Result<Page<v1::WebhookDelivery>> {
        let rows = sqlx::query!(
            r#"SELECT id, tenant, subject, kind, body, date_part('epoch', created_at) AS "created!", attempts, error,
                      CASE WHEN NOT failed THEN date_part('epoch', greatest(retry_at, since)) END AS retry
               FROM deliveries WHERE webhook = $1 AND failed = $2 AND id > $3 ORDER BY id LIMIT $4"#,
            name,
            failed,
            request.after.unwrap_or_default(),
            request.row_limit(),
        );
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        let deliveries = rows.into_iter().map(|row| {
            let (id, tenant, subject, kind, body, created) =
                (row.id, row.tenant, row.subject, row.kind, row.body, row.created);
            let notice = Some(
                NoticeColumns { id, tenant, subject, kind, labels: Vec::new(), body, created }.read().notice,
            );
            (
                id,
                v1::WebhookDelivery {
                    notice,
                    attempts: row.attempts,
                    error: row.error,
                    retry_time: row.retry.map(timestamp),
                },
            )
        });
        Ok(Page::of(request, deliveries))
    }

    /// Makes all of a webhook's deliveries due, or one. Returns how many.
    pub async fn retry_deliveries(&self, name: &str, only: Option<FeedCursor>) -> Result<i64> {
        let (first, last) = match only {
            Some(cursor) => (cursor.id, cursor.id),
            None => (1, self.feed_end(FeedCursor::default()).await?.id),
        };
        let mut retried = 0;
        for failed in [false, true] {
            let mut after = Some(first - 1);
            while let Some(from) = after {
                let batch = sqlx::query!(
                    r#"WITH retried AS (
                           UPDATE deliveries SET failed = false, since = now(), attempts = 0, retry_at = now()
                           WHERE ctid = ANY (ARRAY (SELECT ctid FROM deliveries
                                                    WHERE webhook = $1 AND failed = $2 AND id > $3 AND id <= $4
                                                    ORDER BY id LIMIT $5 FOR UPDATE))
                           RETURNING id)
                       SELECT count(*) AS "count!", max(id) AS last FROM retried"#,
                    name,
                    failed,
                    from,
                    last,
                    QUEUE_BATCH,
                );
                let batch = self.database().run(async |db| Ok(batch.fetch_one(db).await?)).await?;
                (retried, after) = (retried + batch.count, batch.last);
            }
        }
        Ok(retried)
    }
}
