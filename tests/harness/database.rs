//! A database for each test.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use rewake_private_postgres::Postgres;
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgPool, postgres::PgPoolOptions};
use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::{Pooler, cleanup::scratch_dir};

static SHARED: OnceCell<Arc<Server>> = OnceCell::const_new();
static CREATED: AtomicUsize = AtomicUsize::new(0);

struct Server {
    // First, so that it stops before its folder goes.
    postgres: Postgres,
    _folder: TempDir,
}

impl Server {
    async fn start() -> Arc<Self> {
        let folder = scratch_dir();
        let postgres = Postgres::start(folder.path()).await.unwrap_or_else(|error| panic!("{error}"));
        Arc::new(Self { postgres, _folder: folder })
    }
}

/// An empty database. Services migrate it when they start.
pub struct Database {
    /// For services. It leads through PgBouncer if `REWAKE_TEST_PGBOUNCER` names that program.
    pub url: String,
    pub direct_url: String,
    /// For the test's own SQL, which passes no pooler.
    pub pool: PgPool,
    _pooler: Option<Pooler>,
    private: Option<Arc<Server>>,
}

impl Database {
    /// On the server that all tests share.
    pub async fn new() -> Self {
        Self::on(SHARED.get_or_init(Server::start).await).await
    }

    /// On a server of its own, which the test may stop.
    pub async fn private() -> Self {
        let server = Server::start().await;
        let database = Self::on(&server).await;
        Self { private: Some(server), ..database }
    }

    async fn on(server: &Server) -> Self {
        let name = format!("test_{}", CREATED.fetch_add(1, Ordering::Relaxed));
        let mut connection = PgConnection::connect(&server.postgres.url("postgres")).await.unwrap();
        // A Postgres on PATH that cannot be run is passed over in silence.
        if let Ok(major) = std::env::var("REWAKE_TEST_POSTGRES_MAJOR") {
            assert_eq!(connection.server_version_num().map(|number| number / 10_000), major.parse().ok());
        }
        sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}")))
            .execute(&mut connection)
            .await
            .unwrap();
        connection.close().await.unwrap();
        let direct_url = server.postgres.url(&name);
        let pool = PgPoolOptions::new().max_connections(4).connect_lazy(&direct_url).unwrap();
        let pooler = match std::env::var_os(Pooler::PROGRAM) {
            Some(program) => Some(Pooler::start(&program, &direct_url, Pooler::SUPPORTED).await),
            None => None,
        };
        let url = pooler.as_ref().map_or(&direct_url, |pooler| &pooler.url).clone();
        Self { url, direct_url, pool, _pooler: pooler, private: None }
    }

    pub fn postgres(&self) -> &Postgres {
        &self.private.as_ref().expect("only a private Postgres may be disturbed").postgres
    }

    /// Runs statements and returns how many rows they changed.
    pub async fn execute(&self, sql: &str) -> u64 {
        let result = sqlx::raw_sql(AssertSqlSafe(sql)).execute(&self.pool).await;
        result.unwrap_or_else(|error| panic!("{sql}: {error}")).rows_affected()
    }

    /// Moves every lease's end into the past. A runner that is alive may still renew it.
    pub async fn expire_leases(&self) {
        self.execute("UPDATE executions SET lease_ends_at = now() - interval '1 day'").await;
    }

    /// The first column of every row.
    pub async fn column<T>(&self, sql: &str) -> Vec<T>
    where
        T: for<'r> sqlx::Decode<'r, sqlx::Postgres> + sqlx::Type<sqlx::Postgres> + Send + Unpin,
    {
        let result = sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(&self.pool).await;
        result.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// Counts the rows of `from`, such as "executions WHERE phase = 'ready'".
    pub async fn count(&self, from: &str) -> i64 {
        self.column(&format!("SELECT count(*) FROM {from}")).await[0]
    }
}
