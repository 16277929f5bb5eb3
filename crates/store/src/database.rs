//! Connections, and the time limits that keep a dead or frozen peer from holding anything up.

use std::{sync::Arc, time::Duration};

use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, Executor, PgConnection, PgPool, PgTransaction,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::time::timeout;

use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);
const OPERATION_TIMEOUT: Duration = Duration::from_secs(15);
/// A connection that has been idle for longer is pinged before use.
const TRUSTED_IDLE: Duration = Duration::from_secs(1);

/// Every query here has an index to go by. These settings keep its plan the same whatever the statistics
/// said when it was made. They only affect speed, so a pooler that drops them does no harm.
const PLANNER_SETTINGS: &str =
    "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET jit = off";

#[derive(Clone)]
pub(crate) struct Database {
    pool: PgPool,
    operation_timeout: Duration,
    begin: Arc<str>,
}

impl Database {
    pub async fn connect(url: &str, max_connections: u32, lease: Duration) -> Result<Self> {
        let options = parse(url)?;
        probe(&options).await?;
        // A pod that freezes inside a transaction must lose its locks before anyone's lease runs out.
        let limit_ms = (lease / 2).as_millis().max(1);
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; \
             SET LOCAL idle_in_transaction_session_timeout = {limit_ms}; SET LOCAL lock_timeout = {limit_ms}"
        );
        let pool = pool(options, max_connections, ACQUIRE_TIMEOUT);
        Ok(Self { pool, operation_timeout: OPERATION_TIMEOUT, begin: begin.into() })
    }

    /// One more connection, which the load on this pool cannot starve.
    pub fn dedicated(&self, time_limit: Duration) -> Self {
        // Connecting takes longer than a query, and a short lease must not make it impossible.
        let connect_limit = time_limit.max(ACQUIRE_TIMEOUT);
        let pool = pool(PgConnectOptions::clone(&self.pool.connect_options()), 1, connect_limit);
        Self { pool, operation_timeout: time_limit, begin: self.begin.clone() }
    }

    /// A connection outside the pool, with no time limit and the server's own settings.
    pub async fn unpooled(&self) -> Result<PgConnection> {
        Ok(self.pool.connect_options().connect().await?)
    }

    /// Runs one operation. If the server goes silent, the connection is dropped rather than reused.
    pub async fn run<T>(&self, operation: impl AsyncFnOnce(&mut PgConnection) -> Result<T>) -> Result<T> {
        let mut connection = self.pool.acquire().await?;
        let silent = || Err(Error::Unavailable(format!("no answer in {:?}", self.operation_timeout)));
        let result =
            timeout(self.operation_timeout, operation(&mut connection)).await.unwrap_or_else(|_| silent());
        if matches!(result, Err(Error::Unavailable(_))) {
            drop(connection.detach());
        }
        result
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }

    pub async fn begin<'c>(&self, connection: &'c mut PgConnection) -> Result<PgTransaction<'c>> {
        Ok(connection.begin_with(AssertSqlSafe(self.begin.clone())).await?)
    }

    /// For a query whose best index depends on which of its filters are set.
    pub async fn begin_filtered<'c>(&self, connection: &'c mut PgConnection) -> Result<PgTransaction<'c>> {
        let begin = format!("{}; SET LOCAL plan_cache_mode = force_custom_plan", self.begin);
        Ok(connection.begin_with(AssertSqlSafe(begin)).await?)
    }
}

fn parse(url: &str) -> Result<PgConnectOptions> {
    // The URL may hold a password, so no message repeats it.
    let expected = "expected postgres://USER:PASSWORD@HOST:PORT/DATABASE";
    if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
        return Err(Error::Setup(format!("the database URL is not a Postgres URL: {expected}")));
    }
    let options: PgConnectOptions = url
        .parse()
        .map_err(|error| Error::Setup(format!("the database URL is not valid ({error}): {expected}")))?;
    let name = options.get_application_name().unwrap_or("rewake").to_owned();
    Ok(options.application_name(&name).disable_statement_logging())
}

async fn probe(options: &PgConnectOptions) -> Result<()> {
    let problem = match timeout(CONNECT_TIMEOUT, options.connect()).await {
        Ok(Ok(connection)) => return Ok(connection.close().await?),
        Ok(Err(sqlx::Error::Database(refusal))) => refusal.message().to_owned(),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no answer in {CONNECT_TIMEOUT:?}"),
    };
    Err(Error::Setup(format!(
        "cannot connect to the database at {}:{}: {problem}. Check that Postgres is running, and the host, port, \
         user, password and database name in --database-url or DATABASE_URL",
        options.get_host(),
        options.get_port(),
    )))
}

fn pool(options: PgConnectOptions, max_connections: u32, acquire_timeout: Duration) -> PgPool {
    PgPoolOptions::new()
        .max_connections(max_connections)
        .acquire_timeout(acquire_timeout)
        .test_before_acquire(false)
        .before_acquire(|connection, about| {
            Box::pin(async move {
                let trusted = about.idle_for < TRUSTED_IDLE;
                Ok(trusted || matches!(timeout(TRUSTED_IDLE, connection.ping()).await, Ok(Ok(()))))
            })
        })
        .after_connect(|connection, _| {
            Box::pin(async move { connection.execute(PLANNER_SETTINGS).await.map(drop) })
        })
        .connect_lazy_with(options)
}
