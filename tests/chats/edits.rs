//! Editing a prompt, and asking for another answer.

use super::*;

/// With no text, it asks for another answer.
fn replacing(message: &str, id: &str, text: Option<&str>) -> Value {
    let prompt = json!({ "sessionId": "s", "inputId": id, "replacesMessageId": message, "prompt": text.map(|text| json!({ "text": text })) });
    json!({ "prompt": prompt, "untilOutcome": true })
}

async fn replace(client: &Client, message: &str, id: &str, text: Option<&str>) -> String {
    answer(&outcome(client, "PromptAndSubscribe", replacing(message, id, text)).await).into()
}

/// Each text is its input's id too. Returns the last outcome.
async fn say(client: &Client, texts: &[&str]) -> Value {
    let mut last = Value::Null;
    for text in texts {
        let mut request = prompting("s", text);
        request["prompt"]["inputId"] = (*text).into();
        last = outcome(client, "PromptAndSubscribe", request).await;
    }
    last
}

#[tokio::test]
async fn an_edit_drops_what_followed_from_the_transcript_and_the_context_and_nothing_from_the_log() {
    let cluster = builder(&Gate::new()).config("agents.default.system = 'Be kind.'").start().await;
    let (client, session) = (client(&cluster), Session::at(&cluster.admission(0), "s"));
    let dropped = say(&client, &["a", "b", "c"]).await["message"].clone();
    let log = session.events().await;

    assert_eq!(replace(&client, "b", "b2", Some("B")).await, "a+B");
    assert_eq!(replace(&client, "b", "b2", Some("B")).await, "a+B", "a retry");
    assert_refused(
        client.try_call("PromptAndSubscribe", replacing("c", "stale", None)).await,
        Code::AlreadyExists,
        "replaced since",
    );
    assert_eq!(answer(&say(&client, &["d"]).await), "a+B+d");
    assert_eq!(session.texts().await, ["a", "a", "B", "a+B", "d", "a+B+d"]);
    assert_eq!(session.events().await[..log.len()], log);
    assert_eq!(
        client.call("GetMessage", json!({ "sessionId": "s", "messageId": dropped["id"] })).await,
        dropped
    );

    // A runner that has nothing in memory, a state that is folded afresh, and forks of either branch.
    cluster.restart(&cluster.runner(0)).await;
    cluster.db.execute("UPDATE sessions SET cached_state = ''").await;
    assert_eq!(answer(&say(&client, &["e"]).await), "a+B+d+e");
    for (fork, message, expected) in
        [("new", json!(""), "a+B+d+e+f"), ("old", dropped["id"].clone(), "a+b+c+f")]
    {
        client
            .call("ForkSession", json!({ "sessionId": "s", "forkSessionId": fork, "messageId": message }))
            .await;
        assert_eq!(answer(&turn(&client, fork, "f").await), expected);
    }
    assert_eq!(replace(&client, "a", "a2", Some("A")).await, "A");
    assert!(cluster.model.requests().all().iter().all(|request| request.system == "Be kind."));
    assert_eq!(cluster.model.requests().count(), 9);
}

#[tokio::test]
async fn another_answer_repeats_the_prompt_with_its_files_whichever_message_is_named() {
    let cluster = builder(&Gate::new()).start().await;
    let (client, session) = (client(&cluster), Session::at(&cluster.admission(0), "s"));
    say(&client, &["a"]).await;
    let prompt = json!({ "text": "b", "files": [{ "uri": "data:text/plain,attached" }] });
    client.call("Prompt", json!({ "sessionId": "s", "inputId": "b", "prompt": prompt })).await;
    let first = session.wait_for("b").await.message.unwrap();
    assert!(first.text().contains("attached"));

    for (named, id) in [(first.id.as_str(), "b2"), ("b", "b3"), ("b3", "b4")] {
        assert_eq!(replace(&client, named, id, None).await, first.text());
        let messages = session.messages().await;
        assert_eq!((messages.len(), messages[2].id.as_str()), (4, id));
    }
    assert_refused(
        client.try_call("PromptAndSubscribe", replacing("nothing", "x", None)).await,
        Code::NotFound,
        "nothing",
    );
}

