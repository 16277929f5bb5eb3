//! API keys. Only their hashes are stored.

use prost_types::Timestamp;
use rewake_api::Scope;
use rewake_session::TenantId;
use sha2::{Digest, Sha256};

use crate::{Result, Store, columns::timestamp};

#[derive(Clone, Debug)]
pub struct ApiKey {
    pub id: String,
    pub tenant: TenantId,
    pub name: String,
    pub scopes: Vec<Scope>,
    pub created: Timestamp,
    pub revoked: Option<Timestamp>,
}

/// A secret's stand-in. Comparing two of them tells nothing of the secret, however long it takes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyHash([u8; 32]);

impl KeyHash {
    pub fn of(secret: &[u8]) -> Self {
        Self(Sha256::digest(secret).into())
    }
}

struct KeyRow {
    id: String,
    tenant: String,
    name: String,
    scopes: Vec<String>,
    created: f64,
    revoked: Option<f64>,
}

impl From<KeyRow> for ApiKey {
    fn from(row: KeyRow) -> Self {
        Self {
            id: row.id,
            tenant: TenantId::new(row.tenant),
            name: row.name,
            scopes: row.scopes.iter().filter_map(|scope| scope.parse().ok()).collect(),
            created: timestamp(row.created),
            revoked: row.revoked.map(timestamp),
        }
    }
}

pub(crate) fn new_secret() -> String {
    format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>())
}

impl Store {
    /// Returns the key's id and the key itself, which cannot be had again.
    pub async fn create_key(
        &self,
        tenant: &TenantId,
        name: &str,
        scopes: &[Scope],
    ) -> Result<(String, String)> {
        let (id, secret) = (format!("key_{:016x}", rand::random::<u64>()), format!("rwk_{}", new_secret()));
        let insert = sqlx::query!(
            "INSERT INTO api_keys (id, tenant, name, scopes, secret_hash) VALUES ($1, $2, $3, $4, $5)",
            id,
            tenant.as_str(),
            name,
            scopes.iter().map(|scope| scope.name()).collect::<Vec<_>>() as _,
            &KeyHash::of(secret.as_bytes()).0,
        );
        self.database().run(async |db| Ok(insert.execute(db).await?)).await?;
        Ok((id, secret))
    }

    /// Returns false if there is no such key. Revoking one again changes nothing.
    pub async fn revoke_key(&self, id: &str) -> Result<bool> {
        let revoke =
            sqlx::query!("UPDATE api_keys SET revoked_at = coalesce(revoked_at, now()) WHERE id = $1", id);
        self.database().run(async |db| Ok(revoke.execute(db).await?.rows_affected() == 1)).await
    }

    /// Oldest first, revoked ones too.
    pub async fn list_keys(&self, tenant: Option<&TenantId>) -> Result<Vec<ApiKey>> {
        let rows = sqlx::query_as!(
            KeyRow,
            r#"SELECT id, tenant, name, scopes, date_part('epoch', created_at) AS "created!",
                      date_part('epoch', revoked_at) AS revoked
               FROM api_keys WHERE $1::text IS NULL OR tenant = $1 ORDER BY created_at, id"#,
            tenant.map(TenantId::as_str),
        );
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        Ok(rows.into_iter().map(ApiKey::from).collect())
    }

    /// The key with this hash, unless it is revoked.
    pub async fn find_key(&self, hash: &KeyHash) -> Result<Option<ApiKey>> {
        let row = sqlx::query_as!(
            KeyRow,
            r#"SELECT id, tenant, name, scopes, date_part('epoch', created_at) AS "created!", NULL::float8 AS revoked
               FROM api_keys WHERE secret_hash = $1 AND revoked_at IS NULL"#,
            &hash.0,
        );
        Ok(self.database().run(async |db| Ok(row.fetch_optional(db).await?)).await?.map(ApiKey::from))
    }
}
