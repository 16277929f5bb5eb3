//! Connections, and the time limits that keep a dead or frozen peer from holding anything up.

use std::{sync::Arc, time::Duration};

use rewake_api::v1::ErrorReason;
use sqlx::{ConnectOptions, PgConnection, PgTransaction, postgres::PgConnectOptions};
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    Error, Result,
    pool::{Pool, Share},
    pooler,
    settings::{self, OPERATION_TIMEOUT},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a list may wait for its turn, and how long its statement may then take.
pub(crate) const LIST_TIMEOUT: Duration = Duration::from_secs(5);
/// The SQLSTATE of a statement that ran out of time.
const CANCELLED: &str = "57014";

#[derive(Clone)]
pub(crate) struct Database {
    pool: Arc<Pool>,
    /// Lists have a quarter of the pool.
    lists: Arc<Semaphore>,
    /// The `SET LOCAL` statements of every transaction.
    limits: Arc<str>,
}

impl Database {
    pub async fn connect(url: &str, max_connections: u32, lease: Duration) -> Result<Self> {
        let options = parse(url)?;
        let clients = [try_once(&options).await?, try_once(&options).await?];
        let silent = |_| Error::Setup(format!("the database answered no query in {OPERATION_TIMEOUT:?}"));
        timeout(OPERATION_TIMEOUT, pooler::check(clients)).await.map_err(silent)??;
        // A pod that freezes inside a transaction must lose its locks before anyone's lease runs out.
        let limit_ms = (lease / 2).as_millis().max(1);
        let limits = format!(
            "SET LOCAL idle_in_transaction_session_timeout = {limit_ms}; SET LOCAL lock_timeout = {limit_ms}"
        );
        Ok(Self {
            pool: Arc::new(Pool::new(options, max_connections, OPERATION_TIMEOUT)),
            lists: Arc::new(Semaphore::new((max_connections as usize / 4).max(1))),
            limits: limits.into(),
        })
    }

    /// One more connection, which the load on this pool cannot starve. While the server is full, it borrows one.
    pub fn dedicated(&self, time_limit: Duration) -> Self {
        let mut pool = Pool::new(self.pool.options.clone(), 1, time_limit);
        pool.lender = Some(self.pool.clone());
        Self { pool: Arc::new(pool), ..self.clone() }
    }

    /// A connection outside the pool, with no time limit and the server's own settings.
    pub async fn unpooled(&self) -> Result<PgConnection> {
        Ok(self.pool.options.connect().await?)
    }

    /// Runs one operation. If the server goes silent, the connection is dropped rather than reused.
    pub async fn run<T>(&self, operation: impl AsyncFnOnce(&mut PgConnection) -> Result<T>) -> Result<T> {
        self.run_in(Share::Most, operation).await
    }

    pub async fn run_in<T>(
        &self,
        share: Share,
        operation: impl AsyncFnOnce(&mut PgConnection) -> Result<T>,
    ) -> Result<T> {
        // Boxed, or every session's task would have room for a query while it waits for a model.
        Box::pin(self.pool.run(share, operation)).await
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }

    pub async fn begin<'c>(&self, connection: &'c mut PgConnection) -> Result<PgTransaction<'c>> {
        settings::begin(connection, &self.limits).await
    }

    /// Runs a query across sessions, whose best index depends on which of its filters are set.
    pub async fn run_list<T>(
        &self,
        query: impl AsyncFnOnce(&mut PgConnection) -> sqlx::Result<T>,
    ) -> Result<T> {
        let _turn = timeout(LIST_TIMEOUT, self.lists.acquire()).await.map_err(|_| {
            ErrorReason::RateLimited.because("too many lists are being read at once; try again")
        })?;
        let locals = format!(
            "{}; SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = {}; SET LOCAL jit = off; \
             SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL enable_seqscan = off; \
             SET LOCAL max_parallel_workers_per_gather = 0",
            self.limits,
            LIST_TIMEOUT.as_millis(),
        );
        let run = async |db: &mut PgConnection| {
            let mut transaction = settings::begin(db, &locals).await?;
            let rows = query(&mut transaction).await.map_err(explain_timeout)?;
            transaction.commit().await?;
            Ok(rows)
        };
        self.run(run).await
    }
}

fn explain_timeout(error: sqlx::Error) -> Error {
    if error.as_database_error().and_then(|error| error.code()).is_none_or(|code| code != CANCELLED) {
        return error.into();
    }
    let message = format!("the query took longer than its limit of {LIST_TIMEOUT:?}; narrow its filters");
    ErrorReason::LimitReached.because(message).into()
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
