//! A stream that ends by itself, with its input's outcome.

use super::*;

#[tokio::test]
async fn the_last_message_is_what_wait_returns_and_the_same_call_again_re_attaches() {
    let gate = Gate::new();
    let cluster = builder(&gate).admissions(2).start().await;
    let (client, mut request) = (client(&cluster), prompting("s", "hold"));
    request["prompt"]["inputId"] = "m1".into();
    let mut first = client.open("PromptAndSubscribe", request.clone()).await.unwrap();
    first.until("so far").await;
    let mut again =
        Client::of(&cluster.admission(1)).open("PromptAndSubscribe", request.clone()).await.unwrap();
    again.until("so far").await;
    gate.open();

    let waited = client.call("Wait", json!({ "sessionId": "s", "inputId": "m1" })).await;
    assert_eq!(answer(&waited), "so far");
    for stream in [first, again] {
        assert_eq!(to_the_end(stream).await.pop().unwrap()["outcome"], waited);
    }
    turn(&client, "s", "later").await;
    let replayed = to_the_end(client.open("PromptAndSubscribe", request).await.unwrap()).await;
    assert_eq!(replayed.last().unwrap()["outcome"], waited);
    assert!(!json!(replayed).to_string().contains("later"));
    let end = client.call("GetSession", json!({ "sessionId": "s" })).await["lastSeq"].clone();
    let past_it = json!({ "sessionId": "s", "inputId": "m1", "afterSeq": end, "untilOutcome": true });
    assert_eq!(outcome(&client, "Subscribe", past_it).await, waited);
    assert_eq!(cluster.model.requests().count(), 2);
}

#[tokio::test]
async fn it_ends_when_the_input_cannot_go_on_without_someone() {
    let cluster = builder(&Gate::new()).start().await;
    let client = client(&cluster);

    let parked = turn(&client, "asks", "refund").await;
    assert_eq!([&parked["outcome"], &parked["requests"][0]["tool"]], ["OUTCOME_NEEDS_REPLY", "refund"]);
    client.call("Reply", json!({ "sessionId": "asks", "requestId": parked["requests"][0]["id"], "reply": { "approve": {} } })).await;
    assert_eq!(
        answer(&outcome(&client, "Subscribe", json!({ "sessionId": "asks", "untilOutcome": true })).await),
        "done"
    );

    assert_eq!(turn(&client, "waits", "down").await["outcome"], "OUTCOME_OUTAGE");

    let mut running = client.open("PromptAndSubscribe", prompting("stopped", "hold")).await.unwrap();
    running.until("so far").await;
    let pending = client.open("PromptAndSubscribe", prompting("stopped", "and this")).await.unwrap();
    client.call("Interrupt", json!({ "sessionId": "stopped" })).await;
    let (running, pending) =
        (to_the_end(running).await.pop().unwrap(), to_the_end(pending).await.pop().unwrap());
    assert_eq!([&running["outcome"]["outcome"], &pending["outcome"]["outcome"]], ["OUTCOME_INTERRUPTED"; 2]);
    assert_eq!((answer(&running["outcome"]), &pending["outcome"]["message"]), ("so far", &Value::Null));

    let mut held = prompting("held", "hi");
    held["prompt"]["resume"] = false.into();
    assert_eq!(outcome(&client, "PromptAndSubscribe", held).await["outcome"], "OUTCOME_IDLE");

    let unknown = json!({ "sessionId": "asks", "inputId": "nothing", "untilOutcome": true });
    assert_refused(client.try_call("Subscribe", unknown).await, Code::NotFound, "nothing");
}
