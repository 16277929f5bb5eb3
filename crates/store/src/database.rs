//! Connections, and the time limits that keep a dead or frozen peer from holding anything up.

use std::{sync::Arc, time::Duration};

use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, PgConnection, PgTransaction, postgres::PgConnectOptions,
};
use tokio::time::timeout;

use crate::{Error, Result, pool::Pool, pooler};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const OPERATION_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct Database {
    pool: Arc<Pool>,
    begin: Arc<str>,
}

impl Database {
    pub async fn connect(url: &str, max_connections: u32, lease: Duration) -> Result<Self> {
        let options = parse(url)?;
        let clients = [try_once(&options).await?, try_once(&options).await?];
        let silent = |_| Error::Setup(format!("the database answered no query in {OPERATION_TIMEOUT:?}"));
        timeout(OPERATION_TIMEOUT, pooler::check(clients)).await.map_err(silent)??;
        // A pod that freezes inside a transaction must lose its locks before anyone's lease runs out.
        let limit_ms = (lease / 2).as_millis().max(1);
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; \
             SET LOCAL idle_in_transaction_session_timeout = {limit_ms}; SET LOCAL lock_timeout = {limit_ms}"
        );
        Ok(Self {
            pool: Arc::new(Pool::new(options, max_connections, OPERATION_TIMEOUT)),
            begin: begin.into(),
        })
    }

    /// One more connection, which the load on this pool cannot starve.
    pub fn dedicated(&self, time_limit: Duration) -> Self {
        Self {
            pool: Arc::new(Pool::new(self.pool.options.clone(), 1, time_limit)),
            begin: self.begin.clone(),
        }
    }

    /// A connection outside the pool, with no time limit and the server's own settings.
    pub async fn unpooled(&self) -> Result<PgConnection> {
        Ok(self.pool.options.connect().await?)
    }

    /// Runs one operation. If the server goes silent, the connection is dropped rather than reused.
    pub async fn run<T>(&self, operation: impl AsyncFnOnce(&mut PgConnection) -> Result<T>) -> Result<T> {
        // Boxed, or every session's task would have room for a query while it waits for a model.
        Box::pin(self.pool.run(operation)).await
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }

    pub async fn begin<'c>(&self, connection: &'c mut PgConnection) -> Result<PgTransaction<'c>> {
        Ok(connection.begin_with(AssertSqlSafe(self.begin.clone())).await?)
    }

    /// Runs a query whose best index depends on which of its filters are set.
    pub async fn run_filtered<T>(
        &self,
        query: impl AsyncFnOnce(&mut PgConnection) -> sqlx::Result<T>,
    ) -> Result<T> {
        let begin = format!("{}; SET LOCAL plan_cache_mode = force_custom_plan", self.begin);
        let run = async |db: &mut PgConnection| {
            let mut transaction = db.begin_with(AssertSqlSafe(begin)).await?;
            let rows = query(&mut transaction).await?;
            transaction.commit().await?;
            Ok(rows)
        };
        self.run(run).await
    }
}

/// Checks the database on a connection of its own, so that a busy process does not take it for an outage.
pub struct Probe(pub(crate) Database);

impl Probe {
    /// Fails unless a primary answers.
    pub async fn check(&self) -> Result<()> {
        self.0.run(now_on_primary).await.map(drop)
    }
}

/// In seconds since 1970.
pub(crate) async fn now_on_primary(db: &mut PgConnection) -> Result<f64> {
    let now = sqlx::query_scalar!(
        "SELECT date_part('epoch', now()) WHERE current_setting('transaction_read_only') = 'off'"
    );
    let read_only = || Error::Unavailable("the server is read-only, as a standby is".into());
    now.fetch_optional(db).await?.flatten().ok_or_else(read_only)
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
    // PgBouncer refuses `extra_float_digits`, which only affects floats that are sent as text.
    Ok(options.application_name(&name).extra_float_digits(None).disable_statement_logging())
}

async fn try_once(options: &PgConnectOptions) -> Result<PgConnection> {
    let problem = match timeout(CONNECT_TIMEOUT, options.connect()).await {
        Ok(Ok(connection)) => return Ok(connection),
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
