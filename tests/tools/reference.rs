//! The protocol's reference servers. `REWAKE_TEST_MCP_SERVERS` must name the folder that npm installed them in.

use std::{fs, path::Path, process::Command};

use nix::{sys::signal::kill, unistd::Pid};
use serde_json::Value;

use super::support::*;
use crate::harness::*;

/// The server would listen on every interface, and would not say which free port it got.
const LISTEN_ON_LOOPBACK: &str = "data:text/javascript,import { Server } from 'node:net'; \
    const listen = Server.prototype.listen; \
    Server.prototype.listen = function (port) { \
        return listen.call(this, Number(port), '127.0.0.1', () => console.error('bound ' + this.address().port)); }";
const SAY_PID: &str = "data:text/javascript,console.error('pid=' + process.pid + '.')";

fn script(server: &str) -> String {
    let folder = needed("REWAKE_TEST_MCP_SERVERS");
    let script = format!("{folder}/node_modules/@modelcontextprotocol/{server}/dist/index.js");
    assert!(Path::new(&script).is_file(), "{script} is missing");
    script
}

fn with_server(keys: &str) -> Builder {
    obedient().config(&format!(
        "agents.default.mcp = ['m']\n[mcp.m]\npermission = 'allow'\nstartup_wait = '1m'\n{keys}"
    ))
}

async fn listening(script: &str, port: &str) -> (Process, String) {
    let mut command = Command::new("node");
    command.args(["--import", LISTEN_ON_LOOPBACK, script, "streamableHttp"]).env("PORT", port);
    let server = Process::spawn("everything", &mut command);
    let port = server.logged("bound ").await.replace("bound ", "");
    (server, port)
}

async fn assert_echoes(session: &Session) {
    assert_eq!(output(session, "m__echo", json!({ "message": "é\0" })).await, "Echo: é\0");
}

async fn assert_every_kind_of_result(cluster: &Cluster, session: &Session) {
    assert_echoes(session).await;
    assert_eq!(
        failed(&call(session, "m__echo", json!({})).await),
        (ErrorReason::ToolInvalidArguments, false)
    );
    let weather = output(session, "m__get-structured-content", json!({ "location": "Chicago" })).await;
    assert!(serde_json::from_str::<Value>(&weather).unwrap()["temperature"].is_number());
    assert_eq!(
        output(session, "m__get-resource-links", json!({ "count": 2 })).await.matches("[Resource: ").count(),
        2
    );
    output(session, "m__get-tiny-image", json!({})).await;
    assert!(last_request(cluster).files[0].data.starts_with(b"\x89PNG"));
}

#[tokio::test]
#[ignore = "needs the reference servers in REWAKE_TEST_MCP_SERVERS"]
async fn everything_works_over_stdio_with_only_its_own_environment_and_is_restarted() {
    let script = script("server-everything");
    let keys = format!(
        "command = 'node'\nargs = ['--import', {SAY_PID:?}, {script:?}, 'stdio']
        env = {{ PLAIN = 'text', TOKEN = {{ env = 'KEY' }} }}\npass_env = ['PASSED']"
    );
    let cluster = with_server(&keys).env("KEY", SECRET).env("PASSED", "along").start().await;
    let session = cluster.session("s").await;
    assert_every_kind_of_result(&cluster, &session).await;

    let environment: Value = serde_json::from_str(&output(&session, "m__get-env", json!({})).await).unwrap();
    assert_eq!(environment, json!({ "PLAIN": "text", "PASSED": "along", "TOKEN": "*".repeat(SECRET.len()) }));

    let line = cluster.runner(0).logged("pid=").await;
    let pid = line.split_once("pid=").unwrap().1.split_once('.').unwrap().0;
    kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGKILL).unwrap();
    assert_echoes(&session).await;
}

#[tokio::test]
#[ignore = "needs the reference servers in REWAKE_TEST_MCP_SERVERS"]
async fn everything_works_over_http_and_across_its_restart() {
    let script = script("server-everything");
    let (server, port) = listening(&script, "0").await;
    let cluster = with_server(&format!("url = 'http://127.0.0.1:{port}/mcp'\ntimeout = '1h'")).start().await;
    let session = cluster.session("s").await;
    assert_every_kind_of_result(&cluster, &session).await;

    server.kill().await;
    let (server, _) = listening(&script, &port).await;
    assert_echoes(&session).await;

    // One request is the ping, and the next the call.
    let posts = || server.stdout().matches("Received MCP POST request").count();
    let before = posts();
    let input = session.prompt(r#"call m__trigger-long-running-operation {"duration":100,"steps":1}"#).await;
    eventually("the call to arrive", async || posts() >= before + 2).await;
    server.kill().await;
    session.answer(&input).await;
    assert_eq!(session.calls().await.last().unwrap().error().reason(), ErrorReason::ToolFailed);
    let unsent = call(&session, "m__echo", json!({ "message": "" })).await;
    assert_eq!(failed(&unsent), (ErrorReason::ToolFailed, false));
}

#[tokio::test]
#[ignore = "needs the reference servers in REWAKE_TEST_MCP_SERVERS"]
async fn the_filesystem_server_writes_and_reads_files_of_any_size_and_content() {
    let script = script("server-filesystem");
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::write(at("large"), vec![b'x'; 5_000_000]).unwrap();
    fs::write(at("binary"), b"a\0\xffb").unwrap();
    let cluster =
        with_server(&format!("command = 'node'\nargs = [{script:?}, {:?}]", folder.path())).start().await;
    let session = cluster.session("s").await;
    let read = async |name| call(&session, "m__read_text_file", json!({ "path": at(name) })).await;

    output(&session, "m__write_file", json!({ "path": at("note"), "content": "hello" })).await;

    assert_eq!(fs::read_to_string(at("note")).unwrap(), "hello");
    assert_eq!(read("note").await.outcome().output, "hello");
    assert_eq!(read("binary").await.outcome().output, "a\0\u{fffd}b");
    assert!(read("large").await.outcome().output.contains("x\n[truncated from 5000000 bytes]\nx"));
    assert_eq!(failed(&read("absent").await), (ErrorReason::ToolFailed, false));
}
