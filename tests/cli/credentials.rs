use std::process::Command;

use rewake_scripted_model::ScriptedModel;

use super::*;

async fn keys(db: &Database, args: &[&str]) -> Output {
    Process::spawn("cli", rewake().arg("keys").args(args).env("DATABASE_URL", &db.url)).output().await
}

pub(super) async fn new_key(db: &Database, tenant: &str, scopes: &[&str]) -> String {
    let output = keys(db, &[&["create", "--tenant", tenant, "--name", "my app"], scopes].concat()).await;
    assert!(output.stdout.starts_with("rwk_") && !output.stderr.contains("rwk_"), "{output:?}");
    output.stdout.strip_suffix('\n').unwrap().into()
}

fn spawn_with(cluster: &Cluster, key: &str, args: &[&str]) -> Process {
    let mut command = cluster.command(args);
    command.env("REWAKE_API_KEY", key).env("REWAKE_RECOVERY_URL", cluster.recovery(0).url());
    Process::spawn("cli", &mut command)
}

#[track_caller]
fn assert_fails_at_once(output: &Output, explanation: &str) {
    assert_exits_at_once(output, 1, explanation);
}

#[track_caller]
fn assert_exits_at_once(output: &Output, code: i32, explanation: &str) {
    assert_exits(output, code, explanation);
    assert!(!output.stderr.contains("trying again") && !output.stderr.contains("rwk_"), "{}", output.stderr);
}

#[tokio::test]
async fn a_key_that_cannot_read_puts_no_schedule_in_another_subjects_session() {
    let cluster = Cluster::builder().config("auth.required = true").start().await;
    let key = new_key(&cluster.db, "acme", &["--scope", "manage,prompt"]).await;
    let put = async |name, subject| {
        let args =
            ["schedules", "put", name, "--cron", "0 9 1 1 *", "--session", "s", "--subject", subject, "go"];
        spawn_with(&cluster, &key, &args).output().await
    };

    lines(&put("bobs", "bob").await);

    assert_fails(&put("anns", "ann").await, "SESSION_CONFLICT");
    assert_eq!(cluster.db.count("schedules").await, 1);
    let for_whoever = ["schedules", "put", "any", "--cron", "0 9 1 1 *", "--session", "s", "go"];
    lines(&spawn_with(&cluster, &key, &for_whoever).output().await);
}

#[tokio::test]
async fn keys_are_created_listed_without_their_secrets_and_revoked() {
    let db = Database::new().await;
    let secret = new_key(&db, "acme", &["--scope", "prompt", "read", "--scope", "read,approve"]).await;
    new_key(&db, "other", &[]).await;
    let listed = json_lines(&keys(&db, &["list", "--json"]).await.stdout);
    assert_eq!(
        [&listed[0]["scopes"], &listed[1]["scopes"]],
        [&json!(["read", "prompt", "approve"]), &json!([])]
    );
    assert_eq!([&listed[0]["tenant"], &listed[0]["name"]], ["acme", "my app"]);
    let id = listed[0]["id"].as_str().unwrap();
    let table = keys(&db, &["list", "--tenant", "acme"]).await.stdout;
    assert_eq!(labels(&table), ["ID", id]);
    assert!(!format!("{table}{listed:?}").contains("rwk_"));

    assert_fails_at_once(&keys(&db, &["revoke", &secret]).await, "no key has that id");
    assert_prints(&keys(&db, &["revoke", id]).await, "");
    assert_exits(&keys(&db, &["create", "--tenant", "", "--name", "n"]).await, USAGE, "--tenant");
    assert_exits(&keys(&db, &["create", "--tenant", "t", "--name", "a\nb"]).await, USAGE, "--name");
    let unknown = keys(&db, &["create", "--tenant", "t", "--name", "n", "--scope", "all"]).await;
    assert_eq!(unknown.status.code(), Some(2));
    let listed = json_lines(&keys(&db, &["list", "--json"]).await.stdout);
    assert_eq!(Vec::from_iter(listed.iter().map(|key| key["revokeTime"].is_string())), [true, false]);
}

#[tokio::test]
async fn commands_send_the_key_and_explain_a_refusal_without_retrying() {
    let cluster = Cluster::builder().config("auth.required = true").start().await;
    let key = new_key(&cluster.db, "acme", &["--scope", "read", "prompt"]).await;
    let other = new_key(&cluster.db, "other", &["--scope", "read", "operator"]).await;
    let cli = async |key: &str, args: &[&str]| spawn_with(&cluster, key, args).output().await;
    assert_prints(&cli(&format!("{key}\n"), &["prompt", "--session", "s", "hi"]).await, "re: hi");
    assert!(cli(&other, &["status"]).await.status.success());
    assert_fails(&cli(&other, &["events", "s"]).await, "SESSION_NOT_FOUND");
    for command in [&["sessions"][..], &["events", "s"], &["status"]] {
        assert_fails_at_once(
            &cli("", command).await,
            "needs an API key (UNAUTHENTICATED): set REWAKE_API_KEY",
        );
        assert_fails_at_once(
            &cli("rwk_wrong", command).await,
            "unknown or revoked, or has expired (UNAUTHENTICATED)",
        );
    }
    assert_exits_at_once(&cli("rwk_\u{7}é", &["sessions"]).await, USAGE, "a character that no key has");
    assert_fails_at_once(&cli(&key, &["delete", "s"]).await, "scope manage (PERMISSION_DENIED)");
    assert_fails_at_once(&cli(&key, &["status"]).await, "scope operator (PERMISSION_DENIED)");
    assert_exits_at_once(&cli(&key, &["sessions", "--actor", "a\nb"]).await, USAGE, "--actor");
    let help = cli(&key, &["prompt", "--help"]).await.stdout;
    assert!(help.contains("REWAKE_API_KEY") && !help.contains(&key), "{help}");

    let follower = spawn_with(&cluster, &key, &["events", "s", "--follow"]);
    let listed = json_lines(&keys(&cluster.db, &["list", "--json"]).await.stdout);
    let id = listed[0]["id"].as_str().unwrap();
    follower.printed(id).await;
    assert_prints(&keys(&cluster.db, &["revoke", id]).await, "");
    assert_fails_at_once(&follower.output().await, "unknown or revoked");
}

