//! How much the database holds.

use anyhow::Result;
use sqlx::{AssertSqlSafe, PgConnection};

/// All tables, with their indexes and TOAST.
pub async fn stored_bytes(db: &mut PgConnection) -> Result<i64> {
    let size = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables";
    Ok(sqlx::query_scalar(size).fetch_one(db).await?)
}

/// In all tables, counted one by one.
pub async fn stored_rows(db: &mut PgConnection) -> Result<i64> {
    let counts = "SELECT string_agg(format('(SELECT count(*) FROM %s)', relid::regclass), ' + ')
                  FROM pg_stat_user_tables";
    let sum: String = sqlx::query_scalar(counts).fetch_one(&mut *db).await?;
    Ok(sqlx::query_scalar(AssertSqlSafe(format!("SELECT {sum}"))).fetch_one(db).await?)
}

/// Since the server was made.
pub async fn wal_bytes(db: &mut PgConnection) -> Result<i64> {
    Ok(sqlx::query_scalar("SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint").fetch_one(db).await?)
}

/// Its bytes with indexes, and its dead rows as autovacuum counts them.
pub async fn bloat(db: &mut PgConnection, table: &str) -> Result<(i64, i64)> {
    let bloat =
        "SELECT pg_total_relation_size(relid), n_dead_tup FROM pg_stat_user_tables WHERE relname = $1";
    Ok(sqlx::query_as(bloat).bind(table).fetch_one(db).await?)
}
