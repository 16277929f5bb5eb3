use tempfile::NamedTempFile;

use super::*;

fn config_file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

async fn serve(role: &str, config: &NamedTempFile, listen: &str) -> Output {
    let (_socket, address) = dead_address();
    let (config, database) = (config.path().to_str().unwrap(), format!("postgres://me:hunter2@{address}/db"));
    run(&[role, "--config", config, "--database-url", &database, "--listen", listen]).await
}

#[tokio::test]
async fn a_mistake_in_the_configuration_is_reported_with_file_and_line() {
    let config = config_file("[recovery]\n\nleese = '1s'\n");
    for role in ["admission", "runner", "recovery", "dev"] {
        let output = serve(role, &config, "127.0.0.1:0").await;
        assert_fails(&output, &format!("{}:3: ", config.path().display()));
        assert_fails(&output, "expected one of lease");
    }
}

#[tokio::test]
async fn an_unreachable_database_says_what_to_check_and_hides_the_password() {
    let output = serve("admission", &config_file(""), "127.0.0.1:0").await;
    assert_fails(&output, "Check that Postgres is running");
    assert!(!output.stderr.contains("hunter2"), "{}", output.stderr);
}

#[tokio::test]
async fn an_address_that_is_public_taken_or_malformed_is_refused() {
    let (config, taken) = (config_file(""), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    assert_fails(&serve("runner", &config, "0.0.0.0:0").await, "loopback only");
    assert_fails(&serve("runner", &config, "7400").await, "expects HOST:PORT");
    assert_fails(&serve("runner", &config, &taken.local_addr().unwrap().to_string()).await, "another port");
}

#[tokio::test]
async fn migrate_creates_the_schema_and_can_be_repeated() {
    let db = Database::new().await;
    for _ in 0..2 {
        let mut command = rewake();
        assert_prints(
            &Process::spawn("cli", command.arg("migrate").env("DATABASE_URL", &db.url)).output().await,
            "",
        );
        assert_eq!(db.count("sessions").await, 0);
    }
}
