//! Each instant fires once, and what did not fire says why.

use super::*;

async fn put(client: &Client, name: &str, text: &str, mut fields: Value) -> Value {
    (fields["name"], fields["prompt"]) = (name.into(), json!({ "text": text }));
    if fields["cron"].is_null() && fields["time"].is_null() {
        fields["cron"] = yearly().into();
    }
    client.call("PutSchedule", json!({ "schedule": fields })).await
}

async fn get(client: &Client, name: &str) -> Value {
    client.call("GetSchedule", json!({ "name": name })).await
}

/// Makes the schedule due, and returns its firing.
async fn fire(cluster: &Cluster, name: &str) -> Value {
    let firings = async || items(&get(&client(cluster), name).await["firings"]);
    let before = firings().await.len();
    cluster.db.execute(&format!("UPDATE schedules SET due_at = now() WHERE name = '{name}'")).await;
    eventually("a firing", async || firings().await.len() > before).await;
    firings().await.remove(0)
}

#[tokio::test]
async fn a_cron_schedule_makes_a_session_each_time_until_it_is_paused() {
    let cluster = builder(&Gate::new()).recoveries(2).start().await;
    let client = client(&cluster);
    let template = json!({ "subject": "ann", "labels": { "k": "v" }, "agent": "helper" });
    let put = put(
        &client,
        "tick",
        "hi",
        json!({ "cron": "* * * * * *", "allowOverlap": true, "newSession": template }),
    )
    .await;
    assert_eq!(items(&put["nextTimes"]).len(), 5);
    eventually("two runs", async || cluster.db.count("inputs WHERE state = 'answered'").await >= 2).await;
    // Runs that overlap may end in any order.
    eventually("the first run", async || {
        let firings = items(&get(&client, "tick").await["firings"]);
        firings.last().unwrap()["inputState"] == "INPUT_STATE_ANSWERED"
    })
    .await;

    let paused = client.call("PauseSchedule", json!({ "name": "tick" })).await;
    let firings = items(&paused["firings"]);
    assert_eq!(
        (&paused["nextTimes"], &firings.last().unwrap()["inputState"]),
        (&Value::Null, &json!("INPUT_STATE_ANSWERED"))
    );
    let sessions = client
        .call("ListSessions", json!({ "subject": "ann", "labels": { "schedule": "tick", "k": "v" } }))
        .await;
    let made: Vec<_> = items(&sessions["sessions"]).iter().map(|it| it["id"].clone()).collect();
    assert_eq!(made, firings.iter().map(|it| it["sessionId"].clone()).collect::<Vec<_>>());

    let run = json!({ "name": "tick", "idempotencyKey": "once" });
    let (first, again) =
        (client.call("RunSchedule", run.clone()).await, client.call("RunSchedule", run).await);
    assert_eq!(
        (&first["inputState"], &first["sessionId"]),
        (&json!("INPUT_STATE_ARMED"), &again["sessionId"])
    );
    assert_eq!(cluster.db.count("sessions").await, made.len() as i64 + 1);
    client.call("ResumeSchedule", json!({ "name": "tick" })).await;
    eventually("another run", async || cluster.db.count("sessions").await > made.len() as i64 + 1).await;
    client.call("DeleteSchedule", json!({ "name": "tick" })).await;
    assert_refused(client.try_call("GetSchedule", json!({ "name": "tick" })).await, Code::NotFound, "tick");
}

