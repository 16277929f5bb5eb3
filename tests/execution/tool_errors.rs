//! A call that goes wrong is the model's to deal with, and the turn goes on.

use crate::harness::*;

const SCHEMA: &str = r#"
    [tools.lookup.input_schema]
    properties = { number = { type = "integer" } }
    required = ["number"]
"#;

fn calling(name: &str, arguments: &str) -> Builder {
    Cluster::with_completions([Completion::new().call(name, arguments), Completion::say("noted")])
}

/// Runs the turn, and checks that the model was told the call's error.
async fn failure_of(cluster: &Cluster) -> v1::Error {
    let session = cluster.session("s").await;
    assert_eq!(session.ask("go").await, "noted");
    let error = session.calls().await[0].error().clone();
    let request = cluster.model.requests().nth(1).soon().await;
    assert!(request.tool_results()[0].contains(&error.message), "{:?}", request.tool_results());
    error
}

#[tokio::test]
async fn an_unknown_tool_is_the_calls_error() {
    let cluster = calling("missing", "{}").fixed_tool("lookup", ToolResponse::ok("ok")).start().await;

    let error = failure_of(&cluster).await;

    assert_eq!(error.reason(), ErrorReason::ToolUnknown);
    assert!(error.message.contains("missing"), "{error:?}");
    assert_eq!(cluster.tools.calls().count(), 0);
}

#[tokio::test]
async fn arguments_that_are_not_json_are_the_calls_error() {
    let cluster = calling("lookup", "{number: 1").fixed_tool("lookup", ToolResponse::ok("ok")).start().await;

    assert_eq!(failure_of(&cluster).await.reason(), ErrorReason::ToolInvalidArguments);
    assert_eq!(cluster.tools.calls().count(), 0);
}

#[tokio::test]
async fn arguments_that_miss_the_schema_are_the_calls_error() {
    let cluster = calling("lookup", r#"{"number":"one"}"#).fixed_tool("lookup", ToolResponse::ok("ok"));
    let cluster = cluster.config(SCHEMA).start().await;

    let error = failure_of(&cluster).await;

    assert_eq!(error.reason(), ErrorReason::ToolInvalidArguments);
    assert!(error.message.contains("integer"), "{error:?}");
    assert_eq!(cluster.tools.calls().count(), 0);
}

#[tokio::test]
async fn a_tools_failure_is_the_calls_error_and_is_not_retried() {
    let cluster =
        calling("lookup", "{}").fixed_tool("lookup", ToolResponse::status(503, "no stock")).start().await;

    let error = failure_of(&cluster).await;

    assert_eq!(error.reason(), ErrorReason::ToolFailed);
    assert!(error.message.contains("no stock"), "{error:?}");
    assert_eq!(cluster.tools.calls().count(), 1);
}

#[tokio::test]
async fn a_tools_timeout_is_the_calls_error() {
    let cluster = calling("lookup", "{}").fixed_tool("lookup", ToolResponse::ok("late").wait(&Gate::new()));
    let cluster = cluster.config(r#"tools.lookup.timeout = "300ms""#).start().await;

    assert_eq!(failure_of(&cluster).await.reason(), ErrorReason::ToolTimeout);
    assert!(cluster.session("s").await.calls().await[0].outcome().outcome_unknown);
}

#[tokio::test]
async fn oversized_output_is_cut_with_a_visible_marker() {
    let cluster = calling("lookup", "{}").fixed_tool("lookup", ToolResponse::ok("🦀".repeat(10_000)));
    let cluster = cluster.config("tools.lookup.max_output_bytes = 1001").start().await;
    let session = cluster.session("s").await;

    assert_eq!(session.ask("go").await, "noted");

    let output = session.calls().await[0].outcome().output.clone();
    assert!((900..=1001).contains(&output.len()), "{} bytes", output.len());
    assert_eq!(output.trim_matches('🦀'), "\n[truncated from 40000 bytes]\n");
    assert_eq!(cluster.model.requests().all()[1].tool_results(), [output]);
}
