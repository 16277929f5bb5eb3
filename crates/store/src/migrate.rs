//! Brings the schema up to date.

use sqlx::{Connection, migrate::MigrateError};

use crate::{Error, Result, Store};

/// The key of the advisory lock that migrating processes take turns on: "rewake" in ASCII.
const MIGRATION_LOCK: i64 = 0x7265_7761_6b65;

impl Store {
    /// Applies the missing migrations in one transaction. Any number of processes may do this at once.
    pub async fn migrate(&self) -> Result<()> {
        let mut connection = self.database().unpooled().await?;
        let begin = "BEGIN; SET LOCAL client_min_messages = warning; \
                     SET LOCAL idle_in_transaction_session_timeout = '10s'";
        let mut transaction = connection.begin_with(begin).await?;
        // The migrator's own lock belongs to the server session, which a transaction pooler would lose.
        sqlx::query("SELECT pg_advisory_xact_lock($1)")
            .bind(MIGRATION_LOCK)
            .execute(&mut *transaction)
            .await?;
        let mut migrator = sqlx::migrate!();
        migrator.set_locking(false).dangerous_set_table_name("rewake_migrations");
        migrator.run_direct(None, &mut *transaction, false).await.map_err(explain)?;
        transaction.commit().await?;
        Ok(connection.close().await?)
    }
}

fn explain(error: MigrateError) -> Error {
    Error::Setup(match error {
        MigrateError::VersionMissing(version) => format!(
            "the database schema is too new: it has migration {version}, which this release does not know. \
             Run a newer release of Rewake"
        ),
        MigrateError::VersionMismatch(version) => format!(
            "the database was set up by a build whose migration {version} differs from this release's. \
             Use that build, or an empty database"
        ),
        error => format!(
            "cannot migrate the database: {error}. Check that the user may create tables, and that no other \
             application's tables are in the same schema"
        ),
    })
}
