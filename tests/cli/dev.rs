use std::{
    os::unix::{fs::chown, process::CommandExt},
    process::Command,
};

use axum::http::{HeaderMap, StatusCode, Uri};
use nix::unistd::{User, geteuid};
use rewake_scripted_model::ScriptedModel;

use super::*;

const READY: &str = "Rewake is ready at ";

async fn start_dev(mut command: Command, data_dir: &Path, model: &ScriptedModel) -> (Process, String) {
    command.args(["dev", "--listen", "127.0.0.1:0", "--model", "small", "--data-dir"]).arg(data_dir);
    command.env("OPENAI_BASE_URL", model.base_url()).env("OPENAI_API_KEY", "test-key");
    let dev = Process::spawn("dev", &mut command);
    let url = dev.logged(READY).await.replace(READY, "");
    (dev, url)
}

async fn assert_keeps_data_and_leaves_nothing(command: impl Fn() -> Command, data_dir: &Path) {
    let model =
        ScriptedModel::start(|request| Completion::say(request.user_texts().join("+"))).await.unwrap();
    let runs = [("a", "a", Signal::SIGINT), ("b", "a+b", Signal::SIGKILL), ("c", "a+b+c", Signal::SIGTERM)];
    for (text, history, signal) in runs {
        let (dev, url) = start_dev(command(), data_dir, &model).await;
        assert_prints(&run(&["prompt", "--url", &url, "--session", "s", text]).await, history);
        assert_prints(&run(&["wait", "--url", &url, "s"]).await, "answered\n");
        assert!(!cfg!(target_os = "linux") || processes_in(data_dir).len() > 1, "Postgres was not seen");
        dev.signal(signal);
        let status = dev.exit().await;
        if signal == Signal::SIGKILL {
            eventually("Postgres to exit", async || processes_in(data_dir).is_empty()).await;
        } else {
            assert!(status.success());
            assert_eq!(processes_in(data_dir), [""; 0]);
        }
    }
    let request = model.requests().nth(0).await;
    assert_eq!((request.model.as_str(), request.header("authorization")), ("small", Some("Bearer test-key")));
}

#[tokio::test]
async fn dev_keeps_its_data_and_leaves_no_postgres_behind() {
    let folder = tempfile::tempdir().unwrap();
    assert_keeps_data_and_leaves_nothing(rewake, &folder.path().join("data")).await;
}

#[tokio::test]
#[ignore = "needs root; without it, all other tests run unprivileged"]
async fn dev_works_for_an_unprivileged_user() {
    assert!(geteuid().is_root(), "only root can become another user");
    let nobody = User::from_name("nobody").unwrap().unwrap();
    let folder = tempfile::tempdir().unwrap();
    chown(&folder, Some(nobody.uid.as_raw()), None).unwrap();
    // The build folder may be closed to that user. Another process copies it, because a file that any of our
    // forks holds open for writing cannot be run.
    let binary = folder.path().join("rewake");
    assert!(Command::new("cp").arg(rewake().get_program()).arg(&binary).status().unwrap().success());
    let as_nobody = || {
        let mut command = Command::new(&binary);
        command.env_clear().env("PATH", "/usr/bin:/bin").current_dir("/");
        command.uid(nobody.uid.as_raw()).gid(nobody.gid.as_raw());
        command
    };
    assert_keeps_data_and_leaves_nothing(as_nobody, &folder.path().join("data")).await;
}

#[tokio::test]
async fn a_second_ctrl_c_stops_dev_in_the_middle_of_a_step() {
    let (folder, gate) = (tempfile::tempdir().unwrap(), Gate::new());
    let reply = Completion::new().wait(&gate);
    let model = ScriptedModel::start(move |_| reply.clone()).await.unwrap();
    let (dev, url) = start_dev(rewake(), folder.path(), &model).await;
    assert_prints(&run(&["prompt", "--url", &url, "--session", "s", "--detach", "hi"]).await, "");
    gate.reached().soon().await;
    dev.signal(Signal::SIGINT);
    dev.logged("Ctrl-C stops at once").await;
    dev.signal(Signal::SIGINT);
    assert!(dev.exit().await.success());
    assert_eq!(processes_in(folder.path()), [""; 0]);
}

