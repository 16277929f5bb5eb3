//! The least that a durable turn can cost: its appends in bare SQL, with no model, tool or subscriber.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sqlx::{Executor, PgConnection};

use crate::{
    process::Pid,
    stack::Stack,
    system::{System, Turn, all_users},
};

const APPENDS: i64 = 7;
const ROWS_PER_APPEND: i64 = 3;
const EVENT: [u8; 120] = [b'x'; 120];
const SCHEMA: &str = "
    CREATE TABLE sessions (id bigint PRIMARY KEY, fence bigint NOT NULL, seq bigint NOT NULL);
    CREATE TABLE events (session bigint, seq bigint, body bytea NOT NULL, PRIMARY KEY (session, seq))";
const APPEND: &str = "
    WITH fenced AS (
        INSERT INTO sessions VALUES ($1, 1, $3)
        ON CONFLICT (id) DO UPDATE SET seq = $2 + $3 WHERE sessions.fence = 1 AND sessions.seq = $2
        RETURNING id
    )
    INSERT INTO events SELECT id, $2 + n, $4 FROM fenced, generate_series(1, $3) AS n";

/// A connection for each user.
pub struct Floor(Vec<PgConnection>);

impl Floor {
    pub async fn start(stack: &Stack, users: usize) -> Result<Self> {
        stack.connect().await?.execute(SCHEMA).await?;
        let mut connections = Vec::new();
        for _ in 0..users {
            let mut connection = stack.connect().await?;
            connection.execute("SET plan_cache_mode = force_generic_plan").await?;
            connections.push(connection);
        }
        Ok(Self(connections))
    }
}

impl System for Floor {
    const CALLS_MODEL: bool = false;

    fn processes(&self) -> Vec<(&'static str, Pid)> {
        Vec::new()
    }

    async fn load(&mut self, users: usize, duration: Duration) -> Result<Vec<Turn>> {
        let end = Instant::now() + duration;
        let users = all_users(self.0.drain(..users).map(|db| user(db, end))).await?;
        let (connections, turns): (Vec<_>, Vec<_>) = users.into_iter().unzip();
        self.0.extend(connections);
        Ok(turns.into_iter().flatten().collect())
    }

    async fn count_stored(&mut self) -> Result<usize> {
        let whole =
            "SELECT count(*) FROM (SELECT FROM events GROUP BY session HAVING count(*) = $1) AS whole";
        let whole: i64 =
            sqlx::query_scalar(whole).bind(APPENDS * ROWS_PER_APPEND).fetch_one(&mut self.0[0]).await?;
        Ok(whole as usize)
    }
}

async fn user(mut db: PgConnection, end: Instant) -> Result<(PgConnection, Vec<Turn>)> {
    let mut turns = Vec::new();
    while Instant::now() < end {
        let (started, session) = (Instant::now(), rand::random::<i64>());
        for seq in (0..APPENDS).map(|append| append * ROWS_PER_APPEND) {
            let append = sqlx::query(APPEND).bind(session).bind(seq).bind(ROWS_PER_APPEND).bind(&EVENT[..]);
            ensure!(append.execute(&mut db).await?.rows_affected() > 0, "an append was fenced out");
        }
        turns.push(Turn { time: started.elapsed(), ..Turn::default() });
    }
    Ok((db, turns))
}
