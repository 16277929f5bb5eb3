//! API keys. Only their hashes are stored.

use std::time::Duration;

use prost_types::Timestamp;
use rewake_api::Scope;
use rewake_session::TenantId;
use sha2::{Digest, Sha256};

use crate::{Result, Store, columns::timestamp};

#[derive(Clone, Debug, Default)]
pub struct ApiKey {
    pub id: String,
    pub tenant: TenantId,
    pub name: String,
    pub scopes: Vec<Scope>,
    pub created: Timestamp,
    pub revoked: Option<Timestamp>,
    pub expires: Option<Timestamp>,
    pub used: Option<Timestamp>,
    /// What its tokens are verified with, once it has made one.
    pub token_key: Option<Vec<u8>>,
}

/// A secret's stand-in. Comparing two of them tells nothing of the secret, however long it takes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyHash([u8; 32]);

impl KeyHash {
    pub fn of(secret: &[u8]) -> Self {
        Self(Sha256::digest(secret).into())
    }
}

/// What a key is looked up by.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum KeyName {
    Secret(KeyHash),
    /// The id of a key that has made tokens.
    Signer(String),
}

struct KeyRow {
    id: String,
    tenant: String,
    name: String,
    scopes: Vec<String>,
    created: f64,
    revoked: Option<f64>,
    expires: Option<f64>,
    used: Option<f64>,
    token_key: Option<Vec<u8>>,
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
            expires: row.expires.map(timestamp),
            used: row.used.map(timestamp),
            token_key: row.token_key,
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
        lifetime: Option<Duration>,
    ) -> Result<(String, String)> {
        let (id, secret) = (format!("key_{:016x}", rand::random::<u64>()), format!("rwk_{}", new_secret()));
        let insert = sqlx::query!(
            "INSERT INTO api_keys (id, tenant, name, scopes, secret_hash, expires_at)
             VALUES ($1, $2, $3, $4, $5, now() + make_interval(secs => $6))",
            id,
            tenant.as_str(),
            name,
            scopes.iter().map(|scope| scope.name()).collect::<Vec<_>>() as _,
            &KeyHash::of(secret.as_bytes()).0,
            lifetime.map(|lifetime| lifetime.as_secs_f64()),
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
                      date_part('epoch', revoked_at) AS revoked, date_part('epoch', expires_at) AS expires,
                      date_part('epoch', used_at) AS used, token_key
               FROM api_keys WHERE $1::text IS NULL OR tenant = $1 ORDER BY created_at, id"#,
            tenant.map(TenantId::as_str),
        );
        let rows = self.database().run(async |db| Ok(rows.fetch_all(db).await?)).await?;
        Ok(rows.into_iter().map(ApiKey::from).collect())
    }

    /// The key, unless it is revoked or has expired. It counts as a use.
    pub async fn find_key(&self, name: &KeyName) -> Result<Option<ApiKey>> {
        let (hash, id) = match name {
            KeyName::Secret(hash) => (Some(&hash.0[..]), None),
            KeyName::Signer(id) => (None, Some(id.as_str())),
        };
        let row = sqlx::query_as!(
            KeyRow,
            r#"WITH found AS (SELECT * FROM api_keys WHERE (secret_hash = $1 OR (id = $2 AND token_key IS NOT NULL))
                                AND revoked_at IS NULL AND coalesce(expires_at > now(), true)),
                    noted AS (UPDATE api_keys SET used_at = now() WHERE id = (
                        SELECT id FROM api_keys WHERE id = (SELECT id FROM found)
                          AND coalesce(used_at < now() - interval '1 minute', true) FOR NO KEY UPDATE SKIP LOCKED))
               SELECT id, tenant, name, scopes, date_part('epoch', created_at) AS "created!", NULL::float8 AS revoked,
                      date_part('epoch', expires_at) AS expires, date_part('epoch', used_at) AS used, token_key
               FROM found"#,
            hash,
            id,
        );
        Ok(self.database().run(async |db| Ok(row.fetch_optional(db).await?)).await?.map(ApiKey::from))
    }

    pub async fn set_token_key(&self, id: &str, public_key: &[u8]) -> Result<()> {
        let set = sqlx::query!(
            "UPDATE api_keys SET token_key = $2 WHERE id = $1 AND token_key IS NULL",
            id,
            public_key
        );
        self.database().run(async |db| Ok(set.execute(db).await.map(drop)?)).await
    }
}
