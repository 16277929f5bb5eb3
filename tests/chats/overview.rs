//! What a console asks of the API: counts, searches, and the context of an earlier step.

use super::*;

async fn ids(client: &Client, filter: Value) -> Vec<Value> {
    session_ids(&client.call("ListSessions", filter).await)
}

#[tokio::test]
async fn each_count_of_the_overview_has_a_list_of_that_length() {
    let gate = Gate::new();
    let cluster = builder(&gate).start().await;
    let client = client(&cluster);
    for (id, text) in [("a", "Plan a Trip"), ("b", "hi"), ("asks", "refund"), ("waits", "down")] {
        turn(&client, id, text).await;
    }
    client.call("SwitchAgent", json!({ "sessionId": "b", "agent": "internal" })).await;
    client.prompt("runs", "hold").await;
    gate.reached().soon().await;

    let overview = client.call("GetOverview", json!({ "byDay": true })).await;
    let answered = items(&overview["periods"])
        .iter()
        .map(|it| it["answered"].as_str().map_or(0, |count| count.parse::<i64>().unwrap()))
        .sum::<i64>();
    assert_eq!((answered, &overview["providers"]), (2, &json!(["local"])));
    assert!(
        items(&overview["parked"]).contains(&json!({ "reason": "WAIT_REASON_REPLY", "sessions": "1" })),
        "{overview}"
    );
    assert_eq!(ids(&client, json!({ "waitsFor": "WAIT_REASON_REPLY" })).await, ["asks"]);
    assert_eq!(ids(&client, json!({ "search": "a trip" })).await, ["a"]);
    assert_eq!(ids(&client, json!({ "search": "WAI", "byActivity": true })).await, ["waits"]);
    assert_eq!(ids(&client, json!({ "search": "%" })).await, [""; 0]);
    assert_eq!(ids(&client, json!({ "agent": "internal" })).await, ["b"]);
    let since = client.call("GetSession", json!({ "sessionId": "waits" })).await["activeTime"].clone();
    for by_activity in [false, true] {
        let filter = json!({ "activeStartTime": since, "byActivity": by_activity });
        assert_eq!(ids(&client, filter).await, ["runs", "waits"]);
    }
    let runners =
        Client::of(&cluster.recovery(0)).call("Recovery/GetStatus", json!({})).await["runnerStatuses"]
            .clone();
    assert!(
        runners[0]["url"] == cluster.runner(0).url() && runners[0]["sessions"].as_i64() >= Some(1),
        "{runners}"
    );
}

#[tokio::test]
async fn a_search_goes_on_past_more_sessions_than_one_page_looks_at() {
    let cluster = builder(&Gate::new()).runners(0).recoveries(0).start().await;
    let client = client(&cluster);
    for id in ["oldest", "old"] {
        client.call("CreateSession", json!({ "sessionId": id, "title": "A needle" })).await;
    }
    let haystack = "INSERT INTO sessions (tenant, id, subject, labels, context, seq, status, cached_state)
                    SELECT 'default', n, '', '{}', '{}', 1, 'idle', '' FROM generate_series(1, 100000) AS n;
                    UPDATE sessions SET active_at = '2020-01-01' WHERE title <> '';
                    ANALYZE sessions";
    cluster.db.execute(haystack).await;

    let long_ago = json!({ "activeEndTime": "2021-01-01T00:00:00Z", "includeChildren": true });
    for filter in [json!({ "search": "needle" }), long_ago] {
        let pages = pages(&client, filter).await;
        assert!(pages[0].is_empty(), "{pages:?}");
        assert_eq!(pages.concat(), ["old", "oldest"]);
    }
}

#[tokio::test]
async fn a_search_finds_each_match_once_wherever_its_slices_and_pages_end() {
    let cluster = builder(&Gate::new()).runners(0).recoveries(0).start().await;
    let client = client(&cluster);
    client.call("CreateSession", json!({ "sessionId": "s" })).await;
    let needles = [12_000, 7_002, 7_001, 7_000, 2_001, 1].map(|n| n.to_string());
    let haystack = format!(
        "INSERT INTO sessions (tenant, id, subject, labels, context, seq, status, cached_state, title)
         SELECT tenant, n, subject, labels, context, seq, status, cached_state,
                CASE WHEN n IN ({}) THEN 'needle' ELSE 'hay' END
         FROM sessions, generate_series(1, 12000) AS n ORDER BY n;
         ANALYZE sessions",
        needles.join(",")
    );
    cluster.db.execute(&haystack).await;

    for (size, by_activity) in [(1, false), (2, true), (3, false), (4, true), (100, false)] {
        let pages =
            pages(&client, json!({ "search": "needle", "pageSize": size, "byActivity": by_activity })).await;
        assert!(pages.iter().all(|page| page.len() <= size), "{pages:?}");
        assert_eq!(pages.concat(), needles);
    }
}

#[tokio::test]
async fn the_context_of_a_step_is_what_its_model_was_sent_whatever_came_later() {
    let cluster = builder(&Gate::new()).config("agents.default.system = 'Be kind.'").start().await;
    let (client, session) = (client(&cluster), Session::at(&cluster.admission(0), "s"));
    turn(&client, "s", "a").await;
    let step = turn(&client, "s", "b").await["message"]["id"].clone();
    client.call("Compact", json!({ "sessionId": "s" })).await;
    session.wait().await;
    let edit = json!({ "prompt": { "sessionId": "s", "replacesMessageId": step, "prompt": { "text": "B" } }, "untilOutcome": true });
    let later = outcome(&client, "PromptAndSubscribe", edit).await["message"]["id"].clone();

    for (message_id, texts) in [(step, ["a", "a", "b"]), (later, ["a", "a", "B"])] {
        let request = v1::GetContextRequest {
            session_id: "s".into(),
            message_id: message_id.as_str().unwrap().into(),
            ..Default::default()
        };
        let context = session.client().get_context(request).await.unwrap().into_inner();
        assert_eq!(
            (context.system.as_str(), context.messages.iter().map(MessageExt::text).collect::<Vec<_>>()),
            ("Be kind.", texts.map(String::from).into())
        );
    }
}
