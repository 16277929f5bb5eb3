//! The server settings that Rewake depends on, whatever the defaults of the server, the database and the role.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection, PgConnection, PgTransaction};

use crate::Result;

/// How long an operation may take. The server gives a statement up when its caller does.
pub(crate) const OPERATION_TIMEOUT: Duration = Duration::from_secs(15);

/// What a connection still needs for each operation.
pub(crate) enum Settings {
    InForce,
    /// A transaction that begins with these statements. In transaction mode PgBouncer would hand a session's
    /// settings on to its other clients.
    PerTransaction(String),
}

/// Each setting whose default is not the wanted value, and whether that default would do harm. The planner's only
/// affect speed: every query has an index to go by, and they keep its plan the same whatever the statistics said.
/// A name that this server does not have drops out. PgBouncer shows in the name that it gives to this very statement.
const DIFFERENCES: &str = "
    SELECT name, wanted,
           CASE name WHEN 'statement_timeout' THEN reset_val::bigint BETWEEN 1 AND $1::bigint ELSE harmful END,
           EXISTS (SELECT FROM pg_prepared_statements WHERE name LIKE 'PGBOUNCER%')
    FROM (VALUES ('default_transaction_isolation', 'read committed', true), ('synchronous_commit', 'on', true),
                 ('statement_timeout', $1::bigint::text, true), ('lock_timeout', '0', true),
                 ('transaction_timeout', '0', true), ('idle_session_timeout', '0', false),
                 ('plan_cache_mode', 'force_generic_plan', false), ('enable_seqscan', 'off', false),
                 ('jit', 'off', false)) AS rewake(name, wanted, harmful)
    JOIN pg_settings USING (name)
    WHERE reset_val NOT IN (wanted, 'remote_apply')";

const BEGIN: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s'";

impl Settings {
    pub async fn apply(connection: &mut PgConnection) -> Result<Self> {
        let begin = format!("{BEGIN}; SET LOCAL statement_timeout = 0");
        let mut transaction = connection.begin_with(AssertSqlSafe(begin)).await?;
        let differences = sqlx::query_as(DIFFERENCES).bind(OPERATION_TIMEOUT.as_millis() as i64);
        let differences: Vec<(String, String, bool, bool)> = differences.fetch_all(&mut *transaction).await?;
        let (mut for_session, mut for_transaction) = (String::new(), String::new());
        for (name, wanted, is_harmful, is_shared) in differences {
            if !is_shared {
                for_session += &format!("SET {name} = '{wanted}';");
            } else if is_harmful {
                for_transaction += &format!("; SET LOCAL {name} = '{wanted}'");
            }
        }
        sqlx::raw_sql(AssertSqlSafe(for_session)).execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(if for_transaction.is_empty() {
            Self::InForce
        } else {
            Self::PerTransaction(format!("{BEGIN}{for_transaction}"))
        })
    }

    pub async fn run<T>(
        &self,
        connection: &mut PgConnection,
        operation: impl AsyncFnOnce(&mut PgConnection) -> Result<T>,
    ) -> Result<T> {
        let Self::PerTransaction(begin) = self else { return operation(connection).await };
        let mut transaction = connection.begin_with(AssertSqlSafe(begin.clone())).await?;
        let value = operation(&mut transaction).await?;
        transaction.commit().await?;
        Ok(value)
    }
}

/// Begins a transaction with these `SET LOCAL` statements. Inside the one of [`Settings::run`] it is a savepoint, so
/// nothing is known to be durable before the whole operation has succeeded.
pub(crate) async fn begin<'c>(connection: &'c mut PgConnection, locals: &str) -> Result<PgTransaction<'c>> {
    if !connection.is_in_transaction() {
        let begin = format!("BEGIN ISOLATION LEVEL READ COMMITTED; {locals}");
        return Ok(connection.begin_with(AssertSqlSafe(begin)).await?);
    }
    sqlx::raw_sql(AssertSqlSafe(locals)).execute(&mut *connection).await?;
    Ok(connection.begin().await?)
}
