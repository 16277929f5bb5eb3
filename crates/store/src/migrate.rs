//! Brings the schema up to date.

use std::time::{Duration, Instant};

use sqlx::{Connection, PgConnection, migrate::MigrateError};

use crate::{Error, Result, Store};

/// The key of the advisory lock that migrating processes take turns on: "rewake" in ASCII.
const MIGRATION_LOCK: i64 = 0x7265_7761_6b65;
/// How long the registration of a runner that may be dead is waited out.
const REGISTRATION_PATIENCE: Duration = Duration::from_secs(30);
const REGISTRATION_POLL: Duration = Duration::from_millis(200);

impl Store {
    /// Applies the missing migrations in one transaction. Any number of processes may do this at once.
    pub async fn migrate(&self) -> Result<()> {
        let mut connection = self.database().unpooled().await?;
        outwait_dead_runners(&mut connection).await?;
        let begin = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL client_min_messages = warning; \
                     SET LOCAL idle_in_transaction_session_timeout = '10s'; \
                     SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0; \
                     SELECT set_config(name, '0', true) FROM pg_settings WHERE name = 'transaction_timeout'";
        let mut transaction = connection.begin_with(begin).await?;
        // The migrator's own lock belongs to the server session, which a transaction pooler would lose.
        sqlx::query("SELECT pg_advisory_xact_lock($1)")
            .bind(MIGRATION_LOCK)
            .execute(&mut *transaction)
            .await?;
        let mut migrator = sqlx::migrate!();
        migrator.set_locking(false).set_ignore_missing(true).dangerous_set_table_name("rewake_migrations");
        migrator.run_direct(None, &mut *transaction, false).await.map_err(explain)?;

        let required = sqlx::query_scalar!("SELECT required_migration FROM compatibility");
        let required = required.fetch_one(&mut *transaction).await?;
        if !migrator.version_exists(required) {
            return Err(Error::Setup(format!(
                "the database schema is too new: it needs migration {required}, which this release does not know. \
                 Run a newer release of Rewake"
            )));
        }
        transaction.commit().await?;
        Ok(connection.close().await?)
    }
}

/// The migration from format 1 refuses while a runner is registered, as one that was killed is for a lease. This
/// returns once none is, or once one shows by renewing that it is alive.
async fn outwait_dead_runners(db: &mut PgConnection) -> Result<()> {
    let is_format_1 = "SELECT to_regtype('commit_row') IS NOT NULL AND to_regclass('compatibility') IS NULL";
    let registered_until = "SELECT max(expires_at)::text FROM runners WHERE expires_at > now()";
    let (started, mut first_seen) = (Instant::now(), None);
    while started.elapsed() < REGISTRATION_PATIENCE
        && sqlx::query_scalar(is_format_1).fetch_one(&mut *db).await?
    {
        match sqlx::query_scalar::<_, Option<String>>(registered_until).fetch_one(&mut *db).await? {
            Some(until) if *first_seen.get_or_insert_with(|| until.clone()) == until => {
                tokio::time::sleep(REGISTRATION_POLL).await;
            }
            _ => break,
        }
    }
    Ok(())
}

fn explain(error: MigrateError) -> Error {
    /// The SQLSTATE of a migration's own RAISE.
    const RAISED: &str = "P0001";
    Error::Setup(match error {
        MigrateError::VersionMismatch(version) => format!(
            "the database was set up by a build whose migration {version} differs from this release's. \
             Use that build, or an empty database"
        ),
        MigrateError::ExecuteMigration(sqlx::Error::Database(refusal), _)
            if refusal.code().as_deref() == Some(RAISED) =>
        {
            format!("cannot migrate the database: {}", refusal.message())
        }
        error => format!(
            "cannot migrate the database: {error}. Rewake needs a schema in which its user may create tables, and \
             which holds no other application's. To share a database, run CREATE SCHEMA rewake AUTHORIZATION NAME \
             and ALTER ROLE NAME SET search_path = rewake, with Rewake's user as NAME"
        ),
    })
}
