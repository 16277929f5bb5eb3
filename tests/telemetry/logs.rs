//! Logs for machines.

use serde_json::Value;

use super::*;

#[tokio::test]
async fn json_logs_are_one_object_a_line_and_name_the_session() {
    let cluster = Cluster::with_completions([Completion::error(503, "two\nlines"), Completion::say("done")]);
    let cluster = cluster.env("REWAKE_LOG_FORMAT", "json").recoveries(0).start().await;
    cluster.session("s").await.ask("go").await;
    let runner = cluster.runner(0);
    runner.signal(Signal::SIGTERM);

    let log = runner.output().await.stderr;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let find = |message: &str| lines.iter().find(|line| line["message"] == message).expect(message);
    assert_eq!(find(&format!("Runner is listening on {}", runner.url()))["level"], "INFO");
    let failure = find("a model request failed");
    assert_eq!((&failure["model"], &failure["span"]["session"]), (&json!("local/scripted"), &json!("s")));
}
