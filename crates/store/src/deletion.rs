//! Erasing sessions.

use rewake_api::v1::{Notice, NoticeKind};
use rewake_session::{Change, Origin, SessionKey, Signal, TenantId};
use serde_json::json;
use sqlx::PgConnection;

use crate::{
    Error, Result, Snapshot, Store, StoredSignal, commit::notices, sessions::state_from_row, snapshot,
};

impl Store {
    /// Erases all but the session's id, its usage and its notices.
    pub async fn delete_session(&self, key: &SessionKey, origin: &Origin) -> Result<()> {
        let forget = StoredSignal::new(&key.tenant, Signal::Forget(key.id.clone()));
        let delete = async |db: &mut PgConnection| {
            let mut transaction = self.database().begin(db).await?;
            // Its lock also waits for a fork that is being copied.
            let in_outline = state_from_row(&mut transaction, key).await?;
            let state = match snapshot::lock(&mut transaction, key).await {
                // A damaged session can be erased too.
                Err(Error::Damaged(_)) => in_outline,
                state => state?,
            };
            // The feed's readers wait from the first notice until the commit, so what takes long comes before.
            let bulk = sqlx::query!(
                "WITH log AS (DELETE FROM log WHERE tenant = $1 AND session_id = $2)
                 DELETE FROM attachments WHERE tenant = $1 AND session_id = $2",
                key.tenant.as_str(),
                key.id.as_str(),
            );
            bulk.execute(&mut *transaction).await?;
            let state = self.change_locked(&mut transaction, key, &state, Change::terminate).await?;
            let author = origin.author.clone().unwrap_or_default();
            let deleted_by = json!({ "key_id": author.key_id, "actor": author.actor });
            erase(&mut transaction, &key.tenant, &[Snapshot { key: key.clone(), state }], deleted_by).await?;
            forget.insert(&mut transaction).await?;
            Ok(transaction.commit().await?)
        };
        self.refresh_state(key).await?;
        self.database().run(delete).await?;
        self.0.outbox.post(&forget);
        Ok(())
    }
}

/// For sessions that are locked, and have nothing under way.
pub(crate) async fn erase(
    db: &mut PgConnection,
    tenant: &TenantId,
    sessions: &[Snapshot],
    deleted_by: serde_json::Value,
) -> Result<()> {
    let ids: Vec<&str> = sessions.iter().map(|session| session.key.id.as_str()).collect();
    sqlx::query!("SELECT erase_sessions($1, $2, $3)", tenant.as_str(), ids as _, deleted_by)
        .execute(&mut *db)
        .await?;
    let rows = sessions.iter().map(|Snapshot { key, state }| {
        let notice = Notice { kind: NoticeKind::SessionDeleted.into(), ..Notice::default() };
        notices::row(tenant, state.labels.clone(), notices::about(key, state, notice))
    });
    notices::add(db, rows.collect()).await
}