#[tokio::test]
async fn dev_starts_no_postgres_when_it_is_given_a_database() {
    let (folder, db) = (tempfile::tempdir().unwrap(), Database::new().await);
    let model = ScriptedModel::start(|_| Completion::say("hello")).await.unwrap();
    let mut command = rewake();
    command.env("DATABASE_URL", &db.url);
    let (_dev, url) = start_dev(command, folder.path(), &model).await;
    assert_prints(&run(&["prompt", "--url", &url, "--session", "s", "hi"]).await, "hello");
    assert_eq!(db.count("sessions").await, 1);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[tokio::test]
async fn dev_with_no_model_says_how_to_name_one() {
    assert_exits(&run(&["dev"]).await, USAGE, "rewake dev --base-url");
    assert_exits(
        &run(&["dev", "--model", "m", "--base-url", "localhost:8080"]).await,
        USAGE,
        "expect an http://",
    );
}

/// Returns the path of the request that reached the model server, and the key in it.
async fn first_model_request(flags: &[&str], keys: &[&str], url_variable: &str) -> (String, String) {
    let (sender, mut requests) = tokio::sync::mpsc::channel(1);
    let refuse = move |uri: Uri, headers: HeaderMap| async move {
        let key = headers.get("x-api-key").or(headers.get("authorization"));
        let _ = sender.try_send((uri.path().into(), key.map_or("", |key| key.to_str().unwrap()).into()));
        StatusCode::BAD_REQUEST
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, db) = (listener.local_addr().unwrap(), Database::new().await);
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(refuse)).into_future());
    let mut command = rewake();
    command.args(["dev", "--listen", "127.0.0.1:0", "--model", "small"]).args(flags);
    command.env("DATABASE_URL", &db.url).env(url_variable, format!("http://{address}"));
    command.envs(keys.iter().map(|vendor| (format!("{vendor}_API_KEY"), format!("{vendor}-key"))));
    let dev = Process::spawn("dev", &mut command);
    let url = dev.logged(READY).await.replace(READY, "");
    assert_exits(&run(&["prompt", "--url", &url, "--session", "s", "hi"]).await, NO_ANSWER, "MODEL_REJECTED");
    requests.recv().soon().await.unwrap()
}

#[tokio::test]
async fn dev_speaks_the_chosen_api_with_that_vendors_key_alone() {
    let (both, anthropic) = (&["OPENAI", "ANTHROPIC"][..], &["ANTHROPIC"][..]);
    for (flags, keys, url_variable, path, key) in [
        (&["--api", "anthropic"][..], both, "ANTHROPIC_BASE_URL", "/v1/messages", "ANTHROPIC-key"),
        (&[], anthropic, "ANTHROPIC_BASE_URL", "/v1/messages", "ANTHROPIC-key"),
        (&[], anthropic, "OPENAI_BASE_URL", "/chat/completions", ""),
        (&["--api", "openai-responses"], both, "OPENAI_BASE_URL", "/responses", "Bearer OPENAI-key"),
    ] {
        assert_eq!(first_model_request(flags, keys, url_variable).await, (path.into(), key.into()));
    }
}

#[tokio::test]
async fn a_configuration_file_refuses_the_model_flags_and_overrides_their_variables() {
    let (folder, db) = (tempfile::tempdir().unwrap(), Database::new().await);
    let model = ScriptedModel::start(|request| Completion::say(request.model.clone())).await.unwrap();
    let (_socket, dead) = dead_address();
    let (url, dead) = (model.base_url(), format!("http://{dead}"));
    let config = format!(
        "providers.local = {{ api = 'openai-chat', base_url = '{url}' }}\nagents.default.model = 'local/filed'"
    );
    let config = write(&folder, "rewake.toml", config);
    let dev = |flags: &[&str]| {
        let mut command = rewake();
        command.args(["dev", "--listen", "127.0.0.1:0", "--config", &config]).args(flags);
        command.env("DATABASE_URL", &db.url).env("OPENAI_MODEL", "other").env("OPENAI_BASE_URL", &dead);
        Process::spawn("dev", &mut command)
    };
    for flag in [["--model", "other"], ["--api", "anthropic"], ["--base-url", &dead]] {
        assert_exits(&dev(&flag).output().await, USAGE, &format!("cannot be used with '{}", flag[0]));
    }
    let dev = dev(&[]);
    let url = dev.logged(READY).await.replace(READY, "");
    assert_prints(&run(&["prompt", "--url", &url, "--session", "s", "hi"]).await, "filed");
}
