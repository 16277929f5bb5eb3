use std::{fs, os::unix::fs::PermissionsExt};

use sqlx::{Connection, PgConnection};

use super::*;

async fn ask(postgres: &Postgres, query: &'static str) -> String {
    let mut connection = PgConnection::connect(&postgres.url("postgres")).await.unwrap();
    sqlx::query_scalar(query).fetch_one(&mut connection).await.unwrap()
}

#[tokio::test]
async fn data_under_a_private_parent_survives_a_crash_and_a_restart() {
    let parent = tempfile::tempdir().unwrap();
    fs::set_permissions(parent.path(), fs::Permissions::from_mode(0o700)).unwrap();
    let data_dir = parent.path().join("it's \"my\" data");
    let first = Postgres::start(&data_dir).await.unwrap();
    let mut connection = PgConnection::connect(&first.url("postgres")).await.unwrap();
    sqlx::query("CREATE TABLE kept AS SELECT 'é' AS text").execute(&mut connection).await.unwrap();

    first.crash_and_restart().await.unwrap();
    assert!(connection.ping().await.is_err());
    assert_eq!(ask(&first, "SELECT text FROM kept").await, "é");
    assert!(fs::read_to_string(data_dir.join("postgres.log")).unwrap().contains("automatic recovery"));
    assert!(matches!(Postgres::start(&data_dir).await, Err(Error::InUse(_))));

    first.stop().await.unwrap();
    assert!(PgConnection::connect(&first.url("postgres")).await.is_err());
    let second = Postgres::start(&data_dir).await.unwrap();
    assert_eq!(ask(&second, "SELECT text FROM kept").await, "é");
    assert_eq!(fs::metadata(parent.path()).unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn the_server_needs_its_password_and_outlives_the_runtime_but_not_its_handle() {
    let data_dir = tempfile::tempdir().unwrap();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let start = || runtime().block_on(Postgres::start(data_dir.path())).unwrap();
    let postgres = std::thread::scope(|scope| scope.spawn(start).join().unwrap());
    runtime().block_on(async {
        let settings = "SELECT concat_ws(' ', current_setting('fsync'), current_setting('server_encoding'), \
                        current_setting('listen_addresses'))";
        assert_eq!(ask(&postgres, settings).await, "on UTF8 127.0.0.1");
        let url = postgres.url("postgres");
        assert!(PgConnection::connect(&url.replace(&postgres.password, "wrong")).await.is_err());
        drop(postgres);
        assert!(PgConnection::connect(&url).await.is_err());
    });
}