#[tokio::test]
async fn delete_ends_a_session_and_those_who_follow_it() {
    let cluster = Cluster::with_completions([Completion::say("so far").wait(&Gate::new())]).start().await;
    let prompt = cluster.spawn_cli(&["prompt", "--session", "s", "hi"]);
    prompt.printed("so far").await;
    assert_prints(&cluster.cli(&["delete", "s"]).await, "");
    assert_fails(&prompt.output().await, "SESSION_NOT_FOUND");
    assert_fails(&cluster.cli(&["transcript", "s"]).await, "SESSION_NOT_FOUND");
    assert_fails(&cluster.cli(&["prompt", "--session", "s", "hi"]).await, "SESSION_DELETED");
    assert_fails(&cluster.cli(&["delete", "never"]).await, "SESSION_NOT_FOUND");
}

/// Writes NAME.pem, which is its own authority, and NAME.key.
async fn make_certificate(folder: &Path, name: &str) {
    let args = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN={name} \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE \
         -keyout {name}.key -out {name}.pem"
    );
    let mut openssl = Command::new("openssl");
    assert_prints(
        &Process::spawn("openssl", openssl.args(args.split(' ')).current_dir(folder)).output().await,
        "",
    );
}

#[tokio::test]
async fn commands_speak_mutual_tls_and_explain_its_faults() {
    let (folder, db) = (tempfile::tempdir().unwrap(), Database::new().await);
    let model = ScriptedModel::start(|_| Completion::say("hello")).await.unwrap();
    make_certificate(folder.path(), "ours").await;
    make_certificate(folder.path(), "theirs").await;
    let config = format!(
        "providers.local = {{ api = 'openai-chat', base_url = '{}' }}
         agents.default.model = 'local/m'
         tls = {{ cert_file = 'ours.pem', key_file = 'ours.key', ca_file = 'ours.pem', client_ca_file = 'ours.pem' }}",
        model.base_url()
    );
    write(&folder, "rewake.toml", config);
    let spawn = |line: &str| {
        Process::spawn(
            "cli",
            rewake().args(line.split(' ')).env("DATABASE_URL", &db.url).current_dir(&folder),
        )
    };
    let dev = spawn("dev --config rewake.toml --listen 127.0.0.1:0");
    let url = dev.logged("ready at https://").await.replace("Rewake is ready at ", "");
    let recovery = dev.logged("Recovery at").await.replace("Operators reach Recovery at ", "");
    let cli = async |line: String| spawn(&line).output().await;
    let files = "--ca-file ours.pem --cert-file ours.pem --key-file ours.key";
    assert_prints(&cli(format!("prompt --url {url} {files} --session s hi")).await, "hello");
    assert!(cli(format!("status --recovery-url {recovery} {files}")).await.status.success());
    let suggested = dev.logged("rewake console").await;
    let console =
        spawn(&format!("{} {files} --listen 127.0.0.1:0", suggested.split_once("rewake ").unwrap().1));
    let site = super::console::listening(&console).await;
    assert!(get(&format!("{site}/sessions/s"), &[]).await.1.contains("hello"));
    assert_eq!(get(&format!("{site}/quarantine"), &[]).await.0, 200);
    for name in ["ours.pem", "ours.key"] {
        let pem = fs::read_to_string(folder.path().join(name)).unwrap();
        write(&folder, &format!("marked-{name}"), format!("\u{feff}{pem}"));
    }
    let marked = files.replace("ours", "marked-ours");
    assert_prints(&cli(format!("wait s --url {url} {marked}")).await, "answered\n");
    let anonymous = cli(format!("sessions --url {url} --ca-file ours.pem")).await;
    // The service's alert may be lost when it closes the connection, which then looks like an outage.
    let code = if anonymous.stderr.contains("no secure connection") { 1 } else { UNREACHABLE };
    assert_exits(&anonymous, code, "check --cert-file");
    for (flags, explanation) in [
        ("--ca-file theirs.pem", "invalid peer certificate"),
        ("--ca-file rewake.toml", "is not PEM"),
        ("--ca-file nothing.pem", "cannot read nothing.pem"),
        ("--ca-file ours.pem --cert-file ours.pem --key-file theirs.key", "cannot set up TLS"),
    ] {
        assert_fails(&cli(format!("sessions --url {url} {flags}")).await, explanation);
    }
    let plain = url.replace("https", "http");
    assert_exits(&cli(format!("sessions --url {plain} {files}")).await, USAGE, "need an https:// URL");
    assert_exits(&cli(format!("sessions --url {plain}")).await, UNREACHABLE, "needs https://");

    let (_socket, address) = dead_address();
    let runner =
        spawn(&format!("runner --config rewake.toml --listen 127.0.0.1:0 --advertise https://{address}"));
    runner.logged("listening on https://").await;
}
