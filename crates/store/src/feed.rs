//! Reading the feed, so that no notice is skipped.

use std::fmt;

use prost::Message;
use rewake_api::v1::{ErrorReason, Notice};
use rewake_session::TenantId;

use crate::{Result, Store, columns::timestamp, page::time_cursor};

/// A place in the feed, named by the notice before it. That notice's time tells a database that was restored, and has
/// given the id out again, from the one that the cursor is from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FeedCursor {
    pub(crate) id: i64,
    micros: i64,
}

impl FeedCursor {
    fn new(id: i64, created: f64) -> Self {
        Self { id, micros: time_cursor(created, 0).0 }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let number = |digits| i64::from_str_radix(digits, 16).ok().filter(|number| *number >= 0);
        let (id, micros) = text.split_at_checked(16)?;
        Some(Self { id: number(id)?, micros: number(micros)? }).filter(|cursor| cursor.to_string() == text)
    }
}

impl fmt::Display for FeedCursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}{:014x}", self.id, self.micros)
    }
}

#[derive(Clone, Debug)]
pub struct StoredNotice {
    pub cursor: FeedCursor,
    pub notice: Notice,
    /// The digests of its session's labels.
    pub labels: Vec<i64>,
}

/// Whose notices to read. A subject that is not empty has an index of its own.
#[derive(Clone, Copy)]
pub enum Audience<'a> {
    Everyone,
    Tenant(&'a TenantId),
    Subject(&'a TenantId, &'a str),
}

pub(crate) struct NoticeColumns {
    pub id: i64,
    pub tenant: String,
    pub subject: String,
    pub kind: i32,
    pub labels: Vec<i64>,
    pub body: Vec<u8>,
    pub created: f64,
}

impl NoticeColumns {
    /// A damaged body must not stop every reader for good, so what the columns say is given without it.
    pub fn read(self) -> StoredNotice {
        let Self { id, tenant, subject, kind, labels, body, created } = self;
        let body =
            Notice::decode(&*body).inspect_err(|error| tracing::error!(id, %error, "a notice is damaged"));
        let (cursor, create_time) = (FeedCursor::new(id, created), Some(timestamp(created)));
        let notice = Notice {
            cursor: cursor.to_string(),
            kind,
            create_time,
            tenant,
            subject,
            ..body.unwrap_or_default()
        };
        StoredNotice { cursor, notice, labels }
    }
}

impl Store {
    /// A place after all that is committed, before which no notice can appear any more. `known` is an earlier answer.
    pub async fn feed_end(&self, known: FeedCursor) -> Result<FeedCursor> {
        let last = sqlx::query!(
            r#"SELECT greatest(id, trimmed_through) AS "id!", date_part('epoch', created_at) AS created
               FROM feed LEFT JOIN LATERAL (SELECT id, created_at FROM notices WHERE id > trimmed_through
                                            ORDER BY id DESC LIMIT 1) AS newest ON true"#
        );
        let last = self.database().run(async |db| Ok(last.fetch_one(db).await?)).await?;
        let end = FeedCursor::new(last.id, last.created.unwrap_or_default());
        if end != known {
            self.outwait_writers("notices").await?;
        }
        Ok(end)
    }

    /// Up to `limit` notices after a cursor, or from the oldest, that are no later than an answer of [`Self::feed_end`].
    pub async fn notices(
        &self,
        audience: Audience<'_>,
        after: Option<FeedCursor>,
        through: FeedCursor,
        limit: usize,
    ) -> Result<Vec<StoredNotice>> {
        let (tenant, subject) = match audience {
            Audience::Everyone => (None, None),
            Audience::Tenant(tenant) => (Some(tenant.as_str()), None),
            Audience::Subject(tenant, subject) => (Some(tenant.as_str()), Some(subject)),
        };
        // Only one branch runs. With `tenant = $1`, the planner would walk all tenants' notices in the order of their ids.
        let rows = sqlx::query_as!(
            NoticeColumns,
            r#"SELECT id AS "id!", tenant AS "tenant!", subject AS "subject!", kind AS "kind!", labels AS "labels!",
                      body AS "body!", date_part('epoch', created_at) AS "created!"
               FROM ((SELECT * FROM notices WHERE $1::text IS NULL AND id > $3 AND id <= $4 ORDER BY id LIMIT $5)
                     UNION ALL
                     (SELECT * FROM notices WHERE $2::text IS NULL AND tenant IS NOT NULL
                        AND (tenant, id) > ($1, $3) AND (tenant, id) <= ($1, $4) AND tenant <= $1
                      ORDER BY tenant, id LIMIT $5)
                     UNION ALL
                     (SELECT * FROM notices WHERE subject <> '' AND tenant = $1
                        AND (subject, id) > ($2, $3) AND (subject, id) <= ($2, $4) AND subject <= $2
                      ORDER BY subject, id LIMIT $5)) AS page
               ORDER BY id"#,
            tenant,
            subject,
            after.unwrap_or_default().id,
            through.id,
            limit as i64,
        );
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        // Afterwards, since the feed may have been trimmed just before the read.
        if let Some(cursor) = after {
            self.check_cursor(cursor).await?;
        }
        Ok(rows.into_iter().map(NoticeColumns::read).collect())
    }

    async fn check_cursor(&self, cursor: FeedCursor) -> Result<()> {
        let found = sqlx::query!(
            r#"SELECT trimmed_through, (SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM notice_ids) AS "last_id!",
                      (SELECT date_part('epoch', created_at) FROM notices WHERE id = $1) AS created
               FROM feed"#,
            cursor.id,
        );
        let found = self.database().run(async |db| Ok(found.fetch_one(db).await?)).await?;
        if cursor.id < found.trimmed_through {
            let kept = self.0.config.retention.notices.as_secs_f64() / 86_400.0;
            let message =
                format!("notices after the cursor are gone: retention.notices keeps them for {kept:.2} days");
            return Err(ErrorReason::CursorExpired.because(message).into());
        }
        if cursor.id > found.last_id
            || found.created.is_some_and(|time| FeedCursor::new(cursor.id, time) != cursor)
        {
            let message = "the cursor is from another database, or from after the backup that this one was restored from";
            return Err(ErrorReason::CursorOutOfRange.because(message).into());
        }
        Ok(())
    }
}
