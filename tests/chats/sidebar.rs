//! Titles, labels, and lists by activity.

use super::*;

async fn title(client: &Client, id: &str) -> Value {
    client.call("GetSession", json!({ "sessionId": id })).await["title"].clone()
}

#[tokio::test]
async fn a_title_is_the_start_of_the_first_prompt_unless_it_is_set() {
    let cluster = builder(&Gate::new()).start().await;
    let client = client(&cluster);
    turn(&client, "at-once", &format!("  Plan\0 a\ntrip {}", "é".repeat(100))).await;
    client.call("CreateSession", json!({ "sessionId": "given", "title": "Given" })).await;
    for (id, text) in [("later", "first"), ("later", "second"), ("given", "first")] {
        client.prompt(id, text).await;
    }
    client.call("ForkSession", json!({ "sessionId": "later", "forkSessionId": "fork" })).await;

    assert_eq!(title(&client, "at-once").await, format!("Plan a trip {}…", "é".repeat(48)));
    assert_eq!(
        [title(&client, "later").await, title(&client, "given").await, title(&client, "fork").await],
        ["first", "Given", "first"]
    );
    assert_eq!(
        client.call("UpdateSession", json!({ "sessionId": "later", "title": "Mine" })).await["title"],
        "Mine"
    );
    let refusal =
        client.try_call("UpdateSession", json!({ "sessionId": "later", "title": "two\nlines" })).await;
    assert_refused(refusal, Code::InvalidArgument, "title");
}

#[tokio::test]
async fn labels_that_change_at_once_are_all_kept_and_lists_and_the_feed_follow_them() {
    let cluster = builder(&Gate::new()).start().await;
    let client = client(&cluster);
    client.call("CreateSession", json!({ "sessionId": "s", "labels": { "old": "1" } })).await;
    let set = |key: &str| {
        client.call(
            "UpdateSession",
            json!({ "sessionId": "s", "setLabels": { key: "1" }, "removeLabels": ["old"] }),
        )
    };
    tokio::join!(set("a"), set("b"), set("c"));
    turn(&client, "s", "hi").await;

    let labels = json!({ "a": "1", "b": "1", "c": "1" });
    assert_eq!(
        client.call("ListSessions", json!({ "labels": labels })).await["sessions"][0]["labels"],
        labels
    );
    for (labels, count) in [(labels, 1), (json!({ "old": "1" }), 0)] {
        assert_eq!(
            items(&client.call("ListNotices", json!({ "query": { "labels": labels } })).await["notices"])
                .len(),
            count
        );
    }
}

#[tokio::test]
async fn a_list_by_activity_has_the_last_prompted_first_on_every_page() {
    let cluster = builder(&Gate::new()).start().await;
    let client = client(&cluster);
    for id in ["a", "b", "c", "d", "b", "a"] {
        client.prompt(id, "hi").await;
    }

    let ids = pages(&client, json!({ "byActivity": true, "pageSize": 1 })).await.concat();
    assert_eq!(ids, ["a", "b", "d", "c"]);
}
