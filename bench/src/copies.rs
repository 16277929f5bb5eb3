//! Makes idle sessions quickly, by copying all rows of one that has run.

use anyhow::{Result, ensure};
use sqlx::{AssertSqlSafe, Executor, PgConnection};

use crate::{
    client::{Client, Session},
    workload::STANDARD,
};

const BATCH: i64 = 20_000;

/// For each table that has rows of sessions, its name and a statement that copies those of `$1` once for each
/// number from `$2` to `$3`.
///
/// A generated id has its time in the 12 digits after its prefix. A copy's ids have its number there, so they
/// sort as older ones would. `OFFSET 0` keeps the rows of each copy together.
const STATEMENTS: &str = "
    SELECT attrelid::regclass::text, format(
        'WITH original AS MATERIALIZED (SELECT * FROM %1$s WHERE tenant = ''default'' AND %4$I = $1)
         INSERT INTO %1$s (%2$s) SELECT copied.*
         FROM generate_series($2, $3) AS numbers (copy), LATERAL (SELECT %3$s FROM original OFFSET 0) AS copied',
        attrelid::regclass,
        string_agg(quote_ident(attname), ', ' ORDER BY attnum),
        string_agg(format(
            CASE WHEN atttypid = 'text'::regtype AND attname ~ '(^|_)id$'
            THEN 'CASE WHEN %1$I !~ ''^[a-z]+_[0-9a-f]{12}'' THEN %1$I ELSE
                  overlay(%1$I PLACING lpad(to_hex(copy), 12, ''0'') FROM strpos(%1$I, ''_'') + 1) END'
            ELSE '%I' END, attname), ', ' ORDER BY attnum),
        CASE WHEN relname = 'sessions' THEN 'id' ELSE 'session_id' END)
    FROM pg_stat_user_tables JOIN pg_attribute ON attrelid = relid
    WHERE attnum > 0 AND NOT attisdropped AND attidentity = '' AND attgenerated = ''
    GROUP BY attrelid, relname
    HAVING relname = 'sessions' OR bool_or(attname = 'session_id')
    ORDER BY 1";

/// A session with one standard turn. The events of its copies keep its ids, so they are only there to be read.
pub struct Original {
    session: String,
    events: i64,
    copies: i64,
    /// The only tables to copy, if not all.
    tables: Option<&'static [&'static str]>,
}

impl Original {
    pub async fn run(client: &mut Client) -> Result<Self> {
        let mut session = Session::new();
        client.turn(&STANDARD, &mut session).await?;
        Ok(Self { session: session.id, events: session.seq, copies: 0, tables: None })
    }

    /// Such copies are much quicker to make, and serve only what reads no other table.
    pub fn only(self, tables: &'static [&'static str]) -> Self {
        Self { tables: Some(tables), ..self }
    }

    /// Adds copies until there are `total`, and returns how many rows that added to which table.
    pub async fn copy(&mut self, db: &mut PgConnection, total: i64) -> Result<Vec<(String, u64)>> {
        let mut statements: Vec<(String, String)> = sqlx::query_as(STATEMENTS).fetch_all(&mut *db).await?;
        statements.retain(|(table, _)| self.tables.is_none_or(|only| only.contains(&table.as_str())));
        let mut added = Vec::new();
        for (table, statement) in statements {
            let mut rows = 0;
            for first in (self.copies + 1..=total).step_by(BATCH as usize) {
                let copy = sqlx::query(AssertSqlSafe(statement.as_str())).bind(&self.session);
                rows += copy
                    .bind(first)
                    .bind(total.min(first + BATCH - 1))
                    .execute(&mut *db)
                    .await?
                    .rows_affected();
                if rows == 0 {
                    break;
                }
            }
            added.extend((rows > 0).then_some((table, rows)));
        }
        self.copies = self.copies.max(total);
        db.execute("VACUUM ANALYZE").await?;
        db.execute("CHECKPOINT").await?;
        Ok(added)
    }

    /// Checks that Rewake reads the last copy as it would the original.
    pub async fn check_last_copy(&self, client: &mut Client) -> Result<()> {
        let mut copy = self.session.clone();
        let time = copy.find('_').map_or(0, |underscore| underscore + 1);
        copy.replace_range(time..time + 12, &format!("{:012x}", self.copies));
        let mut subscriber = client.subscribe(&copy, 0).await?;
        subscriber.read_turn().await?.check(&STANDARD, 1)?;
        ensure!(subscriber.seq == self.events, "a copy has {} of {} events", subscriber.seq, self.events);
        Ok(())
    }
}
