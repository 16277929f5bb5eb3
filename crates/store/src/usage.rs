//! Reading the record of what each model request used.

use prost_types::Timestamp;
use rewake_api::v1::{self, ModelRef, UsageGrouping, UsagePurpose};
use rewake_session::TenantId;
use sqlx::PgConnection;

use crate::{
    Page, PageRequest, Result, Store,
    columns::{epoch_seconds, timestamp},
    page::{TimeCursor, time_cursor},
};

#[derive(Clone, Debug, Default)]
pub struct UsageFilter {
    pub session_id: Option<String>,
    /// With `session_id`: those below it too.
    pub with_children: bool,
    pub subject: Option<String>,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
}

impl Store {
    /// Oldest first.
    pub async fn list_usage(
        &self,
        tenant: &TenantId,
        filter: &UsageFilter,
        request: &PageRequest<TimeCursor>,
    ) -> Result<Page<v1::UsageRecord, TimeCursor>> {
        let (after_time, after_ordinal) = request.after_time(filter.start);
        let end = self.settled_end(filter).await?;
        let rows = sqlx::query!(
            r#"SELECT ordinal, session_id, seq, subject, agent, provider, model, variant, purpose, input_tokens,
                      output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens, provider_request_id,
                      trace_id, root_id, cost::text, date_part('epoch', created_at) AS "created!"
               FROM usage
               WHERE tenant = $1 AND created_at >= to_timestamp($2) AND (created_at > to_timestamp($2) OR ordinal > $5)
                 AND created_at < to_timestamp($6)
                 AND ($3::text IS NULL OR session_id = $3 OR ($8 AND root_id = $3))
                 AND ($4::text IS NULL OR subject = $4)
               ORDER BY created_at, ordinal LIMIT $7"#,
            tenant.as_str(),
            after_time,
            filter.session_id,
            filter.subject,
            after_ordinal,
            end,
            request.row_limit(),
            filter.with_children,
        );
        let rows = self.database().run_list(async |db: &mut PgConnection| rows.fetch_all(db).await).await?;
        let records = rows.into_iter().map(|row| {
            let record = v1::UsageRecord {
                session_id: row.session_id,
                seq: row.seq,
                subject: row.subject,
                agent: row.agent,
                model: Some(ModelRef { provider: row.provider, model: row.model, variant: row.variant }),
                purpose: if row.purpose == "summary" { UsagePurpose::Summary } else { UsagePurpose::Step }
                    .into(),
                usage: Some(v1::Usage {
                    input_tokens: row.input_tokens,
                    output_tokens: row.output_tokens,
                    cache_read_tokens: row.cache_read_tokens,
                    cache_write_tokens: row.cache_write_tokens,
                    reasoning_tokens: row.reasoning_tokens,
                }),
                provider_request_id: row.provider_request_id,
                trace_id: row.trace_id,
                cost: row.cost.unwrap_or_default(),
                root_session_id: row.root_id.unwrap_or_default(),
                create_time: Some(timestamp(row.created)),
            };
            (time_cursor(row.created, row.ordinal), record)
        });
        Ok(Page::of(request, records))
    }

    /// Also returns the key after which the next page of groups begins, if there is one.
    pub async fn sum_usage(
        &self,
        tenant: &TenantId,
        filter: &UsageFilter,
        grouping: UsageGrouping,
        page: &PageRequest<String>,
    ) -> Result<(v1::SumUsageResponse, Option<String>)> {
        let end = self.settled_end(filter).await?;
        let rows = sqlx::query!(
            r#"SELECT key, count(*) AS "requests!", count(cost) AS "priced!",
                      trim_scale(coalesce(sum(cost), 0))::text AS "cost!",
                      ARRAY[sum(input_tokens), sum(output_tokens), sum(cache_read_tokens), sum(cache_write_tokens),
                            sum(reasoning_tokens)]::text[] AS "sums!: Vec<Option<String>>",
                      ARRAY[count(input_tokens), count(output_tokens), count(cache_read_tokens),
                            count(cache_write_tokens), count(reasoning_tokens)] AS "known!"
               FROM usage,
                    LATERAL (SELECT CASE $7::text WHEN 'USAGE_GROUPING_TREE' THEN coalesce(root_id, session_id)
                                        WHEN 'USAGE_GROUPING_SUBJECT' THEN subject
                                        WHEN 'USAGE_GROUPING_AGENT' THEN agent
                                        WHEN 'USAGE_GROUPING_MODEL' THEN provider || '/' || model
                                        WHEN 'USAGE_GROUPING_DAY' THEN to_char(created_at AT TIME ZONE 'UTC', 'YYYY-MM-DD')
                                        WHEN 'USAGE_GROUPING_HOUR' THEN to_char(created_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24')
                                        ELSE '' END AS key) AS grouped
               WHERE tenant = $1 AND created_at >= to_timestamp($2) AND created_at < to_timestamp($3)
                 AND ($4::text IS NULL OR session_id = $4 OR ($6 AND root_id = $4))
                 AND ($5::text IS NULL OR subject = $5)
               GROUP BY ROLLUP (key) HAVING coalesce(key > $9, true) ORDER BY key NULLS FIRST LIMIT $8"#,
            tenant.as_str(),
            filter.start.map_or(0.0, epoch_seconds),
            end,
            filter.session_id,
            filter.subject,
            filter.with_children,
            grouping.as_str_name(),
            page.row_limit() + 1,
            page.after,
        );
        let rows = self.database().run_list(async |db: &mut PgConnection| rows.fetch_all(db).await).await?;
        let mut sums = rows.into_iter().map(|row| {
            let total = |index: usize| {
                // The counts come from providers, so their sum may be beyond 64 bits.
                let sum = row.sums[index].as_ref().map_or(0, |sum| sum.parse().unwrap_or(i64::MAX));
                Some(v1::TokenTotal { sum, unknown_requests: row.requests - row.known[index] })
            };
            let totals = v1::SumUsageResponse {
                requests: row.requests,
                input_tokens: total(0),
                output_tokens: total(1),
                cache_read_tokens: total(2),
                cache_write_tokens: total(3),
                reasoning_tokens: total(4),
                cost: row.cost,
                unknown_cost_requests: row.requests - row.priced,
                ..Default::default()
            };
            v1::UsageGroup { key: row.key.unwrap_or_default(), totals: Some(totals) }
        });
        let all = sums.next().and_then(|first| first.totals).unwrap_or_default();
        let groups =
            sums.filter(|_| grouping != UsageGrouping::Unspecified).map(|group| (group.key.clone(), group));
        let Page { items: groups, next } = Page::of(page, groups);
        Ok((v1::SumUsageResponse { end_time: Some(timestamp(end.max(0.0))), groups, ..all }, next))
    }

    /// The filter's end, or now if that is earlier, once no record can appear before it any more.
    pub(crate) async fn settled_end(&self, filter: &UsageFilter) -> Result<f64> {
        let now = sqlx::query_scalar!(r#"SELECT date_part('epoch', clock_timestamp()) AS "now!""#);
        let now = self.database().run(async |db| Ok(now.fetch_one(db).await?)).await?;
        self.outwait_writers("usage").await?;
        Ok(filter.end.map_or(now, |end| epoch_seconds(end).min(now)))
    }
}