#[tokio::test]
async fn an_edit_from_before_a_summary_has_the_whole_history_again() {
    let cluster = builder(&Gate::new()).start().await;
    let (client, session) = (client(&cluster), Session::at(&cluster.admission(0), "s"));
    say(&client, &["a", "b", "c"]).await;
    assert_eq!(replace(&client, "c", "c2", Some("C")).await, "a+b+C");
    say(&client, &["d"]).await;
    client.call("Compact", json!({ "sessionId": "s" })).await;
    session.wait().await;
    assert!(answer(&say(&client, &["e"]).await).contains("gist"));

    assert!(replace(&client, "e", "e2", Some("E")).await.contains("gist"));
    assert_eq!(replace(&client, "d", "d2", Some("D")).await, "a+b+C+D");
    assert_eq!(answer(&say(&client, &["f"]).await), "a+b+C+D+f");
}

#[tokio::test]
async fn an_edit_and_a_fork_weigh_what_they_keep_on_either_side_of_a_summary() {
    let cluster = Cluster::with_model(|_| Completion::say("ok")).start().await;
    let (client, session) = (client(&cluster), Session::at(&cluster.admission(0), "s"));
    say(&client, &["a"]).await;
    let file = json!({ "uri": format!("data:text/plain,{}", "y".repeat(5000)) });
    let long = json!({ "text": "x".repeat(200_000), "files": [file] });
    client.call("Prompt", json!({ "sessionId": "s", "inputId": "long", "prompt": long })).await;
    session.wait().await;
    say(&client, &["b", "c"]).await;
    client.call("Compact", json!({ "sessionId": "s" })).await;
    session.wait().await;
    // In whole 10,000 bytes of text, and bytes of files.
    let weight = async |session: &str, kind: &str| {
        let events = client.events(session).await;
        let event = &events.iter().rfind(|event| !event[kind].is_null()).unwrap()[kind];
        let bytes = |field: &str| event[field].as_str().map_or(0, |it| it.parse::<u64>().unwrap());
        (bytes("textBytes") / 10_000, bytes("fileBytes"))
    };

    for (message, kept) in [("b", (20, 5000)), ("a", (0, 0))] {
        let fork = format!("at-{message}");
        client
            .call("ForkSession", json!({ "sessionId": "s", "forkSessionId": fork, "messageId": message }))
            .await;
        assert_eq!(weight(&fork, "forked").await, kept);
    }
    for (parent, kept) in [("at-b", (20, 5000)), ("s", (0, 0))] {
        let fork = format!("all-of-{parent}");
        client.call("ForkSession", json!({ "sessionId": parent, "forkSessionId": fork })).await;
        assert_eq!(weight(&fork, "forked").await, kept, "{parent}");
    }
    for (message, kept) in [("b", (20, 5000)), ("long", (0, 0))] {
        replace(&client, message, &format!("{message}2"), Some("hi")).await;
        assert_eq!(weight("s", "rewound").await, kept);
    }
}

#[tokio::test]
async fn an_edit_waits_for_no_runner_and_cancels_requests_and_prompts_that_never_ran() {
    let gate = Gate::new();
    let cluster = builder(&gate).start().await;
    let (client, session) = (client(&cluster), Session::at(&cluster.admission(0), "s"));
    say(&client, &["a", "refund"]).await;
    assert_eq!(replace(&client, "refund", "b", Some("b")).await, "a+b");
    assert_eq!(session.requests().await[0].state(), v1::RequestState::Cancelled);

    session.prompt("hold").await;
    gate.reached().soon().await;
    let never_ran = session.prompt("too soon").await;
    assert_refused(
        client.try_call("PromptAndSubscribe", replacing("a", "x", None)).await,
        Code::FailedPrecondition,
        "running",
    );
    session.interrupt().await;
    session.wait().await;

    assert_eq!(replace(&client, &never_ran, "c", Some("c")).await, "a+b+hold+c");
    assert_eq!(session.input(&never_ran).await.state(), InputState::Cancelled);
}

#[tokio::test]
async fn editing_a_prompt_that_never_ran_keeps_an_earlier_one_that_ran_after_its_admission() {
    let cluster = builder(&Gate::new()).runners(0).start().await;
    let (client, session) = (client(&cluster), cluster.session("s").await);
    let (first, second) = (session.prompt("a").await, session.queue("b").await);
    client.call("CancelInput", json!({ "sessionId": "s", "inputId": second })).await;
    cluster.add("runner").await;
    session.answer(&first).await;

    assert_eq!(replace(&client, &second, "c", Some("c")).await, "a+c");
}
