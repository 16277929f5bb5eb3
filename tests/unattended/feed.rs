//! Every notice comes once, through any pod, and those of one session in order.

use std::process::Command;

use super::*;

const ADD_NOTICE: &str =
    "INSERT INTO notices (tenant, subject, kind, labels, body) VALUES ('default', 'late', 1, '{}', '')";

async fn follow(client: &Client, query: Value) -> crate::cluster::client::Responses {
    client.open("FollowFeed", json!({ "query": query })).await.unwrap()
}

async fn take(stream: &mut crate::cluster::client::Responses, count: usize) -> Vec<Value> {
    let mut all = Vec::new();
    while all.len() < count {
        all.extend(items(&stream.next().await.unwrap()["notices"]));
    }
    all
}

#[tokio::test]
async fn each_thing_that_happens_leaves_one_notice_with_no_content() {
    let cluster = builder(&Gate::new()).admissions(2).start().await;
    let (client, other_pod) = (client(&cluster), Client::of(&cluster.admission(1)));
    let mut stream = follow(&other_pod, json!({})).await;

    let parked = turn(&client, "s", json!({ "subject": "ann", "labels": { "k": "private" } }), "pay").await;
    let (session, request) = (Session::at(&cluster.admission(0), "s"), &parked["requests"][0]["id"]);
    client.call("Reply", json!({ "sessionId": "s", "requestId": request, "reply": { "approve": {} } })).await;
    session.wait().await;
    session.wait_for(&session.prompt("fail").await).await;
    client.call("RetryTurn", json!({ "sessionId": "s" })).await;
    session.wait().await;
    session.prompt("down").await;
    let tried = async || {
        session.events().await.iter().filter(|it| matches!(it.kind, Some(Kind::StepPostponed(_)))).count()
    };
    eventually("the outage", async || tried().await > 0).await;
    session.resume().await;
    eventually("another try", async || tried().await > 1).await;
    let queued = session.queue("private").await;
    session.interrupt().await;
    session.wait().await;
    client.call("CancelInput", json!({ "sessionId": "s", "inputId": queued })).await;
    client.call("DeleteSession", json!({ "sessionId": "s" })).await;

    let (listed, _) = notices(&client, json!({})).await;
    let kinds = "REQUEST_OPENED REQUEST_CLOSED INPUT_ENDED INPUT_ENDED TURN_ENDED SESSION_PAUSED INPUT_DISARMED \
                 INPUT_ENDED INPUT_ENDED SESSION_DELETED";
    assert_eq!(brief(&listed), kinds.split(' ').map(|kind| format!("s {kind}")).collect::<Vec<_>>());
    assert_eq!(take(&mut stream, listed.len()).await, listed);
    assert_eq!(
        (&listed[1]["requestId"], &listed[1]["requestState"]),
        (request, &json!("REQUEST_STATE_APPROVED"))
    );
    assert_eq!([&listed[1]["tool"], &listed[9]["subject"]], ["pay", "ann"]);
    let outcomes = [2, 3, 7, 8].map(|index| &listed[index]["outcome"]);
    assert_eq!(outcomes, ["OUTCOME_ANSWERED", "OUTCOME_FAILED", "OUTCOME_INTERRUPTED", "OUTCOME_CANCELLED"]);
    assert_eq!(
        notices(&client, json!({ "labels": { "k": "private" } })).await.0,
        listed,
        "the session's labels are gone"
    );
    assert_eq!(tables_containing(&cluster, "private").await, [""; 0]);
}

#[tokio::test]
async fn metrics_count_the_readers_and_the_notices_that_they_were_given() {
    let cluster = with_metrics(builder(&Gate::new())).start().await;
    let (client, admission) = (client(&cluster), cluster.admission(0));
    let mut all = follow(&client, json!({})).await;
    let none = follow(&client, json!({ "subject": "nobody" })).await;
    turn(&client, "s", json!({}), "hi").await;

    take(&mut all, 1).await;
    notices(&client, json!({})).await;

    assert_eq!(metric(&admission, "rewake_feed_readers").await, Some(2.0));
    assert_eq!(metric(&admission, "rewake_feed_notices_total").await, Some(2.0));
    drop((all, none));
    eventually("no reader", async || metric(&admission, "rewake_feed_readers").await == Some(0.0)).await;
}

