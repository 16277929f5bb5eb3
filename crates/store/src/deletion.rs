//! Erasing a session.

use rewake_session::{Change, Origin, RunnerId, SessionKey};
use serde_json::json;
use sqlx::PgConnection;

use crate::{Error, Result, Store, snapshot};

impl Store {
    /// Erases all but the session's id and its usage. Returns the runner that had it last.
    pub async fn delete_session(&self, key: &SessionKey, origin: &Origin) -> Result<Option<RunnerId>> {
        let delete = async |db: &mut PgConnection| {
            let mut transaction = self.database().begin(db).await?;
            let (tenant, id) = (key.tenant.as_str(), key.id.as_str());
            // The strongest lock, which also waits for a fork that is being copied.
            let lock =
                sqlx::query!("SELECT seq FROM sessions WHERE tenant = $1 AND id = $2 FOR UPDATE", tenant, id);
            lock.fetch_optional(&mut *transaction).await?;
            let state = match snapshot::lock(&mut transaction, key).await {
                // A damaged session can be erased too.
                Err(Error::Damaged(_)) => Default::default(),
                state => state?,
            };
            self.change_locked(&mut transaction, key, &state, Change::terminate).await?;
            let author = origin.author.clone().unwrap_or_default();
            erase(&mut transaction, key, json!({ "key_id": author.key_id, "actor": author.actor })).await?;
            transaction.commit().await?;
            Ok(state.last_runner)
        };
        self.refresh_state(key).await?;
        self.database().run(delete).await
    }
}

async fn erase(db: &mut PgConnection, key: &SessionKey, deleted_by: serde_json::Value) -> Result<()> {
    let erase = sqlx::query!(
        "WITH log AS (DELETE FROM log WHERE tenant = $1 AND session_id = $2),
              inputs AS (DELETE FROM inputs WHERE tenant = $1 AND session_id = $2),
              messages AS (DELETE FROM messages WHERE tenant = $1 AND session_id = $2),
              requests AS (DELETE FROM requests WHERE tenant = $1 AND session_id = $2 RETURNING id),
              open_calls AS (DELETE FROM open_calls WHERE tenant = $1 AND request_id = ANY (ARRAY (TABLE requests))),
              budgets AS (DELETE FROM budgets WHERE tenant = $1 AND scope = 'session' AND id = $2),
              subtotals AS (DELETE FROM subtotals WHERE tenant = $1 AND scope = 'session' AND id = $2),
              children AS (INSERT INTO signals (tenant, kind, target_id)
                           SELECT tenant, 'erase', id FROM sessions WHERE tenant = $1 AND caller_id = $2),
              attachments AS (DELETE FROM attachments WHERE tenant = $1 AND session_id = $2),
              executions AS (DELETE FROM executions WHERE tenant = $1 AND session_id = $2),
              wakes AS (DELETE FROM wakes WHERE tenant = $1 AND session_id = $2),
              recoveries AS (DELETE FROM recoveries WHERE tenant = $1 AND session_id = $2)
         UPDATE sessions
         SET subject = '', labels = '{}', context = '{}', parent_id = NULL, caller_id = NULL,
             seq = seq + 1, status = 'deleted',
             cached_state = '', updated_at = now(), deleted_by = $3, waits_for = NULL, waiting_since = NULL,
             stop_outcome = NULL, stop_reason = NULL, stopped_at = NULL
         WHERE tenant = $1 AND id = $2",
        key.tenant.as_str(),
        key.id.as_str(),
        deleted_by,
    );
    Ok(erase.execute(db).await.map(drop)?)
}
