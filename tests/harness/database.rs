//! A database for each test.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use rewake_private_postgres::Postgres;
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgPool, postgres::PgPoolOptions};
use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::{Pooler, Process, cleanup::scratch_dir, rewake};

/// No test stops the shared server, and its data is thrown away. Autovacuum would keep visiting the databases of
/// tests that have ended.
const SHARED_SETTINGS: &[&str] = &["fsync=off", "full_page_writes=off", "autovacuum=off"];
const EMPTY: &str = "template1";

static SHARED: OnceCell<Arc<Server>> = OnceCell::const_new();
static MIGRATED: OnceCell<String> = OnceCell::const_new();
static CREATED: AtomicUsize = AtomicUsize::new(0);

struct Server {
    // First, so that it stops before its folder goes.
    postgres: Postgres,
    _folder: TempDir,
}

impl Server {
    async fn start(settings: &'static [&'static str]) -> Arc<Self> {
        let folder = scratch_dir();
        let postgres = Postgres::start_with(folder.path(), settings).await;
        Arc::new(Self { postgres: postgres.unwrap_or_else(|error| panic!("{error}")), _folder: folder })
    }

    async fn shared() -> &'static Self {
        SHARED.get_or_init(|| Self::start(SHARED_SETTINGS)).await
    }

    /// Copies a database, and returns the copy's name.
    async fn copy(&self, template: &str) -> String {
        let name = format!("test_{}", CREATED.fetch_add(1, Ordering::Relaxed));
        let mut connection = PgConnection::connect(&self.postgres.url("postgres")).await.unwrap();
        let major = connection.server_version_num().map(|number| number / 10_000);
        // A Postgres on PATH that cannot be run is passed over in silence.
        if let Ok(expected) = std::env::var("REWAKE_TEST_POSTGRES_MAJOR") {
            assert_eq!(major, expected.parse().ok());
        }
        // Half the work of copying through the write-ahead log, which became the default in 15.
        let strategy = if major >= Some(15) { "STRATEGY FILE_COPY" } else { "" };
        let create = format!("CREATE DATABASE {name} TEMPLATE {template} {strategy}");
        sqlx::raw_sql(AssertSqlSafe(create)).execute(&mut connection).await.unwrap();
        connection.close().await.unwrap();
        name
    }

    async fn make_migrated_template(&self) -> String {
        let name = self.copy(EMPTY).await;
        let url = self.postgres.url(&name);
        let output =
            Process::spawn("migrate", rewake().args(["migrate", "--database-url", &url])).output().await;
        assert!(output.status.success(), "{}", output.stderr);
        name
    }
}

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
    /// An empty one, on the server that all tests share. Services migrate it when they start.
    pub async fn new() -> Self {
        Self::on(Server::shared().await, EMPTY).await
    }

    /// Like `new`, but with the schema in place, which is quicker than migrating.
    pub async fn migrated() -> Self {
        let server = Server::shared().await;
        Self::on(server, MIGRATED.get_or_init(|| server.make_migrated_template()).await).await
    }

    /// An empty one, on a server of its own, which the test may stop.
    pub async fn private() -> Self {
        let server = Server::start(&[]).await;
        let database = Self::on(&server, EMPTY).await;
        Self { private: Some(server), ..database }
    }

    async fn on(server: &Server, template: &str) -> Self {
        let name = server.copy(template).await;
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

    /// The same for clients' and workers' claims on calls.
    pub async fn expire_claims(&self) {
        self.execute(
            "UPDATE open_calls SET lease_ends_at = now() - interval '1 hour' WHERE claim_id IS NOT NULL",
        )
        .await;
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
