//! No alert fires for a healthy cluster, and each fires alone for its own trouble.

use std::{collections::BTreeMap, fs, process::Command};

use serde_json::Value;

use super::*;

pub const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/alerts.yaml");

const FAILURES: &str = r#"rewake_model_failures_total{provider="p",reason="MODEL_UNAVAILABLE"}"#;
const QUICK_REPLIES: &str = r#"rewake_time_to_first_token_seconds_bucket{provider="p",le="16.0"}"#;
const FAILED_CALLS: &str = r#"rewake_rpcs_total{method="rewake.v1.Admission/Prompt",code="UNAVAILABLE"}"#;

/// A sample a minute. `a+bx40` starts at `a` and grows by `b` forty times.
const HEALTHY: [(&str, &str); 20] = [
    ("rewake_due_sessions", "3x40"),
    ("rewake_runners", "2x40"),
    ("rewake_oldest_due_seconds", "1x40"),
    ("rewake_oldest_waiting_seconds", "20x40"),
    ("rewake_oldest_pool_call_seconds", "20x40"),
    ("rewake_runner_sessions", "50x40"),
    ("rewake_runner_slots", "100x40"),
    ("rewake_quarantined_sessions", "0x40"),
    ("rewake_oldest_delivery_seconds", "20x40"),
    ("rewake_failed_deliveries", "0x40"),
    ("rewake_oldest_due_schedule_seconds", "1x40"),
    // One runner died, with many sessions.
    ("rewake_takeovers_total", "0x20 500x19"),
    (r#"rewake_model_requests_total{provider="p"}"#, "0+100x40"),
    (FAILURES, "0+1x40"),
    (QUICK_REPLIES, "0+99x40"),
    (r#"rewake_time_to_first_token_seconds_bucket{provider="p",le="64.0"}"#, "0+100x40"),
    (r#"rewake_time_to_first_token_seconds_bucket{provider="p",le="+Inf"}"#, "0+100x40"),
    (r#"rewake_rpcs_total{method="rewake.v1.Admission/Prompt",code="OK"}"#, "0+100x40"),
    (r#"rewake_rpcs_total{method="rewake.v1.Admission/Prompt",code="NOT_FOUND"}"#, "0+100x40"),
    (FAILED_CALLS, "0+1x40"),
];

/// Each alert, and the series that differs from the healthy one.
const TROUBLES: [(&str, &str, &str); 14] = [
    ("RewakeRecoveryAbsent", "rewake_due_sessions", "3x20"),
    ("RewakeNoRunners", "rewake_runners", "0x40"),
    ("RewakeWorkIsWaiting", "rewake_oldest_due_seconds", "0+60x40"),
    ("RewakeProviderIsDown", "rewake_oldest_waiting_seconds", "0+60x39 0"),
    ("RewakeCallsWaitForWorkers", "rewake_oldest_pool_call_seconds", "0+60x40"),
    ("RewakeRunnersNearlyFull", "rewake_runner_sessions", "95x40"),
    ("RewakeSessionsQuarantined", "rewake_quarantined_sessions", "1x40"),
    ("RewakeWebhookIsBehind", "rewake_oldest_delivery_seconds", "0+60x40"),
    ("RewakeDeliveriesFailed", "rewake_failed_deliveries", "1x40"),
    ("RewakeSchedulesAreLate", "rewake_oldest_due_schedule_seconds", "0+60x40"),
    ("RewakeRunnersKeepDying", "rewake_takeovers_total", "0+1x40"),
    ("RewakeModelFailing", FAILURES, "0+20x40"),
    ("RewakeModelSlow", QUICK_REPLIES, "0+50x40"),
    ("RewakeCallsFailing", FAILED_CALLS, "0+20x40"),
];

pub async fn promtool(args: &[&str], input: &str) {
    let checking = Process::spawn_with_input("promtool", Command::new("promtool").args(args), input.into());
    let output = checking.output().await;
    assert!(output.status.success(), "{output:?}");
}

fn case(trouble: Option<(&str, &str, &str)>) -> Value {
    let mut series = BTreeMap::from(HEALTHY);
    series.extend(trouble.map(|(_, series, values)| (series, values)));
    let input = series.iter().map(|(series, values)| json!({ "series": series, "values": values }));
    let firing =
        trouble.map(|(alert, ..)| json!({ "labels": format!("{{alertname={alert:?}}}"), "value": 1 }));
    json!({
        "interval": "1m",
        "input_series": input.collect::<Vec<_>>(),
        "promql_expr_test": [{
            "expr": r#"count by (alertname) (ALERTS{alertstate="firing"})"#,
            "eval_time": "40m",
            "exp_samples": firing.as_slice(),
        }],
    })
}

#[tokio::test]
#[ignore = "needs promtool on PATH"]
async fn each_alert_fires_for_its_trouble_and_for_no_other() {
    let rules = fs::read_to_string(RULES).unwrap();
    let alerts: Vec<_> = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    assert_eq!(alerts, TROUBLES.map(|(alert, ..)| alert));

    let cases: Vec<_> = TROUBLES.map(Some).into_iter().chain([None]).map(case).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({ "rule_files": [RULES], "tests": cases }).to_string()).unwrap();
    promtool(&["test", "rules", file.path().to_str().unwrap()], "").await;
}
