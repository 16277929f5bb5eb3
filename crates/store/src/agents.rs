//! The revisions of tenants' own agents.

use prost::Message;
use rewake_api::v1::{self, ErrorReason};
use rewake_session::TenantId;
use sqlx::PgConnection;

use crate::{Page, PageRequest, Result, Store, changes, columns::timestamp};

const MAX_AGENTS: i64 = 1000;
/// Of all of a tenant's revisions.
const MAX_GIB: i64 = 4;
/// The class of the advisory locks that each tenant's changes take turns on: "agnt" in ASCII.
const REVISING_LOCKS: i32 = 0x6167_6e74;

/// What was put.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentContent {
    pub definition: String,
    pub skill_files: Vec<v1::SkillFile>,
}

pub struct StoredAgent {
    /// Without its content.
    pub revision: v1::AgentRevision,
    /// `None` for a deletion.
    pub content: Option<AgentContent>,
}

struct Row {
    revision: i64,
    content: Option<Vec<u8>>,
    deleted: bool,
    author: Option<Vec<u8>>,
    created: f64,
}

impl Row {
    fn read(self, name: &str) -> Result<StoredAgent> {
        let content = self.content.as_deref().map(v1::PutAgentRequest::decode).transpose()?;
        Ok(StoredAgent {
            content: content
                .map(|put| AgentContent { definition: put.definition, skill_files: put.skill_files }),
            revision: v1::AgentRevision {
                name: name.into(),
                number: self.revision,
                deleted: self.deleted,
                author: self.author.as_deref().map(v1::Author::decode).transpose()?,
                create_time: Some(timestamp(self.created)),
                ..Default::default()
            },
        })
    }
}

impl StoredAgent {
    pub fn describe(self) -> v1::AgentRevision {
        let AgentContent { definition, skill_files } = self.content.unwrap_or_default();
        let skill_paths = skill_files.into_iter().map(|file| file.path).collect();
        v1::AgentRevision { definition, skill_paths, ..self.revision }
    }
}

async fn find(
    db: &mut PgConnection,
    tenant: &TenantId,
    name: &str,
    revision: Option<i64>,
) -> Result<Option<StoredAgent>> {
    let row = sqlx::query_as!(
        Row,
        r#"SELECT revision, content, content IS NULL AS "deleted!", author, date_part('epoch', created_at) AS "created!"
           FROM agents WHERE tenant = $1 AND name = $2 AND revision BETWEEN $3 AND $4 ORDER BY revision DESC LIMIT 1"#,
        tenant.as_str(),
        name,
        revision.unwrap_or(0),
        revision.unwrap_or(i64::MAX),
    );
    row.fetch_optional(db).await?.map(|row| row.read(name)).transpose()
}

pub fn no_agent(name: &str) -> v1::Error {
    ErrorReason::AgentNotFound
        .because(format!("the tenant has no agent {name:?} of its own, or no such revision"))
}

impl Store {
    /// The newest revision, unless one is named.
    pub async fn find_agent(
        &self,
        tenant: &TenantId,
        name: &str,
        revision: Option<i64>,
    ) -> Result<Option<StoredAgent>> {
        self.database().run(async |db| find(db, tenant, name, revision).await).await
    }

    /// Adds a revision, which is a deletion if it has no content. Returns the newest as it is if that has the same.
    pub async fn revise_agent(
        &self,
        tenant: &TenantId,
        name: &str,
        content: Option<AgentContent>,
        expected: Option<i64>,
        author: Option<&v1::Author>,
    ) -> Result<StoredAgent> {
        let encoded = content.clone().map(|AgentContent { definition, skill_files }| {
            v1::PutAgentRequest { definition, skill_files, ..Default::default() }.encode_to_vec()
        });
        let revise = async |db: &mut PgConnection| {
            let mut transaction = self.database().begin(db).await?;
            let take_turn =
                sqlx::query("SELECT pg_advisory_xact_lock($1, hashtext($2))").bind(REVISING_LOCKS);
            take_turn.bind(tenant.as_str()).execute(&mut *transaction).await?;
            let (number, exists) = match find(&mut transaction, tenant, name, None).await? {
                Some(newest) if newest.content == content => return Ok(newest),
                Some(newest) => (newest.revision.number, newest.content.is_some()),
                None if content.is_none() => return Err(no_agent(name).into()),
                None => (0, false),
            };
            if let Some(expected) =
                expected.filter(|expected| *expected != number && (exists || *expected != 0))
            {
                let message = format!("the newest revision of {name:?} is {number}, not {expected}");
                return Err(ErrorReason::RevisionConflict.because(message).into());
            }
            let retire = sqlx::query!(
                r#"WITH retired AS (UPDATE agents SET is_current = false WHERE tenant = $1 AND name = $2 AND is_current)
                   SELECT count(*) FILTER (WHERE name <> $2 AND is_current) AS "others!",
                          coalesce(sum(octet_length(content)), 0) AS "bytes!"
                   FROM agents WHERE tenant = $1"#,
                tenant.as_str(),
                name,
            );
            let stored = retire.fetch_one(&mut *transaction).await?;
            if content.is_some() && (stored.others >= MAX_AGENTS || stored.bytes >= MAX_GIB << 30) {
                let message = format!(
                    "a tenant may have {MAX_AGENTS} agents, and {MAX_GIB} GiB in all their revisions"
                );
                return Err(ErrorReason::LimitReached.because(message).into());
            }
            let add = sqlx::query_as!(
                Row,
                r#"INSERT INTO agents (tenant, name, revision, content, author, is_current)
                   VALUES ($1, $2, $3, $4, $5, $4::bytea IS NOT NULL)
                   RETURNING revision, NULL::bytea AS content, content IS NULL AS "deleted!", author,
                             date_part('epoch', created_at) AS "created!""#,
                tenant.as_str(),
                name,
                number + 1,
                encoded,
                author.map(Message::encode_to_vec),
            );
            let added = add.fetch_one(&mut *transaction).await?.read(name)?;
            changes::announce(&mut transaction, tenant).await?;
            transaction.commit().await?;
            Ok(StoredAgent { content, ..added })
        };
        self.database().run(revise).await
    }

    /// Those after `after`, by name, each with its newest revision.
    pub async fn agent_names(&self, tenant: &TenantId, after: &str) -> Result<Vec<(String, i64)>> {
        let rows = sqlx::query!(
            "SELECT name, revision FROM agents WHERE tenant = $1 AND name > $2 AND is_current ORDER BY name",
            tenant.as_str(),
            after,
        );
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        Ok(rows.into_iter().map(|row| (row.name, row.revision)).collect())
    }

    /// Newest first.
    pub async fn list_revisions(
        &self,
        tenant: &TenantId,
        name: &str,
        request: &PageRequest,
    ) -> Result<Page<v1::AgentRevision>> {
        let rows = sqlx::query_as!(
            Row,
            r#"SELECT revision, NULL::bytea AS content, content IS NULL AS "deleted!", author,
                      date_part('epoch', created_at) AS "created!"
               FROM agents WHERE tenant = $1 AND name = $2 AND revision < $3 ORDER BY revision DESC LIMIT $4"#,
            tenant.as_str(),
            name,
            request.after.unwrap_or(i64::MAX),
            request.row_limit(),
        );
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        if rows.is_empty() && request.after.is_none() {
            return Err(no_agent(name).into());
        }
        let revisions = rows.into_iter().map(|row| Ok((row.revision, row.read(name)?.revision)));
        Ok(Page::of(request, revisions.collect::<Result<Vec<_>>>()?))
    }
}
