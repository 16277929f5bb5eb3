//! All of one end user goes, from every table and from the runners' memory.

use super::*;

const SUBJECT: &str = "forgetme";

async fn state(client: &Client, subject: &str) -> Value {
    client.call("GetErasure", json!({ "subject": subject })).await["state"].clone()
}

#[tokio::test]
async fn an_erasure_finishes_through_a_crash_and_leaves_only_totals() {
    let unheard = "[webhooks.app]\nurl = '$MODEL_URL/hook'\nsecret_env = 'SECRET'";
    let builder = builder(&Gate::new()).config(unheard).env("SECRET", &format!("whsec_{}", "A".repeat(32)));
    let cluster = with_metrics(builder).config(REQUIRE_KEYS).start().await;
    let key = Key::new(&cluster, "acme", &rewake_api::Scope::ALL).await;
    let (client, stranger) = (client(&cluster).showing(&key.secret), Client::tenant(&cluster, "other").await);
    let theirs = json!({ "subject": SUBJECT, "context": { "k": "private" } });
    for (index, text) in ["delegate", "pay"].into_iter().chain(["private"; 20]).enumerate() {
        turn(&client, &format!("s{index}"), theirs.clone(), text).await;
    }
    let file = json!({ "text": "hold", "files": [{ "uri": "data:text/plain,private" }], });
    client.call("Prompt", json!({ "sessionId": "s1", "prompt": file })).await;
    client.prompt_only("s2", "hold").await;
    client.call("ForkSession", json!({ "sessionId": "s3" })).await;
    client.with("rewake-actor", SUBJECT).call("DeleteSession", json!({ "sessionId": "s3" })).await;
    for mut schedule in
        [json!({ "name": "a", "sessionId": "s4" }), json!({ "name": "b", "newSession": theirs })]
    {
        (schedule["cron"], schedule["prompt"]) = (yearly().into(), json!({ "text": "private" }));
        client.call("PutSchedule", json!({ "schedule": schedule })).await;
    }
    client
        .call(
            "SetBudget",
            json!({ "budget": { "scope": "BUDGET_SCOPE_SUBJECT", "id": SUBJECT, "tokens": 99_999 } }),
        )
        .await;
    turn(&client, "bystander", json!({ "subject": "bob" }), "hi").await;
    eventually("deliveries", async || cluster.db.count("deliveries WHERE subject = 'bob'").await > 0).await;
    let tokens = async || client.call("SumUsage", json!({})).await["inputTokens"]["sum"].clone();
    let total = tokens().await;
    assert_eq!(
        [state(&client, SUBJECT).await, state(&stranger, SUBJECT).await],
        ["ERASURE_STATE_NOT_ORDERED", "ERASURE_STATE_DONE"]
    );

    // The lock stalls the erasure half-way, where its process dies.
    let mut lock = cluster.db.pool.begin().await.unwrap();
    sqlx::raw_sql("SELECT FROM sessions WHERE id = 's10' FOR SHARE").execute(&mut *lock).await.unwrap();
    for _ in 0..2 {
        client.call("EraseSubject", json!({ "subject": SUBJECT })).await;
    }
    eventually("the start", async || cluster.db.count("schedules").await == 0).await;
    let client = Client::of(&cluster.restart(&cluster.admission(0)).await).showing(&key.secret);
    assert_eq!(state(&client, SUBJECT).await, "ERASURE_STATE_UNDER_WAY");
    assert_eq!(metric(&cluster.recovery(0), "rewake_erasures").await, Some(1.0));
    lock.rollback().await.unwrap();
    eventually("the end", async || state(&client, SUBJECT).await == "ERASURE_STATE_DONE").await;

    for text in [SUBJECT, "private"] {
        assert_eq!(tables_containing(&cluster, text).await, [""; 0]);
    }
    assert_eq!(client.call("SumUsage", json!({})).await["inputTokens"]["sum"], total);
    assert_eq!(brief(&notices(&client, json!({})).await.0), ["bystander INPUT_ENDED"]);
    assert_eq!(
        cluster.db.column::<String>("SELECT id FROM sessions WHERE deleted_at IS NULL").await,
        ["bystander"]
    );
    assert_refused(client.try_call("EraseSubject", json!({})).await, Code::InvalidArgument, "subject");
}

#[tokio::test]
async fn a_deleted_session_leaves_the_memory_of_every_runner_that_has_run_it() {
    let cluster =
        with_metrics(builder(&Gate::new())).runners(2).config(r#"runner.poll_interval = "1h""#).start().await;
    let (session, runners) = (cluster.session("s").await, [cluster.runner(0), cluster.runner(1)]);
    let memory = async |runner: &Service| metric(runner, "rewake_runner_memory_bytes").await.unwrap();
    session.ask("one").await;
    // A runner that is not due anything still reads the session when it is woken.
    for runner in &runners {
        runner.wake(&session).await;
        runner.until_idle().await;
        assert!(memory(runner).await > 0.0);
    }

    client(&cluster).call("DeleteSession", json!({ "sessionId": "s" })).await;
    for runner in &runners {
        eventually("the runner to forget", async || memory(runner).await == 0.0).await;
    }
    eventually("the signal to end", async || cluster.db.count("signals").await == 0).await;
}
