//! Describing and listing sessions.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use prost_types::Timestamp;
use rewake_api::v1::{self, SessionStatus};
use rewake_session::{Seq, SessionKey, TenantId};
use sqlx::{PgConnection, types::Json};

use crate::{Error, Page, PageRequest, Result, Store, deletion, snapshot};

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
    state: Vec<u8>,
    created: f64,
    updated: f64,
}

pub(crate) fn status_name(status: SessionStatus) -> &'static str {
    match status {
        SessionStatus::Unspecified | SessionStatus::Idle => "idle",
        SessionStatus::Due => "due",
        SessionStatus::Running => "running",
        SessionStatus::Quarantined => "quarantined",
        SessionStatus::Parked => "parked",
    }
}

pub(crate) fn key_columns(keys: &[SessionKey]) -> (Vec<&str>, Vec<&str>) {
    keys.iter().map(|key| (key.tenant.as_str(), key.id.as_str())).unzip()
}

/// From `date_part('epoch', ...)`, which is exact to the microsecond.
pub(crate) fn timestamp(epoch_seconds: f64) -> Timestamp {
    (SystemTime::UNIX_EPOCH + Duration::from_micros((epoch_seconds * 1e6).round() as u64)).into()
}

pub(crate) fn epoch_seconds(time: Timestamp) -> f64 {
    time.seconds as f64 + f64::from(time.nanos) / 1e9
}

impl StoredSession {
    async fn describe(self, db: &mut PgConnection, tenant: &TenantId) -> Result<v1::Session> {
        let key = SessionKey::new(tenant.as_str(), &self.id);
        let state = snapshot::decode(db, &key, Seq(self.seq), &self.state).await?;
        Ok(v1::Session {
            id: self.id,
            subject: self.subject,
            labels: self.labels.0,
            context: self.context.0,
            parent_session_id: self.parent_id.unwrap_or_default(),
            status: state.status().into(),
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
        self.database().run(async |db| get(db, key).await).await
    }

    /// The session that has an id which could not be created.
    pub async fn get_taken(&self, key: &SessionKey) -> Result<v1::Session> {
        self.database().run(async |db| get_taken(db, key).await).await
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
            r#"SELECT id, ordinal, subject, labels AS "labels: _", context AS "context: _", parent_id, seq, state,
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
        let list = async |db: &mut PgConnection| {
            let mut sessions = Vec::new();
            for row in rows {
                sessions.push((row.ordinal, row.describe(db, tenant).await?));
            }
            Ok(Page::of(request, sessions))
        };
        self.database().run(list).await
    }
}

pub(crate) async fn get_taken(db: &mut PgConnection, key: &SessionKey) -> Result<v1::Session> {
    match get(db, key).await {
        Err(_) if deletion::is_deleted(db, key).await? => {
            let message = format!("the session {:?} was deleted, and its id cannot be used again", key.id);
            Err(v1::ErrorReason::SessionDeleted.because(message).into())
        }
        found => found,
    }
}

async fn get(db: &mut PgConnection, key: &SessionKey) -> Result<v1::Session> {
    let row = sqlx::query_as!(
        StoredSession,
        r#"SELECT id, ordinal, subject, labels AS "labels: _", context AS "context: _", parent_id, seq, state,
                  date_part('epoch', created_at) AS "created!", date_part('epoch', updated_at) AS "updated!"
           FROM sessions WHERE tenant = $1 AND id = $2 AND status <> 'deleted'"#,
        key.tenant.as_str(),
        key.id.as_str(),
    );
    let row = row.fetch_optional(&mut *db).await?.ok_or_else(|| Error::no_session(key))?;
    row.describe(db, &key.tenant).await
}
