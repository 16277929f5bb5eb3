//! What usage costs.

use super::*;

#[tokio::test]
async fn a_record_keeps_its_exact_cost_at_the_price_of_its_time_and_unknown_is_not_zero() {
    let cached = Usage { input: 1001, output: 3, cached: 1000, reasoning: 0 };
    let cluster = Cluster::with_completions([Completion::say("ok").usage(cached)])
        .config("providers.local.models.scripted.price = { input = 0.1, output = 0.2, cache_read = 0.003 }")
        .start()
        .await;
    let (client, session) = (Client::of(&cluster.admission(0)), cluster.session("s").await);
    session.ask("one").await;
    cluster
        .configure("providers.local.models.scripted.price = { input = 0, output = 1000000, cache_read = 0 }");
    cluster.runner(0).kill().await;
    cluster.restart(&cluster.runner(0)).await;
    session.ask("two").await;
    client
        .call("SwitchModel", json!({ "sessionId": "s", "model": { "provider": "local", "model": "other" } }))
        .await;
    session.ask("three").await;

    let records = client.call("ListUsage", json!({})).await;
    let costs: Vec<_> = records["records"].as_array().unwrap().iter().map(|it| it["cost"].as_str()).collect();
    assert_eq!(costs, [Some("0.0000037"), Some("3"), None]);
    let sum = client.call("SumUsage", json!({})).await;
    assert_eq!((&sum["cost"], &sum["unknownCostRequests"]), (&json!("3.0000037"), &json!("1")));
}

#[tokio::test]
async fn totals_come_by_tree_subject_agent_model_and_day() {
    let cluster = builder(&Gate::new()).config(super::budgets::PRICE).start().await;
    let client = Client::of(&cluster.admission(0));
    for (session, subject, prompt) in [("a", "u1", nested(1, "hi")), ("b", "u2", "hi".into())] {
        client.call("CreateSession", json!({ "sessionId": session, "subject": subject })).await;
        ask(&client, session, &prompt).await;
    }
    cluster.db.execute("UPDATE usage SET created_at = '2020-01-31T23:59:59Z'").await;
    cluster.db.execute("UPDATE usage SET created_at = '2020-02-01T00:00:00Z' WHERE session_id = 'b'").await;

    for (grouping, expected) in [
        ("TREE", "a 0.00135, b 0.00045"),
        ("SUBJECT", "u1 0.00135, u2 0.00045"),
        ("AGENT", "default 0.00135, helper 0.00045"),
        ("MODEL", "local/scripted 0.0018"),
        ("DAY", "2020-01-31 0.00135, 2020-02-01 0.00045"),
    ] {
        let sum = client.call("SumUsage", json!({ "groupBy": format!("USAGE_GROUPING_{grouping}") })).await;
        let groups = sum["groups"].as_array().unwrap().iter();
        let groups = groups.map(|it| format!("{} {}", it["key"], it["totals"]["cost"]).replace('"', ""));
        assert_eq!(
            (groups.collect::<Vec<_>>().join(", "), &sum["cost"]),
            (expected.into(), &json!("0.0018"))
        );
    }
}

#[tokio::test]
async fn counts_of_zero_have_no_cost_and_groups_come_in_pages() {
    let nothing = Usage { input: 0, output: 0, cached: 0, reasoning: 0 };
    let cluster = Cluster::with_completions([Completion::say("ok").usage(nothing)]);
    let cluster = cluster.config(super::budgets::PRICE).start().await;
    cluster.session("s").await.ask("hi").await;
    assert_eq!(
        Client::of(&cluster.admission(0)).call("SumUsage", json!({})).await["unknownCostRequests"],
        "1"
    );

    let copies =
        "INSERT INTO usage (tenant, session_id, seq, subject, agent, provider, model, variant, purpose,
                                     provider_request_id, trace_id)
                  SELECT tenant, n, 1, n, agent, provider, model, variant, purpose, '', ''
                  FROM usage, generate_series(1, 2500) AS n";
    cluster.db.execute(copies).await;

    assert_eq!(cluster.cli(&["usage", "--by", "subject", "--json"]).await.stdout.lines().count(), 2501);
}
