//! Describing a session.

use std::collections::BTreeMap;

use rewake_api::v1;
use rewake_session::{SessionKey, State, label_digests};
use sqlx::{PgConnection, types::Json};

use crate::{Error, Result, Snapshot, Store, columns::timestamp, log::is_deleted, refold::Refold};

pub(crate) type TextMap = BTreeMap<String, String>;

pub(crate) struct StoredSession {
    pub id: String,
    pub ordinal: i64,
    pub subject: String,
    pub labels: Json<TextMap>,
    pub context: Json<TextMap>,
    pub parent_id: Option<String>,
    pub seq: i64,
    pub format: i32,
    pub cached_state: Vec<u8>,
    pub created: f64,
    pub updated: f64,
    pub stopped: Option<f64>,
    pub title: String,
    pub active: f64,
    /// In a list: it is the last that was looked at, and `Some(false)` if it is there only to say so.
    pub ends_scan: Option<bool>,
}

impl StoredSession {
    pub async fn take_state(&mut self, store: &Store, key: &SessionKey) -> Result<State> {
        let cached = std::mem::take(&mut self.cached_state);
        store.finish_refold(key, Refold::start(self.seq, self.format, cached)?).await
    }

    pub fn describe(self, state: State) -> v1::Session {
        v1::Session {
            id: self.id,
            title: self.title,
            active_time: Some(timestamp(self.active)),
            subject: self.subject,
            labels: self.labels.0,
            context: self.context.0,
            parent_session_id: self.parent_id.unwrap_or_default(),
            status: state.status().into(),
            waits_for: state.waits_for().into(),
            outage: state.shown_outage(),
            pool_calls: state.pool_calls(),
            tasks: state.tasks.iter().map(rewake_session::Task::describe).collect(),
            caller: state.caller,
            agent: state.agent,
            model: state.model,
            quarantine_reason: state.quarantine.unwrap_or_default(),
            last_seq: self.seq,
            create_time: Some(timestamp(self.created)),
            update_time: Some(timestamp(self.updated)),
            last_outcome: state.last_turn.as_ref().map(|turn| turn.outcome).unwrap_or_default().into(),
            last_error: state.last_turn.and_then(|turn| turn.error),
            last_error_time: self.stopped.map(timestamp),
        }
    }
}

impl Store {
    pub async fn get_session(&self, key: &SessionKey) -> Result<v1::Session> {
        let (row, state) = self.read_session(key).await?;
        Ok(row.describe(state))
    }

    /// A session as callers see it, and as a change to it starts from.
    pub async fn get_with_state(&self, key: &SessionKey) -> Result<(v1::Session, Snapshot)> {
        let (row, state) = self.read_session(key).await?;
        Ok((row.describe(state.clone()), Snapshot { key: key.clone(), state }))
    }

    async fn read_session(&self, key: &SessionKey) -> Result<(StoredSession, State)> {
        let row = sqlx::query_as!(
            StoredSession,
            r#"SELECT id, ordinal, subject, labels AS "labels: _", context AS "context: _", parent_id, seq, format,
                      cached_state, date_part('epoch', created_at) AS "created!",
                      date_part('epoch', updated_at) AS "updated!", date_part('epoch', stopped_at) AS stopped,
                      title, date_part('epoch', active_at) AS "active!", NULL::boolean AS ends_scan
               FROM sessions WHERE tenant = $1 AND id = $2 AND status <> 'deleted'"#,
            key.tenant.as_str(),
            key.id.as_str(),
        );
        let mut row = self
            .database()
            .run(async |db| Ok(row.fetch_optional(db).await?))
            .await?
            .ok_or_else(|| Error::no_session(key))?;
        let state = row.take_state(self, key).await?;
        Ok((row, state))
    }

    /// How many of a subject's other sessions are at work, themselves or through a child.
    pub async fn turns_under_way(&self, key: &SessionKey, subject: &str) -> Result<usize> {
        let count = sqlx::query_scalar!(
            r#"SELECT count(DISTINCT top) AS "count!"
               FROM (SELECT coalesce(caller_id, id) AS top FROM sessions AS s
                     WHERE tenant = $1 AND subject = $2 AND subject <> ''
                       AND (status IN ('due', 'running') OR waits_for || '' IN ('worker', 'provider')
                            OR (waits_for || '' = 'child' AND caller_id IS NOT NULL))
                       AND (SELECT caller_id FROM sessions WHERE tenant = $1 AND id = s.caller_id) IS NULL) AS busy
               WHERE top <> $3"#,
            key.tenant.as_str(),
            subject,
            key.id.as_str(),
        );
        self.database().run(async |db| Ok(count.fetch_one(db).await? as usize)).await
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
}

/// Takes the strongest lock on a session, and returns as much of its state as a notice needs, for when the log is damaged.
pub(crate) async fn state_from_row(db: &mut PgConnection, key: &SessionKey) -> Result<State> {
    let row = sqlx::query!(
        r#"SELECT subject, labels AS "labels: Json<TextMap>" FROM sessions WHERE tenant = $1 AND id = $2 FOR UPDATE"#,
        key.tenant.as_str(),
        key.id.as_str(),
    );
    let row = row.fetch_optional(db).await?.ok_or_else(|| Error::no_session(key))?;
    Ok(State { subject: row.subject, labels: label_digests(&row.labels), ..State::default() })
}
