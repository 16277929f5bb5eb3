//! What has been kept for long enough goes, and nothing that is still needed.

use super::*;

const AGE_SESSIONS: &str = "UPDATE sessions SET updated_at = updated_at - interval '2 days', active_at = active_at - interval '2 days'";
/// The shortest period sets how often Recovery sweeps.
const SWEEP_OFTEN: &str = r#"retention.notices = "30s""#;

async fn living(cluster: &Cluster) -> Vec<String> {
    cluster
        .db
        .column("SELECT id FROM sessions WHERE deleted_at IS NULL AND caller_id IS NULL ORDER BY id")
        .await
}

#[tokio::test]
async fn idle_sessions_go_by_the_first_rule_that_matches_unless_they_have_work() {
    let rules = r#"retention.sessions = [
        { tenant = "hoarder", idle = "never" }, { agent = "helper", idle = "3d" }, { idle = "1d" },
    ]"#;
    let cluster = with_metrics(builder(&Gate::new()))
        .config(REQUIRE_KEYS)
        .config(SWEEP_OFTEN)
        .config(rules)
        .recoveries(0)
        .start()
        .await;
    let (client, hoarder) =
        (Client::tenant(&cluster, "acme").await, Client::tenant(&cluster, "hoarder").await);
    turn(&hoarder, "hoarded", json!({}), "hi").await;
    turn(&client, "helpers", json!({ "agent": "helper" }), "hi").await;
    turn(&client, "asking", json!({}), "pay").await;
    turn(&client, "old-tree", json!({}), "delegate").await;
    turn(&client, "busy-tree", json!({}), "delegate").await;
    let child =
        cluster.db.column::<String>("SELECT id FROM sessions WHERE caller_id = 'busy-tree'").await.remove(0);
    client.prompt_only(&child, "hold").await;
    client.prompt("running", "hold").await;
    client.prompt("scheduled", "hi").await;
    client.until_answered("scheduled").await;
    let schedule =
        json!({ "name": "n", "cron": yearly(), "sessionId": "scheduled", "prompt": { "text": "hi" } });
    client.call("PutSchedule", json!({ "schedule": schedule })).await;
    for index in 0..120 {
        client.call("CreateSession", json!({ "sessionId": format!("old-{index}") })).await;
    }
    cluster.db.execute(AGE_SESSIONS).await;
    turn(&client, "old-0", json!({}), "hi").await;
    let recovery = cluster.add("recovery").await;

    eventually("the sweep", async || cluster.db.count("sessions WHERE deleted_at IS NOT NULL").await >= 121)
        .await;
    eventually("the count", async || metric(&recovery, "rewake_expired_sessions_total").await >= Some(120.0))
        .await;
    assert_eq!(
        living(&cluster).await,
        ["asking", "busy-tree", "helpers", "hoarded", "old-0", "running", "scheduled"]
    );
    assert_eq!(cluster.db.count("log WHERE session_id IN ('old-1', 'old-tree')").await, 0);
    assert_eq!(cluster.db.count("notices WHERE kind = 8").await, 121);
}

#[tokio::test]
async fn by_default_only_notices_expire() {
    let cluster = builder(&Gate::new()).recoveries(0).start().await;
    let client = client(&cluster);
    turn(&client, "kept", json!({}), "hi").await;
    turn(&client, "deleted", json!({}), "hi").await;
    client.call("DeleteSession", json!({ "sessionId": "deleted" })).await;
    let age = "UPDATE sessions SET updated_at = '2001-01-01', active_at = '2001-01-01', deleted_at = deleted_at - interval '20 years';
               UPDATE usage SET created_at = '2001-01-01'; UPDATE notices SET created_at = now() - interval '8 days'";
    cluster.db.execute(age).await;
    cluster.add("recovery").await;

    eventually("the sweep", async || cluster.db.count("notices").await == 0).await;
    assert_eq!(
        (living(&cluster).await, cluster.db.count("sessions").await, cluster.db.count("usage").await),
        (vec!["kept".into()], 2, 2)
    );
}

#[tokio::test]
async fn usage_and_deleted_ids_have_their_own_periods_and_budgets_forget_nothing() {
    let periods = r#"retention = { usage = "1d", deleted_ids = "1d" }"#;
    let cluster = builder(&Gate::new()).config(SWEEP_OFTEN).config(periods).start().await;
    let client = client(&cluster);
    for (scope, id) in [("SESSION", "s"), ("EACH_SUBJECT", ""), ("TENANT", "")] {
        let budget = json!({ "scope": format!("BUDGET_SCOPE_{scope}"), "id": id, "tokens": 10_000 });
        client.call("SetBudget", json!({ "budget": budget })).await;
    }
    let spent = async || {
        let budgets = client.call("ListBudgets", json!({ "sessionId": "s" })).await;
        items(&budgets["budgets"]).iter().map(|it| it["spentTokens"].clone()).collect::<Vec<_>>()
    };
    turn(&client, "s", json!({ "subject": "ann" }), "delegate").await;
    turn(&client, "other", json!({ "subject": "ann" }), "hi").await;
    client.call("CreateSession", json!({ "sessionId": "named" })).await;
    let schedule = json!({ "name": "n", "cron": yearly(), "sessionId": "named", "prompt": { "text": "hi" } });
    client.call("PutSchedule", json!({ "schedule": schedule })).await;
    client.call("DeleteSession", json!({ "sessionId": "named" })).await;
    for id in ["long-gone", "just-gone"] {
        turn(&client, id, json!({}), "hi").await;
        client.call("DeleteSession", json!({ "sessionId": id })).await;
    }
    assert_eq!(spent().await, ["330", "440", "660"]);

    for (sessions, days, left) in [("session_id = 's'", 3, 4), ("session_id <> 'just-gone'", 2, 1)] {
        cluster
            .db
            .execute(&format!(
                "UPDATE usage SET created_at = created_at - interval '{days} days' WHERE {sessions}"
            ))
            .await;
        eventually("usage to expire", async || cluster.db.count("usage").await == left).await;
        assert_eq!(spent().await, ["330", "440", "660"]);
    }
    cluster
        .db
        .execute("UPDATE sessions SET deleted_at = deleted_at - interval '2 days' WHERE id <> 'just-gone'")
        .await;
    eventually("the id to expire", async || cluster.db.count("sessions WHERE id = 'long-gone'").await == 0)
        .await;
    assert_eq!(turn(&client, "long-gone", json!({}), "again").await["outcome"], "OUTCOME_ANSWERED");
    for kept in ["just-gone", "named"] {
        assert_refused(
            client.try_call("CreateSession", json!({ "sessionId": kept })).await,
            Code::AlreadyExists,
            "deleted",
        );
    }
}
