use tempfile::NamedTempFile;

use super::*;

fn config_file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, format!("{text}\n{ONE_AGENT}")).unwrap();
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
async fn an_address_that_is_taken_or_malformed_is_refused() {
    let (config, taken) = (config_file(""), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    assert_exits(&serve("runner", &config, "7400").await, USAGE, "expects HOST:PORT");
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

#[cfg(target_os = "linux")]
#[tokio::test]
async fn no_service_listens_beyond_loopback_without_keys() {
    // The port is taken, so nothing would listen even if the refusal were missing.
    let (config, taken) = (config_file(""), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let address = format!("0.0.0.0:{}", taken.local_addr().unwrap().port());
    for role in ["admission", "runner", "recovery", "dev"] {
        let output = serve(role, &config, &address).await;
        assert_fails(&output, "loopback only");
        assert_fails(&output, "--allow-anyone-without-a-key");
        assert!(run(&[role, "--help"]).await.stdout.contains("--allow-anyone-without-a-key"));
    }
}

#[tokio::test]
async fn dev_prints_a_key_where_nobody_else_could_make_one() {
    let (config, data) = (config_file("auth.required = true"), crate::harness::scratch_dir());
    let mut command = rewake();
    command
        .args(["dev", "--listen", "127.0.0.1:0", "--config"])
        .arg(config.path())
        .arg("--data-dir")
        .arg(data.path().join("data"));
    let dev = Process::spawn("dev", &mut command);
    let after = async |text: &str| dev.logged(text).await.split_once(text).unwrap().1.trim().to_owned();
    let (key, url) = (after("REWAKE_API_KEY=").await, after("Rewake is ready at ").await);

    let listed = Process::spawn("cli", rewake().args(["sessions", "--url", &url]).env("REWAKE_API_KEY", key))
        .output()
        .await;
    assert!(listed.status.success(), "{}", listed.stderr);
    dev.signal(Signal::SIGTERM);
    assert!(dev.exit().await.success());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_service_raises_its_file_limit_and_queues_a_burst_of_connections() {
    let (config, db) = (config_file(""), Database::new().await);
    let mut command = std::process::Command::new("sh");
    command.args(["-c", r#"ulimit -Sn 100 && exec "$@""#, "sh"]).arg(rewake().get_program()).env_clear();
    command.args(["admission", "--listen", "127.0.0.1:0", "--database-url", &db.url, "--config"]);
    let service = Process::spawn("admission", command.arg(config.path()));
    let line = service.logged("listening on http://").await;
    let limits = fs::read_to_string(format!("/proc/{}/limits", service.id())).unwrap();
    let limits = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    let limits: Vec<_> = limits.split_whitespace().collect();
    assert_eq!(limits[0], limits[1]);

    let address = line.split_once("http://").unwrap().1;
    let kernel_limit: u32 =
        fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap().trim().parse().unwrap();
    service.freeze().await;
    for _ in 0..kernel_limit.min(1100) {
        tokio::net::TcpStream::connect(address).soon().await.unwrap();
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn sighup_drains_a_runner_unless_it_was_started_to_ignore_it() {
    let gate = Gate::new();
    let cluster = Cluster::with_completions([Completion::new().wait(&gate).text("done")]);
    let cluster = cluster.runners(0).manual_recovery().start().await;
    let start = async |disposition| {
        let mut command = std::process::Command::new("/usr/bin/env");
        command.arg(disposition).arg(rewake().get_program()).env_clear();
        command.args(["runner", "--listen", "127.0.0.1:0", "--database-url", &cluster.db.url, "--config"]);
        let runner = Process::spawn("runner", command.arg(cluster.config_path()));
        runner.logged("listening on").await;
        runner
    };
    let (runner, session) = (start("--default-signal=HUP").await, cluster.session("s").await);
    let input = session.prompt("go").await;
    gate.reached().soon().await;

    runner.signal(Signal::SIGHUP);
    runner.logged("shutting down").await;
    gate.open();
    assert_eq!(session.answer(&input).await, "done");
    assert!(runner.exit().await.success());

    let detached = start("--ignore-signal=HUP").await;
    detached.signal(Signal::SIGHUP);
    assert_eq!(session.ask("again").await, "done");
    assert!(!detached.log().contains("shutting down"));
}
