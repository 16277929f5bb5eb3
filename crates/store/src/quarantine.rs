//! Inspecting recovery records, and setting broken rows aside.

use rewake_api::v1;
use rewake_session::{ExecutionId, InputId, RecordFindings, SessionKey, State};
use sqlx::PgConnection;

use crate::{
    Error, Fence, Page, PageRequest, Result, Snapshot, Store,
    columns::{key_columns, timestamp},
    commit::notices,
    sessions::state_from_row,
    snapshot,
};

/// A row as it was when it was judged. The version is its `xmin`, which any update changes.
#[derive(Clone, Debug)]
pub enum Suspect {
    Claim {
        version: String,
    },
    Record {
        execution: ExecutionId,
        version: String,
    },
    /// A claim that its own runner gives up.
    Lease(Fence),
}

/// A recovery record whose continuation has not been promoted.
#[derive(Clone, Debug)]
pub struct PendingRecord {
    pub key: SessionKey,
    pub findings: RecordFindings,
    pub row: Suspect,
}

impl Store {
    pub async fn pending_records(&self, keys: &[SessionKey]) -> Result<Vec<PendingRecord>> {
        let (tenants, ids) = key_columns(keys);
        let rows = sqlx::query!(
            r#"SELECT r.tenant, r.session_id, r.execution_id, r.input_id, r.version AS "version!",
                      r.message_id IS NULL OR EXISTS (
                          SELECT FROM messages m
                          WHERE m.tenant = r.tenant AND m.id = r.message_id AND m.session_id = r.session_id
                          OFFSET 0) AS "message_found!",
                      EXISTS (
                          SELECT FROM messages m
                          WHERE m.tenant = r.tenant AND m.session_id = r.session_id AND m.seq > r.seq
                            AND m.role = 'assistant' OFFSET 0) AS "superseded!"
               FROM unnest($1::text[], $2::text[]) AS k(tenant, id),
                    LATERAL (SELECT *, xmin::text AS version FROM recoveries
                             WHERE tenant = k.tenant AND session_id = k.id AND wake_pending OFFSET 0) AS r"#,
            &tenants as _,
            &ids as _,
        );
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        let records = rows.into_iter().map(|row| {
            let execution = ExecutionId::new(row.execution_id);
            PendingRecord {
                key: SessionKey::new(row.tenant, row.session_id),
                row: Suspect::Record { execution: execution.clone(), version: row.version },
                findings: RecordFindings {
                    input: InputId::new(row.input_id),
                    message_found: row.message_found,
                    superseded: row.superseded,
                    execution,
                },
            }
        });
        Ok(records.collect())
    }

    /// Quarantines a session. Returns false, having changed nothing, if the row is no longer as it was judged.
    pub async fn quarantine(&self, key: &SessionKey, suspect: &Suspect, reason: &str) -> Result<bool> {
        let quarantine = async |db: &mut PgConnection| {
            let mut transaction = self.database().begin(db).await?;
            let state = match snapshot::lock(&mut transaction, key).await {
                // With no readable log there can be no event, but the row must still stop blocking others.
                Err(Error::Damaged(_)) => None,
                state => Some(state?),
            };
            if !mark(&mut transaction, key, suspect, reason).await? {
                return Ok(false);
            }
            if let Some(state) = state {
                self.change_locked(&mut transaction, key, &state, |change| change.quarantine(reason)).await?;
            } else {
                notify_of_unreadable(&mut transaction, key).await?;
            }
            let (tenant, id) = (key.tenant.as_str(), key.id.as_str());
            let clear = sqlx::query!(
                "WITH wakes AS (DELETE FROM wakes WHERE tenant = $1 AND session_id = $2)
                 UPDATE sessions SET waits_for = NULL, waiting_since = NULL WHERE tenant = $1 AND id = $2",
                tenant,
                id,
            );
            clear.execute(&mut *transaction).await?;
            transaction.commit().await?;
            Ok(true)
        };
        self.refresh_state(key).await?;
        crash_point!(Before, "Quarantined");
        let marked = self.database().run(quarantine).await?;
        crash_point!(After, "Quarantined" if marked);
        Ok(marked)
    }

    /// Sets aside a session whose runner has found its log damaged. Another runner would fare no better.
    pub async fn quarantine_unreadable(&self, key: &SessionKey, fence: Fence, why: &str) -> Result<()> {
        let reason = format!("Unreadable log: {why}");
        if self.quarantine(key, &Suspect::Lease(fence), &reason).await? {
            tracing::error!(tenant = key.tenant.as_str(), session = key.id.as_str(), reason, "quarantined");
        }
        Ok(())
    }

    /// As the rows have it, for a session whose log cannot say.
    pub(crate) async fn quarantine_reason(&self, key: &SessionKey) -> Result<Option<String>> {
        self.database().run(async |db| marked_reason(db, key).await).await
    }

    /// Loads a session whose quarantine is about to end, with its rows and its log in agreement.
    pub async fn mend_quarantined(&self, key: &SessionKey) -> Result<Snapshot> {
        let mend = async |db: &mut PgConnection| {
            let mut transaction = self.database().begin(db).await?;
            let mut state = snapshot::lock(&mut transaction, key).await?;
            // A quarantine that began while the log was unreadable has no event yet.
            if state.quarantine.is_none()
                && let Some(reason) = marked_reason(&mut transaction, key).await?
            {
                state = self
                    .change_locked(&mut transaction, key, &state, |change| change.quarantine(&reason))
                    .await?;
            }
            if state.quarantine.is_some() {
                rebuild_continuation(&mut transaction, key, &state).await?;
            }
            transaction.commit().await?;
            Ok(Snapshot { key: key.clone(), state })
        };
        self.refresh_state(key).await?;
        self.database().run(mend).await
    }

