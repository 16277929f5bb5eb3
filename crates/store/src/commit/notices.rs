//! The rows of notices.

use prost::Message;
use rewake_api::v1::Notice;
use rewake_session::{SessionKey, State, TenantId};
use sqlx::PgConnection;

use super::types::NoticeRow;
use crate::Result;

/// Adds to a notice what all of its session's share.
pub(crate) fn about(key: &SessionKey, state: &State, notice: Notice) -> Notice {
    Notice {
        session_id: key.id.to_string(),
        subject: state.subject.clone(),
        root_session_id: state.caller.as_ref().map(|it| it.root_session_id.clone()).unwrap_or_default(),
        ..notice
    }
}

pub(crate) fn row(tenant: &TenantId, labels: Vec<i64>, mut notice: Notice) -> NoticeRow {
    let (subject, kind) = (std::mem::take(&mut notice.subject), std::mem::take(&mut notice.kind));
    let body = notice.encode_to_vec();
    NoticeRow {
        tenant: tenant.to_string(),
        subject,
        kind,
        labels,
        body,
        outcome: notice.outcome,
        ..NoticeRow::default()
    }
}

/// For notices that no event causes.
pub(crate) async fn add(db: &mut PgConnection, rows: Vec<NoticeRow>) -> Result<()> {
    Ok(sqlx::query("SELECT add_notices('{0}', $1)").bind(rows).execute(db).await.map(drop)?)
}
