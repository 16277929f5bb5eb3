//! Waiting for the transactions that are adding rows to a table.
//!
//! A row gets its time or its id before it is committed, so rows do not appear in that order. But it gets them while its
//! writer has a lock on the table, which lasts until the commit. So whoever reads the clock or the greatest id, and then
//! outwaits those who have that lock, has seen the last row before that point appear. No other transaction matters.

use std::time::{Duration, Instant};

use crate::{Error, Result, Store, database::LIST_TIMEOUT};

const POLL: Duration = Duration::from_millis(5);

impl Store {
    pub(crate) async fn outwait_writers(&self, table: &'static str) -> Result<()> {
        let (started, mut awaited) = (Instant::now(), self.writers(table).await?);
        while !awaited.is_empty() {
            if started.elapsed() > LIST_TIMEOUT {
                return Err(Error::Unavailable(format!("a transaction that writes {table} has not ended")));
            }
            tokio::time::sleep(POLL.max(started.elapsed() / 4)).await;
            let current = self.writers(table).await?;
            awaited.retain(|writer| current.contains(writer));
        }
        Ok(())
    }

    async fn writers(&self, table: &'static str) -> Result<Vec<String>> {
        let writers = sqlx::query_scalar!(
            r#"SELECT virtualtransaction AS "writer!" FROM pg_locks
               WHERE relation = $1::text::regclass AND mode = 'RowExclusiveLock'
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"#,
            table,
        );
        self.database().run(async |db| Ok(writers.fetch_all(db).await?)).await
    }
}