#[tokio::test]
async fn a_reader_gets_its_tenants_notices_by_kind_subject_and_label() {
    let cluster = builder(&Gate::new()).config(REQUIRE_KEYS).start().await;
    let (owner, stranger) =
        (Client::tenant(&cluster, "owner").await, Client::tenant(&cluster, "other").await);
    let queries = [
        (json!({ "kinds": ["NOTICE_KIND_REQUEST_OPENED"] }), vec!["b REQUEST_OPENED"]),
        (json!({ "subject": "ann" }), vec!["a INPUT_ENDED"]),
        (json!({ "subject": "" }), vec!["c INPUT_ENDED"]),
        (json!({ "labels": { "job": "1" } }), vec!["a INPUT_ENDED", "b REQUEST_OPENED"]),
        (json!({ "labels": { "job": "1", "part": "2" } }), vec!["b REQUEST_OPENED"]),
    ];
    let mut streams = Vec::new();
    for (query, _) in &queries {
        streams.push(follow(&owner, query.clone()).await);
    }

    turn(&stranger, "foreign", json!({ "subject": "ann", "labels": { "job": "1" } }), "pay").await;
    turn(&owner, "a", json!({ "subject": "ann", "labels": { "job": "1" } }), "hi").await;
    turn(&owner, "b", json!({ "subject": "bob", "labels": { "job": "1", "part": "2" } }), "pay").await;
    turn(&owner, "c", json!({ "labels": { "job": "2" } }), "hi").await;

    for ((query, expected), mut stream) in queries.into_iter().zip(streams) {
        assert_eq!(brief(&take(&mut stream, expected.len()).await), expected, "{query}");
        assert_eq!(brief(&notices(&owner, query).await.0), expected);
    }
    assert_eq!(notices(&owner, json!({ "fromNow": true })).await.0.len(), 0);
    let bad = owner.try_call("ListNotices", json!({ "query": { "afterCursor": "yesterday" } })).await;
    assert_refused(bad, Code::InvalidArgument, "after_cursor");
}

