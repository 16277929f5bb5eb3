//! Reading the content of files.

use std::collections::HashMap;

use prost::bytes::Bytes;
use rewake_api::{
    limits::PAGE_BYTES,
    v1::{ErrorReason, ReadAttachmentResponse},
};
use rewake_session::SessionKey;
use sqlx::{Connection, PgConnection};

use crate::{Result, Store};

impl Store {
    /// The whole content of each of these that the session has.
    pub async fn attachments(&self, key: &SessionKey, ids: &[&str]) -> Result<HashMap<String, Bytes>> {
        let rows = sqlx::query!(
            "SELECT id, data FROM attachments WHERE tenant = $1 AND session_id = $2 AND id = ANY ($3)",
            key.tenant.as_str(),
            key.id.as_str(),
            ids as _,
        );
        let fetch = async |db: &mut PgConnection| {
            let rows = rows.fetch_all(&mut *db).await?;
            // The connection's buffer has a second copy.
            db.shrink_buffers();
            Ok(rows)
        };
        let rows = self.database().run(fetch).await?;
        Ok(rows.into_iter().map(|row| (row.id, row.data.into())).collect())
    }

    /// Up to a page of an attachment.
    pub async fn read_attachment(
        &self,
        key: &SessionKey,
        id: &str,
        offset: u32,
    ) -> Result<ReadAttachmentResponse> {
        let row = sqlx::query!(
            r#"SELECT substring(data FROM least($4::bigint, octet_length(data))::integer + 1 FOR $5) AS "data!",
                      octet_length(data) AS "size!"
               FROM attachments WHERE tenant = $1 AND session_id = $2 AND id = $3"#,
            key.tenant.as_str(),
            key.id.as_str(),
            id,
            i64::from(offset),
            PAGE_BYTES as i32,
        );
        let row = self.database().run(async |db| Ok(row.fetch_optional(db).await?)).await?;
        let unknown =
            || ErrorReason::AttachmentNotFound.because(format!("the session has no attachment {id:?}"));
        let row = row.ok_or_else(unknown)?;
        Ok(ReadAttachmentResponse { data: row.data, size_bytes: row.size.into() })
    }
}
