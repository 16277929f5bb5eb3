//! The commands that call Recovery.

use rewake_scripted_model::ScriptedModel;
use serde_json::Value;

use super::*;

async fn operate(cluster: &Cluster, args: &[&str]) -> Output {
    let url = cluster.recovery(0).url();
    Process::spawn("cli", cluster.command(args).env("REWAKE_RECOVERY_URL", url)).output().await
}

fn objects(output: &Output) -> Vec<Value> {
    lines(output).iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn an_operator_finds_retries_and_discards_quarantined_sessions() {
    let stall = Completion::new().wait(&Gate::new());
    let cluster = Cluster::with_completions([stall.clone(), stall, Completion::say("done")]);
    let cluster = cluster.manual_recovery().start().await;
    let sessions = [cluster.session("a").await, cluster.session("b").await];
    for session in &sessions {
        session.prompt("go").await;
    }
    cluster.model.requests().nth(1).soon().await;
    assert_eq!(objects(&operate(&cluster, &["status", "--json"]).await)[0]["running"], 2);
    let (status, runner) = (lines(&operate(&cluster, &["status"]).await), cluster.runner(0).url());
    let is_runner =
        |line: &String| line.starts_with("runner ") && line.ends_with(&format!("{runner}: sessions 2"));
    assert!(status.iter().any(is_runner), "{status:?}");
    cluster.db.execute(r"UPDATE executions SET phase = E'two\nlines', lease_ends_at = '2001-01-01'").await;
    assert!(lines(&operate(&cluster, &["status"]).await).contains(&"expired 2".into()));

    let pass = lines(&operate(&cluster, &["recover"]).await);
    assert_eq!(pass[..3], ["continued 0", "cleared 0", "quarantined 2"]);
    assert_eq!(objects(&operate(&cluster, &["status", "--json"]).await)[0]["quarantined"], 2);
    assert_exits(&cluster.cli(&["wait", "a"]).await, NO_ANSWER, "Invalid execution phase");
    let row = |id| format!("default {id} Invalid execution phase: two lines");
    let table = lines(&operate(&cluster, &["quarantine", "list"]).await);
    assert_eq!(table, ["TENANT SESSION REASON".into(), row("a"), row("b")]);

    assert_fails(&operate(&cluster, &["quarantine", "retry", "a", "--tenant", "other"]).await, "NOT_FOUND");
    assert_prints(&operate(&cluster, &["quarantine", "discard", "b"]).await, "");
    assert_eq!(sessions[1].wait().await.outcome(), Outcome::Interrupted);
    assert_fails(&operate(&cluster, &["quarantine", "discard", "b"]).await, "not quarantined");
    cluster.restart(&cluster.runner(0)).await;
    assert_prints(&operate(&cluster, &["quarantine", "retry", "a"]).await, "");
    assert_eq!(sessions[0].wait().await.outcome(), Outcome::Answered);
    let nothing = json!({
        "continued": 0, "cleared": 0, "quarantined": 0, "recoveryWakes": 0, "ordinaryWakes": 0,
        "undeliveredWakes": 0, "failed": 0, "lapsedCalls": 0, "signals": 0,
    });
    assert_eq!(objects(&operate(&cluster, &["recover", "--json"]).await), [nothing]);
    assert_eq!(objects(&operate(&cluster, &["status", "--json"]).await)[0]["quarantined"], 0);
}

#[tokio::test]
async fn the_list_of_quarantined_sessions_goes_through_every_page() {
    let cluster = Cluster::builder().runners(0).manual_recovery().start().await;
    let fill = "INSERT INTO recoveries (tenant, session_id, execution_id, input_id, seq, quarantine_reason)
                SELECT 'default', n, 'lost', 'input', 1, 'broken' FROM generate_series(100, 349) AS n";
    cluster.db.execute(fill).await;

    let listed = objects(&operate(&cluster, &["quarantine", "list", "--json"]).await);

    let ids: Vec<_> = listed.iter().map(|entry| entry["session"]["sessionId"].as_str().unwrap()).collect();
    assert_eq!(ids, (100..350).map(|number| number.to_string()).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_wrong_recovery_url_is_explained_with_its_own_flag() {
    let cluster = Cluster::builder().runners(0).recoveries(0).start().await;
    let (_socket, dead) = dead_address();
    let status = async |url: &str| run(&["status", "--recovery-url", url]).await;

    assert_fails(&status(&cluster.admission(0).url()).await, "REWAKE_RECOVERY_URL names Recovery");
    assert_exits(
        &status(&format!("ftp://{dead}")).await,
        USAGE,
        "--recovery-url and REWAKE_RECOVERY_URL expect",
    );
    assert_exits(&status(&dead).await, UNREACHABLE, "`rewake recovery` is running");
}

/// Returns Recovery's URL, or `None` if `dev` ended first.
async fn start_dev(db: &Database, model: &ScriptedModel, args: &[&str]) -> (Process, Option<String>) {
    const ANNOUNCEMENT: &str = "Operators reach Recovery at ";
    let mut command = rewake();
    command.args(["dev", "--model", "m", "--base-url", &model.base_url(), "--database-url", &db.url]);
    let dev = Process::spawn("dev", command.args(args));
    let url = dev.try_logged(ANNOUNCEMENT).await.map(|line| line.replace(ANNOUNCEMENT, ""));
    (dev, url)
}

async fn assert_has_console(dev: &Process) {
    const ANNOUNCEMENT: &str = "The console is at ";
    let site = dev.logged(ANNOUNCEMENT).await.replace(ANNOUNCEMENT, "");
    assert_eq!(get(&format!("{site}/quarantine"), &[]).await.0, 200);
}

#[tokio::test]
async fn dev_gives_its_console_a_name_of_its_own_where_keys_are_required() {
    let (db, model) = (Database::new().await, ScriptedModel::start(|_| Completion::say("hi")).await.unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    let config = format!(
        "auth.required = true\nagents.default.model = 'local/m'\n\
         providers.local = {{ api = 'openai-chat', base_url = '{}' }}",
        model.base_url()
    );
    std::fs::write(&file, config).unwrap();
    let mut command = rewake();
    command.args(["dev", "--listen", "127.0.0.1:0", "--database-url", &db.url, "--config"]).arg(file.path());
    let line = Process::spawn("dev", &mut command).logged("The console is at ").await;
    assert!(line.contains("http://rewake.localhost:"), "{line}");
}

#[tokio::test]
async fn dev_on_its_default_address_is_operated_with_no_flag_and_others_do_not_collide() {
    let (db, model) = (Database::new().await, ScriptedModel::start(|_| Completion::say("hi")).await.unwrap());
    let any_port = ["--listen", "127.0.0.1:0"];
    let others = [start_dev(&db, &model, &any_port).await, start_dev(&db, &model, &any_port).await];
    for (dev, url) in &others {
        assert_has_console(dev).await;
        let status = run(&["status", "--recovery-url", url.as_ref().unwrap()]).await;
        assert!(lines(&status).contains(&"due 0".into()));
    }

    let _consoles_port = std::net::TcpListener::bind("127.0.0.1:7403");
    let (dev, url) = start_dev(&db, &model, &[]).await;
    let Some(url) = url else {
        assert_fails(&dev.output().await, "cannot listen on 127.0.0.1:740");
        return eprintln!("skipped the rest: another program has the default ports");
    };
    assert_eq!(url, "http://127.0.0.1:7402");
    assert_has_console(&dev).await;
    assert!(lines(&run(&["status"]).await).contains(&"due 0".into()));
}