#[tokio::test]
async fn a_commit_that_finishes_late_is_not_skipped_and_another_long_transaction_delays_nothing() {
    let cluster = builder(&Gate::new()).config(r#"admission.heartbeat_interval = "100ms""#).start().await;
    let client = client(&cluster);
    let mut bystander = cluster.db.pool.begin().await.unwrap();
    sqlx::raw_sql("CREATE TABLE other AS SELECT 1").execute(&mut *bystander).await.unwrap();
    let mut stream = follow(&client, json!({})).await;
    turn(&client, "first", json!({}), "hi").await;
    assert_eq!(brief(&take(&mut stream, 1).await), ["first INPUT_ENDED"]);

    let mut slow = cluster.db.pool.begin().await.unwrap();
    sqlx::raw_sql(ADD_NOTICE).execute(&mut *slow).await.unwrap();
    turn(&client, "overtaking", json!({}), "hi").await;
    // A reader that went by ids alone would be past the slow commit by the time that these heartbeats have come.
    for _ in 0..8 {
        assert_eq!(stream.next().await.unwrap()["notices"], Value::Null);
    }
    slow.commit().await.unwrap();

    assert_eq!(brief(&take(&mut stream, 2).await), ["- INPUT_ENDED", "overtaking INPUT_ENDED"]);
}

#[tokio::test]
async fn a_reader_that_was_away_catches_up_past_what_a_pod_remembers() {
    let cluster = builder(&Gate::new()).start().await;
    let client = client(&cluster);
    let (_, start) = notices(&client, json!({})).await;
    let mut present = follow(&client, json!({ "fromNow": true })).await;
    let many = ADD_NOTICE.replace("VALUES (", "SELECT ").replace("'')", "'' FROM generate_series(1, 20000)");
    cluster.db.execute(&many).await;
    turn(&client, "last", json!({}), "hi").await;

    let mut returning = follow(&client, json!({ "afterCursor": start })).await;
    let all = take(&mut returning, 20_001).await;
    assert!(all.is_sorted_by(|a, b| a["cursor"].as_str() < b["cursor"].as_str()));
    assert_eq!(brief(&all[20_000..]), ["last INPUT_ENDED"]);
    assert_eq!(take(&mut present, 20_001).await, all);
}

#[tokio::test]
async fn a_cursor_survives_a_dump_and_restore_and_one_from_after_the_dump_is_refused() {
    let (original, restored) = (builder(&Gate::new()).start().await, builder(&Gate::new()).admissions(0));
    let restored = restored.runners(0).recoveries(0).empty_database().start().await;
    let first = client(&original);
    turn(&first, "read", json!({}), "hi").await;
    let (_, cursor) = notices(&first, json!({})).await;
    turn(&first, "unread", json!({}), "hi").await;
    let programs =
        &original.db.column::<String>("SELECT setting FROM pg_config WHERE name = 'BINDIR'").await[0];
    let mut copy = Command::new("sh");
    copy.args(["-c", r#""$0/pg_dump" "$1" | "$0/psql" -q -v ON_ERROR_STOP=1 "$2""#, programs]);
    let output =
        Process::spawn("dump", copy.args([&original.db.direct_url, &restored.db.direct_url])).output().await;
    assert!(output.status.success(), "{}", output.stderr);
    turn(&first, "lost", json!({}), "hi").await;
    let (_, lost) = notices(&first, json!({})).await;

    restored.add("runner").await;
    let second = Client::of(&restored.add("admission").await);
    let from_the_future =
        async || second.try_call("ListNotices", json!({ "query": { "afterCursor": lost } })).await;
    assert_refused(from_the_future().await, Code::OutOfRange, "restored");
    turn(&second, "new", json!({}), "hi").await;

    assert_eq!(
        brief(&notices(&second, json!({ "afterCursor": cursor })).await.0),
        ["unread INPUT_ENDED", "new INPUT_ENDED"]
    );
    assert_refused(from_the_future().await, Code::OutOfRange, "restored");
}

#[tokio::test]
async fn a_cursor_from_before_the_oldest_notice_is_an_error_and_one_at_the_end_stays_good() {
    let cluster = builder(&Gate::new()).config(r#"retention.notices = "30s""#).start().await;
    let client = client(&cluster);
    let (_, old) = notices(&client, json!({})).await;
    turn(&client, "old", json!({}), "hi").await;
    cluster.db.execute("UPDATE notices SET created_at = created_at - interval '1 day'").await;
    let (_, current) = notices(&client, json!({})).await;
    eventually("the feed to be cut", async || cluster.db.count("notices").await == 0).await;
    turn(&client, "new", json!({}), "hi").await;

    for rpc in ["ListNotices", "FollowFeed"] {
        let refusal = client.try_call(rpc, json!({ "query": { "afterCursor": old } })).await.unwrap_err();
        assert_eq!(reason_of(&refusal), Some(ErrorReason::CursorExpired), "{refusal}");
    }
    for query in [json!({}), json!({ "afterCursor": current })] {
        assert_eq!(brief(&notices(&client, query).await.0), ["new INPUT_ENDED"]);
    }
}

#[tokio::test]
async fn a_quarantine_leaves_a_notice_even_if_the_log_is_unreadable() {
    let cluster = builder(&Gate::new()).runners(0).start().await;
    let client = client(&cluster);
    client.prompt("s", "hi").await;
    cluster.db.execute("UPDATE sessions SET cached_state = ''; UPDATE log SET events = 'broken'").await;
    let mut stream = follow(&client, json!({})).await;
    cluster.add("runner").await;

    assert_eq!(brief(&take(&mut stream, 1).await), ["s SESSION_QUARANTINED"]);
}

#[tokio::test]
async fn an_open_stream_ends_when_the_database_goes_back() {
    let cluster = builder(&Gate::new()).start().await;
    let client = client(&cluster);
    let mut stream = follow(&client, json!({})).await;
    for _ in 0..2 {
        cluster.db.execute(ADD_NOTICE).await;
        take(&mut stream, 1).await;
    }
    cluster.db.execute("SELECT setval('notice_ids', 1); DELETE FROM notices WHERE id = 2").await;

    assert_eq!(reason_of(&stream.until_error().await), Some(ErrorReason::CursorOutOfRange));
}
