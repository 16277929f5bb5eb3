//! Reading the record of what each model request used.

use prost_types::Timestamp;
use rewake_api::v1::{self, ModelRef, UsagePurpose};
use rewake_session::TenantId;
use sqlx::PgConnection;

use crate::{
    Page, PageRequest, Result, Store,
    columns::{epoch_seconds, timestamp},
};

#[derive(Clone, Debug, Default)]
pub struct UsageFilter {
    pub session_id: Option<String>,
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
        request: &PageRequest,
    ) -> Result<Page<v1::UsageRecord>> {
        let rows = sqlx::query!(
            r#"SELECT ordinal, session_id, seq, subject, agent, provider, model, variant, purpose, input_tokens,
                      output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens, provider_request_id,
                      trace_id, date_part('epoch', created_at) AS "created!"
               FROM usage
               WHERE tenant = $1 AND ordinal > $2
                 AND ($3::text IS NULL OR session_id = $3)
                 AND ($4::text IS NULL OR subject = $4)
                 AND ($5::float8 IS NULL OR created_at >= to_timestamp($5))
                 AND ($6::float8 IS NULL OR created_at < to_timestamp($6))
               ORDER BY ordinal LIMIT $7"#,
            tenant.as_str(),
            request.after.unwrap_or_default(),
            filter.session_id,
            filter.subject,
            filter.start.map(epoch_seconds),
            filter.end.map(epoch_seconds),
            request.row_limit(),
        );
        let rows =
            self.database().run_filtered(async |db: &mut PgConnection| rows.fetch_all(db).await).await?;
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
                create_time: Some(timestamp(row.created)),
            };
            (row.ordinal, record)
        });
        Ok(Page::of(request, records))
    }
}
