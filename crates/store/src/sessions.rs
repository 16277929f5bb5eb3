//! Describing and listing sessions.

use std::collections::BTreeMap;

use rewake_api::v1::{self, SessionStatus};
use rewake_session::{SessionKey, TenantId};
use sqlx::{PgConnection, types::Json};

use crate::{
    Error, Page, PageRequest, Result, Store,
    columns::{status_name, timestamp},
    log::is_deleted,
    refold::Refold,
};

type TextMap = BTreeMap<String, String>;

#[derive(Clone, Debug, Default)]
pub struct SessionFilter {
    pub status: Option<SessionStatus>,
    pub subject: Option<String>,
    pub labels: TextMap,
}

struct StoredSession {
    id: String,
    ordinal: i64,
    subject: String,
    labels: Json<TextMap>,
    context: Json<TextMap>,
    parent_id: Option<String>,
    seq: i64,
    format: i32,
    cached_state: Vec<u8>,
    created: f64,
    updated: f64,
}

impl StoredSession {
    async fn describe(self, store: &Store, tenant: &TenantId) -> Result<v1::Session> {
        let key = SessionKey::new(tenant.as_str(), &self.id);
        let state =
            store.finish_refold(&key, Refold::start(self.seq, self.format, self.cached_state)?).await?;
        Ok(v1::Session {
            id: self.id,
            subject: self.subject,
            labels: self.labels.0,
            context: self.context.0,
            parent_session_id: self.parent_id.unwrap_or_default(),
            status: state.status().into(),
            outage: state.outage(),
            agent: state.agent,
            model: state.model,
            quarantine_reason: state.quarantine.unwrap_or_default(),
            last_seq: self.seq,
            create_time: Some(timestamp(self.created)),
            update_time: Some(timestamp(self.updated)),
        })
    }
}

impl Store {
    pub async fn get_session(&self, key: &SessionKey) -> Result<v1::Session> {
        let row = sqlx::query_as!(
            StoredSession,
            r#"SELECT id, ordinal, subject, labels AS "labels: _", context AS "context: _", parent_id, seq, format,
                  cached_state,
                  date_part('epoch', created_at) AS "created!", date_part('epoch', updated_at) AS "updated!"
           FROM sessions WHERE tenant = $1 AND id = $2 AND status <> 'deleted'"#,
            key.tenant.as_str(),
            key.id.as_str(),
        );
        let row = self
            .database()
            .run(async |db| Ok(row.fetch_optional(db).await?))
            .await?
            .ok_or_else(|| Error::no_session(key))?;
        row.describe(self, &key.tenant).await
    }

    /// The session that has an id which could not be created.
    pub async fn get_taken(&self, key: &SessionKey) -> Result<v1::Session> {
        match self.get_session(key).await {
            Err(_) if self.database().run(async |db| is_deleted(db, key).await).await? => {
                let message =
                    format!("the session {:?} was deleted, and its id cannot be used again", key.id);
                Err(v1::ErrorReason::SessionDeleted.because(message).into())
            }
            found => found,
        }
    }

    /// Newest first.
    pub async fn list_sessions(
        &self,
        tenant: &TenantId,
        filter: &SessionFilter,
        request: &PageRequest,
    ) -> Result<Page<v1::Session>> {
        let rows = sqlx::query_as!(
            StoredSession,
            r#"SELECT id, ordinal, subject, labels AS "labels: _", context AS "context: _", parent_id, seq, format,
                  cached_state,
                          date_part('epoch', created_at) AS "created!", date_part('epoch', updated_at) AS "updated!"
                   FROM sessions
                   WHERE tenant = $1 AND ordinal < $2 AND status <> 'deleted'
                     AND ($3::text IS NULL OR status = $3)
                     AND ($4::text IS NULL OR subject = $4)
                     AND ($5::jsonb = '{}' OR (labels <> '{}' AND labels @> $5))
                   ORDER BY ordinal DESC LIMIT $6"#,
            tenant.as_str(),
            request.after.unwrap_or(i64::MAX),
            filter.status.map(status_name),
            filter.subject,
            Json(&filter.labels) as _,
            request.row_limit(),
        );
        let rows =
            self.database().run_filtered(async |db: &mut PgConnection| rows.fetch_all(db).await).await?;
        let mut sessions = Vec::new();
        for row in rows {
            sessions.push((row.ordinal, row.describe(self, tenant).await?));
        }
        Ok(Page::of(request, sessions))
    }
}
