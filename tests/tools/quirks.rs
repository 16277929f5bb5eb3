//! MCP servers that bend the protocol, over each transport.

use std::process::Stdio;

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::support::*;
use crate::harness::*;

const SERVER: &str = include_str!("quirky_server.py");
/// The default agent has one server for each, under that name.
const TRANSPORTS: [&str; 3] = ["stdio", "json", "sse"];

async fn start(quirk: &str) -> (Cluster, Session, Vec<Child>) {
    let mut config = format!("agents.default.mcp = {TRANSPORTS:?}\n");
    let mut servers = Vec::new();
    for transport in TRANSPORTS {
        let args = ["-c", SERVER, transport, quirk];
        let place = if transport == "stdio" {
            format!("command = 'python3', pass_env = ['PATH'], args = {}", json!(args))
        } else {
            let mut command = Command::new("python3");
            command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
            let mut server = command.spawn().unwrap();
            let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
            let port = lines.next_line().soon().await.unwrap().unwrap();
            servers.push(server);
            format!("url = 'http://127.0.0.1:{port}/'")
        };
        config += &format!("mcp.{transport} = {{ {place}, permission = 'allow', startup_wait = '1m' }}\n");
    }
    let cluster = obedient().config(&config).start().await;
    let session = cluster.session("s").await;
    (cluster, session, servers)
}

async fn assert_keeps_its_connection(quirk: &str) {
    let (cluster, session, _servers) = start(quirk).await;
    for transport in TRANSPORTS {
        for count in ["1", "2", "3"] {
            assert_eq!(
                output(&session, &format!("{transport}__count"), json!({})).await,
                count,
                "{transport}"
            );
        }
    }
    let log = cluster.runner(0).log();
    assert!(!log.contains("lost an MCP server") && !log.contains("cannot connect"), "{log}");
}

#[tokio::test]
async fn a_server_that_refuses_pings_keeps_its_state() {
    assert_keeps_its_connection("refuses").await;
    assert_keeps_its_connection("refuses-nobody").await;
}

#[tokio::test]
async fn a_server_that_ignores_pings_keeps_its_state() {
    assert_keeps_its_connection("ignores").await;
}

#[tokio::test]
async fn a_server_that_speaks_only_2026_07_28_works() {
    assert_keeps_its_connection("modern").await;
}

#[tokio::test]
async fn a_malformed_entry_costs_that_entry_alone() {
    let (cluster, session, _servers) = start("none").await;

    let sound = TRANSPORTS.map(|transport| [format!("{transport}__count"), format!("{transport}__say")]);
    assert_eq!(offered(&cluster, &session).await, sound.concat());

    assert!(cluster.runner(0).logged("sse__absent").await.contains("no schema"));
    let mistyped = call(&session, "sse__count", json!({ "n": "one" })).await;
    assert_eq!(failed(&mistyped), (ErrorReason::ToolInvalidArguments, false));
}

#[tokio::test]
async fn sloppy_results_reach_the_model_and_structured_content_does_once() {
    let (_cluster, session, _servers) = start("none").await;
    let results = [
        (r#"{"content": [{"type": "text", "text": "cut \ud83d"}], "isError": null}"#, "cut \u{fffd}"),
        (r#"{"structuredContent": {"mean": NaN, "n": 0}}"#, r#"{"mean":"NaN","n":0}"#),
        (r#"{"content": null, "structuredContent": null, "_meta": null}"#, ""),
        (
            r#"{"content": [null, {"type": "text"}, {"type": "text", "text": 5}, {"type": "map"}]}"#,
            "5\n{\"type\":\"map\"}",
        ),
        (r#"{"content": "plain"}"#, "plain"),
        (r#"{"content": [], "rows": 2}"#, r#"{"rows":2}"#),
        (r#"{"content": [{"type": "image", "mimeType": null, "data": "iVBO\nRw0KGgo"}]}"#, ""),
        (
            r#"{"content": [{"type": "text", "text": "Found."}], "structuredContent": {"n": 1}}"#,
            "Found.\n{\"n\":1}",
        ),
        (r#"{"content": [{"type": "text", "text": "hi"}], "structuredContent": {"result": "hi"}}"#, "hi"),
    ];
    for transport in TRANSPORTS {
        let say = format!("{transport}__say");
        for (result, expected) in results {
            assert_eq!(output(&session, &say, json!({ "result": result })).await, expected, "{transport}");
        }
        let unfinished = json!({ "result": r#"{"resultType": "input_required", "requestState": "1"}"# });
        assert_eq!(failed(&call(&session, &say, unfinished).await), (ErrorReason::ToolFailed, true));
    }
}