    /// By tenant and id.
    pub async fn list_quarantined(
        &self,
        request: &PageRequest<SessionKey>,
    ) -> Result<Page<v1::QuarantinedSession, SessionKey>> {
        let after = request.after.as_ref().map_or(("", ""), |key| (key.tenant.as_str(), key.id.as_str()));
        let rows = sqlx::query!(
            r#"SELECT DISTINCT ON (tenant, session_id) tenant AS "tenant!", session_id AS "session_id!",
                      id AS "execution_id!", quarantine_reason AS "reason!", date_part('epoch', quarantined_at) AS time
               FROM (SELECT tenant, session_id, id, quarantine_reason, quarantined_at FROM executions
                     UNION ALL
                     SELECT tenant, session_id, execution_id, quarantine_reason, quarantined_at FROM recoveries) AS suspects
               WHERE quarantine_reason IS NOT NULL AND (tenant, session_id) > ($1, $2)
               ORDER BY tenant, session_id LIMIT $3"#,
            after.0,
            after.1,
            request.row_limit(),
        );
        let rows = self.database().run_list(async |db: &mut PgConnection| rows.fetch_all(db).await).await?;
        let sessions = rows.into_iter().map(|row| {
            let key = SessionKey::new(row.tenant, row.session_id);
            let session = Some((&key).into());
            (
                key,
                v1::QuarantinedSession {
                    session,
                    execution_id: row.execution_id,
                    reason: row.reason,
                    quarantine_time: row.time.map(timestamp),
                },
            )
        });
        Ok(Page::of(request, sessions))
    }
}

async fn marked_reason(db: &mut PgConnection, key: &SessionKey) -> Result<Option<String>> {
    let reason = sqlx::query_scalar!(
        "SELECT quarantine_reason FROM executions
         WHERE tenant = $1 AND session_id = $2 AND quarantine_reason IS NOT NULL
         UNION ALL
         SELECT quarantine_reason FROM recoveries
         WHERE tenant = $1 AND session_id = $2 AND quarantine_reason IS NOT NULL",
        key.tenant.as_str(),
        key.id.as_str(),
    );
    Ok(reason.fetch_optional(db).await?.flatten())
}

/// The id is reserved for this session's lost execution, so a row that has it can be nobody else's.
async fn rebuild_continuation(db: &mut PgConnection, key: &SessionKey, state: &State) -> Result<()> {
    let pending = state.continuation.as_ref().and_then(|record| state.pending_input(record.input.as_str()));
    let Some(input) = pending else { return Ok(()) };
    let rebuild = sqlx::query!(
        "INSERT INTO inputs (tenant, id, session_id, admitted_seq, state, wake_pending, subject)
         VALUES ($1, $2, $3, $4, 'armed', true, $5)
         ON CONFLICT (tenant, subject, id) DO UPDATE
         SET session_id = $3, admitted_seq = $4, state = 'armed', wake_pending = true, promoted_seq = NULL,
             error = NULL, answer_id = NULL",
        key.tenant.as_str(),
        input.id.as_str(),
        key.id.as_str(),
        input.admitted.0,
        state.subject,
    );
    Ok(rebuild.execute(db).await.map(drop)?)
}

async fn mark(db: &mut PgConnection, key: &SessionKey, suspect: &Suspect, reason: &str) -> Result<bool> {
    let (tenant, id) = (key.tenant.as_str(), key.id.as_str());
    let update = match suspect {
        Suspect::Claim { version } => sqlx::query!(
            "UPDATE executions SET quarantine_reason = $4, quarantined_at = now()
             WHERE tenant = $1 AND session_id = $2 AND xmin::text = $3",
            tenant,
            id,
            version,
            reason,
        ),
        Suspect::Lease(fence) => sqlx::query!(
            "UPDATE executions SET quarantine_reason = $2, quarantined_at = now() WHERE fence = $1",
            fence.0,
            reason,
        ),
        // A runner that has claimed the session goes by the log, and the record no longer matters.
        Suspect::Record { execution, version } => sqlx::query!(
            "UPDATE recoveries SET quarantine_reason = $4, quarantined_at = now()
             WHERE tenant = $1 AND session_id = $2 AND xmin::text = $3 AND execution_id = $5
               AND NOT EXISTS (SELECT FROM executions WHERE tenant = $1 AND session_id = $2)",
            tenant,
            id,
            version,
            reason,
            execution.as_str(),
        ),
    };
    Ok(update.execute(db).await?.rows_affected() == 1)
}

/// The session's row says what its state cannot.
async fn notify_of_unreadable(db: &mut PgConnection, key: &SessionKey) -> Result<()> {
    let state = state_from_row(db, key).await?;
    let notice = v1::Notice { kind: v1::NoticeKind::SessionQuarantined.into(), ..Default::default() };
    let notice = notices::about(key, &state, notice);
    notices::add(db, vec![notices::row(&key.tenant, state.labels, notice)]).await
}