#[tokio::test]
async fn many_pods_and_crashes_on_either_side_of_the_commit_fire_each_instant_once() {
    let cluster =
        builder(&Gate::new()).recoveries(0).runners(0).config(r#"recovery.lease = "1s""#).start().await;
    let client = client(&cluster);
    for index in 0..60 {
        put(&client, &format!("s{index}"), "hi", json!({})).await;
    }
    // Three instants of each were missed.
    cluster.db.execute("UPDATE schedules SET due_at = due_at - interval '3 years'").await;
    if cfg!(debug_assertions) {
        for fault in ["before:InputAdmitted=kill", "after:InputAdmitted=kill"] {
            cluster.db.execute("UPDATE schedules SET taken_until = now() + interval '1 hour'").await;
            let doomed = cluster.add_with_env("recovery", &[("REWAKE_FAULTS", fault)]).await;
            cluster.db.execute("UPDATE schedules SET taken_until = NULL").await;
            doomed.exit().await;
        }
    }
    tokio::join!(cluster.add("recovery"), cluster.add("recovery"), cluster.add("recovery"));
    // As if each pod had stalled past its lease, so that several hold the same schedule.
    let release = "UPDATE schedules SET taken_until = NULL WHERE name IN (SELECT name FROM schedules WHERE due_at < now() \
                   FOR UPDATE SKIP LOCKED)";
    eventually("all to fire", async || {
        cluster.db.execute(release).await;
        cluster.db.count("schedules WHERE due_at < now()").await == 0
    })
    .await;

    assert_eq!(cluster.db.count("schedules WHERE cardinality(firings) = 1").await, 60);
    assert_eq!((cluster.db.count("sessions").await, cluster.db.count("inputs").await), (60, 60));
    let mut names = std::collections::BTreeSet::new();
    for listed in client.pages("ListSchedules", json!({ "pageSize": 7 })).await {
        assert!(items(&listed["schedules"]).iter().all(|it| names.insert(it["name"].to_string())));
    }
    assert_eq!(names.len(), 60);
}

#[tokio::test]
async fn a_single_time_fires_once_however_often_it_is_put() {
    let cluster =
        builder(&Gate::new()).config(r#"retention = { notices = "10s", schedules = "1d" }"#).start().await;
    let (client, session) = (client(&cluster), cluster.session("s").await);
    let fields = json!({ "time": session.get().await.create_time.unwrap().to_string(), "sessionId": "s" });
    put(&client, "once", "hi", fields.clone()).await;
    eventually("the answer", async || session.texts().await == ["hi", "re: hi"]).await;

    let again = put(&client, "once", "hi", fields).await;
    assert_eq!((&again["nextTimes"], items(&again["firings"]).len()), (&Value::Null, 1));
    put(&client, "yearly", "hi", json!({})).await;
    cluster.db.execute("UPDATE schedules SET fired_at = now() - interval '2 days'").await;
    eventually("it to expire", async || {
        cluster.db.column::<String>("SELECT name FROM schedules").await == ["yearly"]
    })
    .await;
}

#[tokio::test]
async fn a_firing_that_is_skipped_or_refused_shows_in_the_schedule_the_feed_and_the_metrics() {
    let gate = Gate::new();
    let cluster = with_metrics(builder(&gate)).start().await;
    let client = client(&cluster);
    client.call("PutAgent", json!({ "name": "own", "definition": "model = 'local/scripted'" })).await;
    cluster.session("gone").await;
    put(&client, "slow", "hold", json!({})).await;
    put(&client, "orphan", "hi", json!({ "sessionId": "gone" })).await;
    put(&client, "agentless", "hi", json!({ "newSession": { "agent": "own" } })).await;
    put(&client, "poor", "hi", json!({ "newSession": { "subject": "ann" } })).await;
    client.call("DeleteSession", json!({ "sessionId": "gone" })).await;
    client.call("DeleteAgent", json!({ "name": "own" })).await;
    client
        .call("SetBudget", json!({ "budget": { "scope": "BUDGET_SCOPE_SUBJECT", "id": "ann", "tokens": 0 } }))
        .await;

    let run = fire(&cluster, "slow").await;
    assert_eq!(fire(&cluster, "slow").await["result"], "FIRING_RESULT_SKIPPED");
    for (name, reason) in
        [("orphan", "SESSION_NOT_FOUND"), ("agentless", "UNKNOWN_AGENT"), ("poor", "BUDGET_SPENT")]
    {
        let firing = fire(&cluster, name).await;
        assert_eq!(
            [&firing["result"], &firing["error"]["reason"]],
            ["FIRING_RESULT_REFUSED", &format!("ERROR_REASON_{reason}")]
        );
    }
    let missed = notices(
        &client,
        json!({ "kinds": ["NOTICE_KIND_SCHEDULE_SKIPPED", "NOTICE_KIND_SCHEDULE_REFUSED"] }),
    )
    .await
    .0;
    assert_eq!(
        missed.iter().map(|it| &it["schedule"]).collect::<Vec<_>>(),
        ["slow", "orphan", "agentless", "poor"]
    );
    let refused = r#"rewake_schedule_firings_total{result="refused"}"#;
    eventually("the count", async || metric(&cluster.recovery(0), refused).await == Some(3.0)).await;

    assert_eq!(notices(&client, json!({ "labels": { "schedule": "poor" } })).await.0, missed[3..]);
    assert_eq!(
        put(&client, "poor", "hi", json!({ "newSession": { "subject": "bob" } })).await["firings"],
        Value::Null
    );

    gate.open();
    client.call("Wait", json!({ "sessionId": run["sessionId"] })).await;
    assert_eq!(fire(&cluster, "slow").await["result"], "FIRING_RESULT_STARTED");
}

#[tokio::test]
async fn a_run_lasts_while_its_tasks_do_and_the_firings_that_it_blocks_name_it() {
    let gate = Gate::new();
    let cluster = builder(&gate).start().await;
    let client = client(&cluster);
    put(&client, "job", "hand off", json!({})).await;
    let session = fire(&cluster, "job").await["sessionId"].clone();
    assert_eq!(client.call("Wait", json!({ "sessionId": session })).await["outcome"], "OUTCOME_ANSWERED");

    let skipped = fire(&cluster, "job").await;

    let notice = notices(&client, json!({ "kinds": ["NOTICE_KIND_SCHEDULE_SKIPPED"] })).await.0.remove(0);
    assert_eq!(skipped["result"], "FIRING_RESULT_SKIPPED");
    assert_eq!([&skipped["sessionId"], &notice["sessionId"]], [&session; 2]);
    // What a user goes on to do there is no part of the run.
    client.prompt_only(session.as_str().unwrap(), "pay").await;
    assert_eq!(fire(&cluster, "job").await["result"], "FIRING_RESULT_STARTED");
}

#[tokio::test]
async fn a_task_from_before_a_run_is_no_part_of_it() {
    let cluster = builder(&Gate::new()).start().await;
    let client = client(&cluster);
    turn(&client, "s", json!({}), "hand off").await;
    put(&client, "job", "hi", json!({ "sessionId": "s" })).await;

    for _ in 0..2 {
        assert_eq!(fire(&cluster, "job").await["result"], "FIRING_RESULT_STARTED");
        client.call("Wait", json!({ "sessionId": "s" })).await;
    }
}

#[tokio::test]
async fn a_schedule_that_cannot_fire_shows_in_the_metrics() {
    let cluster = with_metrics(builder(&Gate::new())).recoveries(0).start().await;
    put(&client(&cluster), "job", "hi", json!({})).await;
    cluster.db.execute("UPDATE schedules SET due_at = now() - interval '1 hour'").await;
    let mut lock = cluster.db.pool.begin().await.unwrap();
    sqlx::raw_sql("SELECT FROM schedules FOR UPDATE").execute(&mut *lock).await.unwrap();
    let recovery = cluster.add("recovery").await;

    assert_eq!(metric(&recovery, "rewake_due_schedules").await, Some(1.0));
    assert!(metric(&recovery, "rewake_oldest_due_schedule_seconds").await >= Some(3600.0));

    lock.rollback().await.unwrap();
    eventually("the firing", async || metric(&recovery, "rewake_due_schedules").await == Some(0.0)).await;
}

#[tokio::test]
async fn a_bad_schedule_is_refused_with_its_cause() {
    let cluster = builder(&Gate::new()).runners(0).recoveries(0).start().await;
    let file = json!({ "files": [{ "uri": "data:text/plain,hi" }] });
    for (fields, cause) in [
        (json!({ "cron": "* * * *" }), "five fields"),
        (json!({ "cron": "0 0 0 1 1 * 2030" }), "five fields"),
        (json!({ "cron": "61 * * * *" }), "schedule.cron"),
        (json!({ "cron": "0 0 30 2 *" }), "ever comes"),
        (json!({ "cron": yearly(), "timeZone": "../etc/passwd" }), "IANA"),
        (json!({ "time": "2001-01-01T00:00:00Z" }), "passed"),
        (json!({}), "cron or time"),
        (json!({ "cron": yearly(), "name": "a b" }), "schedule.name"),
        (json!({ "cron": yearly(), "prompt": file }), "references"),
        (json!({ "cron": yearly(), "newSession": { "agent": "nobody" } }), "nobody"),
    ] {
        let mut schedule = json!({ "name": "n", "prompt": { "text": "hi" } });
        schedule.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        assert_refused(
            client(&cluster).try_call("PutSchedule", json!({ "schedule": schedule })).await,
            Code::InvalidArgument,
            cause,
        );
    }
    assert_eq!(cluster.db.count("schedules").await, 0);
}
