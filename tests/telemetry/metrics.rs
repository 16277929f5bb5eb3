//! The metrics have the right values, and Prometheus accepts them and the alert rules.

use std::fs;

use rewake_scripted_model::Usage;

use super::{
    alerts::{RULES, promtool},
    *,
};

const MODEL: &str = r#"provider="local",model="scripted""#;

/// A refused call, and a turn with a failed model request, two good ones and a tool call.
async fn after_a_turn() -> Cluster {
    let usage = |input, output| Usage { input, output, cached: 2, reasoning: 1 };
    let replies = [
        Completion::error(503, "busy"),
        Completion::new().call("effect", "{}").usage(usage(10, 3)),
        Completion::say("done").usage(usage(20, 4)),
    ];
    let cluster =
        with_metrics(Cluster::with_completions(replies)).fixed_tool("effect", ToolResponse::ok("paid"));
    let cluster = cluster.start().await;
    let session = cluster.session("s").await;
    session.ask("go").await;
    session.client().prompt(Session::at(&cluster.admission(0), "").request("go")).await.unwrap_err();
    cluster
}

async fn expect(service: &Service, expected: &[(&str, u32)]) {
    for (series, value) in expected {
        let series = series.replace("$MODEL", MODEL);
        assert_eq!(metric(service, &series).await, Some(f64::from(*value)), "{series}");
    }
}

#[tokio::test]
async fn counters_follow_model_requests_tool_calls_and_rpcs() {
    let cluster = after_a_turn().await;
    let runner = [
        ("rewake_model_requests_total{$MODEL}", 3),
        (r#"rewake_model_failures_total{$MODEL,reason="MODEL_UNAVAILABLE"}"#, 1),
        ("rewake_time_to_first_token_seconds_count{$MODEL}", 2),
        (r#"rewake_tokens_total{$MODEL,type="input"}"#, 30),
        (r#"rewake_tokens_total{$MODEL,type="output"}"#, 7),
        (r#"rewake_tokens_total{$MODEL,type="cache_read"}"#, 4),
        (r#"rewake_tool_calls_total{tool="effect",outcome="OK"}"#, 1),
    ];
    expect(&cluster.runner(0), &runner).await;
    let admission = [
        (r#"rewake_rpcs_total{method="rewake.v1.Admission/Prompt",code="OK"}"#, 1),
        (r#"rewake_rpcs_total{method="rewake.v1.Admission/Prompt",code="INVALID_ARGUMENT"}"#, 1),
    ];
    expect(&cluster.admission(0), &admission).await;
}

#[tokio::test]
async fn a_model_name_that_a_client_chose_is_no_label() {
    let cluster = with_metrics(Cluster::builder()).recoveries(0).start().await;
    let session = cluster.session("s").await;
    let model = Some(v1::ModelRef { provider: "local".into(), model: "mine".into(), variant: String::new() });
    session.client().switch_model(v1::SwitchModelRequest { session_id: "s".into(), model }).await.unwrap();
    session.ask("hello").await;
    expect(&cluster.runner(0), &[(r#"rewake_model_requests_total{provider="local",model="other"}"#, 1)])
        .await;
}

#[tokio::test]
async fn gauges_count_parked_running_due_and_quarantined_sessions() {
    let gate = Gate::new();
    let stall = Completion::new().wait(&gate);
    let cluster =
        Cluster::with_completions([Completion::new().call("refund", "{}").call("refund", "{}"), stall]);
    let cluster = with_metrics(cluster).fixed_tool("refund", ToolResponse::ok("")).manual_recovery();
    let cluster = cluster
        .config("tools.refund.permission = 'ask'\nrunner.max_sessions = 2")
        .config("runner.max_memory_bytes = 16777216")
        .start()
        .await;
    let (runner, recovery) = (cluster.runner(0), cluster.recovery(0));
    let parked = cluster.session("parked").await;
    parked.prompt("go").await;
    eventually("the requests", async || cluster.db.count("requests").await == 2).await;
    // A wake that comes after the turn takes a slot for a moment, also on a runner that was idle.
    eventually("the slot to be free", async || metric(&runner, "rewake_runner_sessions").await == Some(0.0))
        .await;
    expect(&runner, &[("rewake_runner_slots", 2)]).await;
    expect(&recovery, &[("rewake_due_sessions", 0), ("rewake_oldest_due_seconds", 0)]).await;

    for id in ["a", "b", "c", "d", "e"] {
        cluster.session(id).await.prompt("go").await;
    }
    gate.reached_by(2).soon().await;
    expect(&runner, &[("rewake_runner_sessions", 2)]).await;
    expect(&runner, &[("rewake_runner_memory_budget_bytes", 1 << 24)]).await;
    let counts = [
        ("rewake_parked_sessions", 1),
        ("rewake_waiting_sessions", 0),
        ("rewake_oldest_waiting_seconds", 0),
        ("rewake_running_sessions", 2),
        ("rewake_due_sessions", 3),
        ("rewake_quarantined_sessions", 0),
        ("rewake_runners", 1),
    ];
    expect(&recovery, &counts).await;
    cluster
        .db
        .execute("UPDATE wakes SET falls_due_at = now() - interval '1 hour' WHERE falls_due_at <= now()")
        .await;
    let oldest = metric(&recovery, "rewake_oldest_due_seconds").await.unwrap();
    assert!((3600.0..3700.0).contains(&oldest), "{oldest}");

    runner.kill().await;
    cluster.db.execute("UPDATE executions SET phase = 'bogus'").await;
    cluster.db.expire_leases().await;
    cluster.recover().await;
    expect(&recovery, &[("rewake_running_sessions", 0), ("rewake_quarantined_sessions", 2)]).await;
}

#[tokio::test]
#[ignore = "needs promtool on PATH"]
async fn promtool_accepts_the_metrics_and_the_rules_which_use_only_real_metrics() {
    let cluster = after_a_turn().await;
    let mut scraped = String::new();
    for service in [cluster.admission(0), cluster.runner(0), cluster.recovery(0)] {
        let (_, text) = get(&service, "/metrics").await;
        promtool(&["check", "metrics"], &text).await;
        scraped += &text;
    }
    promtool(&["check", "rules", RULES], "").await;
    let rules = fs::read_to_string(RULES).unwrap();
    for name in rules.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|it| it.starts_with("rewake_"))
    {
        assert!(scraped.lines().any(|line| line.split([' ', '{']).next() == Some(name)), "{name}");
    }
}
