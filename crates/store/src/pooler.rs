//! Finds out at start whether a connection pooler keeps prepared statements apart.

use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::{Error, Result};

/// SQLSTATE codes for a prepared statement that exists already, and for one that does not exist.
const MIXED_UP_STATES: [&str; 2] = ["42P05", "26000"];
/// A busy pooler may happen to give each client its own server for a while.
const ROUNDS: i32 = 3;

/// Two new connections give the same names to different statements. A pooler that shares its servers without
/// keeping track of the names makes them collide, loses them, or runs the other's statement.
pub(crate) async fn check(mut clients: [PgConnection; 2]) -> Result<()> {
    for round in 0..ROUNDS {
        for (client, number) in clients.iter_mut().zip([2 * round, 2 * round + 1]) {
            let query = sqlx::query_scalar::<_, i32>(AssertSqlSafe(format!("SELECT {number}")));
            match query.fetch_one(client).await {
                Ok(answer) if answer == number => {}
                Err(error) if !is_mix_up(&error) => return Err(error.into()),
                _ => return Err(unsupported()),
            }
        }
    }
    for client in clients {
        client.close().await?;
    }
    Ok(())
}

fn is_mix_up(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    code.is_some_and(|code| MIXED_UP_STATES.contains(&&*code))
}

fn unsupported() -> Error {
    Error::Setup(
        "the database's connection pooler does not support prepared statements. Use PgBouncer 1.21 or later \
         with max_prepared_statements = 200, use session pooling, or connect to Postgres directly"
            .into(),
    )
}
