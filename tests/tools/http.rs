//! What an HTTP tool is sent, and what is kept of its answer.

use tokio::net::TcpSocket;

use super::support::*;
use crate::harness::*;

const SECRET_HEADER: &str = "tools.t.headers.Authorization = { env = 'TOOL_KEY', prefix = 'Bearer ' }";

#[tokio::test]
async fn a_tool_is_told_who_calls_and_the_model_is_not() {
    let cluster = obedient().fixed_tool("t", ToolResponse::ok("ok")).start().await;
    let session = session_with_context(&cluster).await;

    let id = call(&session, "t", json!({})).await.id;

    let request = cluster.tools.calls().nth(0).await;
    for (name, value) in [
        ("idempotency-key", id.as_str()),
        ("rewake-call-id", &id),
        ("rewake-tenant", "default"),
        ("rewake-session-id", "s"),
        ("rewake-subject", SUBJECT),
        ("rewake-context", "eyJwbGFuIjoiZ29sZFxyXG54LWV4dHJhOiDDqSAxMDAlIn0="),
    ] {
        assert_eq!(request.header(name), Some(value), "{name}");
    }
    assert!(request.header("traceparent").unwrap().contains(TRACE_ID));
    assert!(!sent_to_model(&cluster).contains("gold") && !sent_to_model(&cluster).contains(SUBJECT));
}

#[tokio::test]
async fn a_secret_that_the_tool_echoes_is_hidden_even_across_a_cut() {
    let echo = |request: &ToolRequest| {
        let status = request.arguments()["status"].as_u64().unwrap();
        ToolResponse::status(status as u16, request.header("authorization").unwrap().repeat(50))
    };
    let cluster = obedient().tool("t", echo).config(SECRET_HEADER).config("tools.t.max_output_bytes = 210");
    let cluster = cluster.env("TOOL_KEY", SECRET).env("REWAKE_LOG", VERBOSE_LOG).start().await;
    let session = cluster.session("s").await;

    assert!(output(&session, "t", json!({ "status": 200 })).await.starts_with("Bearer ****"));
    assert!(call(&session, "t", json!({ "status": 401 })).await.error().message.contains("Bearer ****"));

    assert_eq!(
        cluster.tools.calls().nth(0).await.header("authorization").unwrap(),
        format!("Bearer {SECRET}")
    );
    assert_secret_kept(&cluster, &session).await;
}

#[tokio::test]
async fn a_runner_that_lacks_a_secret_names_the_variable_and_stops() {
    let cluster =
        obedient().fixed_tool("t", ToolResponse::ok("ok")).config(SECRET_HEADER).runners(0).start().await;
    let mut command = rewake();
    command.args(["runner", "--database-url", &cluster.db.url, "--listen", "127.0.0.1:0", "--config"]);

    let ended =
        Process::spawn("runner", command.arg(cluster.config_path()).env_remove("TOOL_KEY")).output().await;

    assert!(!ended.status.success());
    assert!(
        ended.stderr.contains("the tool \"t\" needs the environment variable TOOL_KEY"),
        "{}",
        ended.stderr
    );
}

#[tokio::test]
async fn a_tool_on_loopback_is_called_without_the_proxy() {
    let not_listening = TcpSocket::new_v4().unwrap();
    not_listening.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let proxy = format!("http://{}", not_listening.local_addr().unwrap());
    let cluster = obedient().fixed_tool("t", ToolResponse::ok("ok"));
    let cluster = cluster.env("HTTP_PROXY", &proxy).env("NO_PROXY", "").env("no_proxy", "").start().await;

    assert_eq!(output(&cluster.session("s").await, "t", json!({})).await, "ok");
}

#[tokio::test]
async fn five_megabytes_and_bytes_that_are_not_text_leave_the_session_usable() {
    let cluster = obedient().fixed_tool("large", ToolResponse::ok(vec![b'x'; 5_000_000]));
    let cluster = cluster.fixed_tool("binary", ToolResponse::ok(&b"a\0\xffb"[..]));
    let cluster = cluster.config("tools.large.max_output_bytes = 1572864").start().await;
    let session = cluster.session("s").await;

    let large = output(&session, "large", json!({})).await;
    assert!(large.len() == 1_572_864 && large.contains("x\n[truncated from 5000000 bytes]\nx"));
    assert_eq!(output(&session, "binary", json!({})).await, "a\0\u{fffd}b");
    assert!(last_request(&cluster).tool_results() == [&large, "a\0\u{fffd}b"]);
}
