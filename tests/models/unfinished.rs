//! Replies that are no answer: empty, cut, filtered, paused or malformed.

use rewake_session::MAX_CORRECTIONS;

use super::support::*;
use crate::harness::*;

const TRIES: usize = MAX_CORRECTIONS as usize + 1;

fn cut(text: &str) -> Completion {
    Completion::say(text).finish(Finish::Length)
}

#[tokio::test]
async fn a_cut_reply_goes_on_in_the_same_message_and_streams_once() {
    let replies = [cut("on no account"), cut(" delete"), Completion::say(" it."), Completion::say("ok")];
    let cluster = replying_in_each_format(replies).start().await;
    for api in APIS {
        let session = session_on(&cluster, api).await;
        let printed = cluster.cli(&["prompt", "--session", api, "how?"]).await;

        assert_eq!(printed.stdout, "on no account delete it.", "{api}");
        assert_eq!(session.texts().await, ["how?", "on no account delete it."]);
        let asked = last_request(&cluster);
        assert_eq!(asked.assistant_turns()[0].text, "on no account delete");
        assert!(asked.last_user_text().contains("Go on"));
        let indices: Vec<_> =
            events_of!(session.events().await, PartFinished).iter().map(|it| it.index).collect();
        assert_eq!(indices, [0, 1, 2]);
        session.ask("thanks").await;
        assert_eq!(last_request(&cluster).user_texts(), ["how?", "thanks"]);
    }
}

#[tokio::test]
async fn the_rest_of_a_cut_reply_streams_live_and_is_kept_by_an_interrupt() {
    let gate = Gate::new();
    let cluster = Cluster::with_completions([cut("one"), Completion::say(" two").wait(&gate)]).start().await;
    let session = cluster.session("s").await;
    session.prompt("count").await;
    gate.reached().soon().await;

    let rewake_api::v1::subscribe_response::Kind::Delta(delta) = session.subscribe().await.next().await
    else {
        panic!("the text so far comes first");
    };
    session.interrupt().await;

    assert_eq!((delta.attempt, delta.index, delta.text.as_str()), (2, 1, " two"));
    assert_eq!(session.wait().await.message.unwrap().text(), "one two");
}

#[tokio::test]
async fn a_reply_that_never_ends_fails_and_keeps_its_text() {
    let cluster = Cluster::with_completions([cut("more ")]).start().await;
    let session = cluster.session("s").await;

    assert_eq!(failure(&session, "talk").await.reason(), ErrorReason::ModelReplyCut);
    assert_eq!(session.wait().await.message.unwrap().text(), "more ".repeat(TRIES));
}

#[tokio::test]
async fn a_reply_does_not_go_on_past_the_operators_cap() {
    let config = "providers.local.models = { keyed.max_output_tokens = 50, in-body.body.max_tokens = 50 }";
    let cluster = Cluster::with_completions([cut("half")]).config(config).start().await;
    for (earlier, model) in ["keyed", "in-body"].into_iter().enumerate() {
        let session = cluster.session(model).await;
        switch(&session, "local", model).await;

        assert_eq!(failure(&session, "talk").await.reason(), ErrorReason::ModelReplyCut);
        assert_eq!(session.texts().await, ["talk", "half"]);
        assert_eq!(cluster.model.requests().count(), earlier + 1);
    }
}

#[tokio::test]
async fn a_reply_that_goes_on_stays_within_the_size_of_a_message() {
    let cluster = Cluster::with_completions([cut(&"word ".repeat(300_000))]).start().await;
    let session = cluster.session("s").await;

    assert_eq!(failure(&session, "talk").await.reason(), ErrorReason::ModelReplyTooLarge);
    assert_eq!(session.wait().await.message.unwrap().text().len(), 1_500_000);
}

#[tokio::test]
async fn structured_output_is_judged_whole_after_a_cut() {
    let cluster = Cluster::with_completions([cut(r#"{"age":"#), Completion::say("7}")]).start().await;
    let session = cluster.session("s").await;
    let output_schema = r#"{"type":"object","required":["age"]}"#.into();
    let prompt = Some(v1::Prompt { text: "age?".into(), output_schema, ..Default::default() });

    let end = run(&session, v1::PromptRequest { prompt, ..session.request("") }).await;

    assert_eq!(end.structured_output, r#"{"age":7}"#);
}

#[tokio::test]
async fn a_paused_reply_goes_on_even_under_a_cap() {
    let pause = json!({"type": "message_delta", "delta": {"stop_reason": "pause_turn"}});
    let ending = format!("data: {pause}\n\ndata: {}\n\n", json!({"type": "message_stop"}));
    let cluster =
        replying_in_each_format([Completion::say("Searching.").raw(ending), Completion::say(" Found.")]);
    let cluster = cluster.config("providers.anthropic.max_output_tokens = 500").start().await;

    assert_eq!(session_on(&cluster, "anthropic").await.ask("find").await, "Searching. Found.");
}

#[tokio::test]
async fn an_empty_reply_is_asked_for_again() {
    let replies = [
        Completion::new(),
        Completion::new().reasoning("hm"),
        Completion::say(" \n"),
        Completion::say("there"),
    ];
    let cluster = replying_in_each_format(replies).start().await;
    for api in APIS {
        let session = session_on(&cluster, api).await;

        assert_eq!(session.ask("hello?").await, "there", "{api}");
        assert!(last_request(&cluster).user_texts().concat().contains("empty"));
        assert_eq!(session.messages().await.len(), 2);
    }
}

#[tokio::test]
async fn a_model_that_stays_silent_fails_the_turn() {
    let cluster = Cluster::with_completions([Completion::new()]).start().await;

    let error = failure(&cluster.session("s").await, "hello?").await;

    assert_eq!((error.reason(), cluster.model.requests().count()), (ErrorReason::ModelReplyEmpty, TRIES));
}

#[tokio::test]
async fn a_filtered_reply_fails_with_its_text_and_runs_no_call() {
    let reply = Completion::say("First,").call("effect", "{}").finish(Finish::ContentFilter);
    let cluster =
        replying_in_each_format([reply]).fixed_tool("effect", ToolResponse::ok("done")).start().await;
    for api in APIS {
        let session = session_on(&cluster, api).await;

        assert_eq!(failure(&session, "how?").await.reason(), ErrorReason::ModelFiltered, "{api}");
        assert_eq!(session.texts().await, ["how?", "First,"]);
    }
    assert_eq!(cluster.tools.calls().count(), 0);
}

#[tokio::test]
async fn no_call_of_a_cut_reply_runs_and_the_model_is_told_why() {
    let both =
        Completion::new().call("effect", r#"{"n":1}"#).call("effect", r#"{"n":"#).finish(Finish::Length);
    let replies = [both, Completion::new().call("effect", r#"{"n":3}"#), Completion::say("saved")];
    let cluster =
        replying_in_each_format(replies).fixed_tool("effect", ToolResponse::ok("done")).start().await;
    for api in APIS {
        assert_eq!(session_on(&cluster, api).await.ask("save").await, "saved", "{api}");

        let asked = last_request(&cluster);
        assert!(asked.tool_results()[..2].iter().all(|result| result.contains("output limit")), "{api}");
    }
    assert_eq!(cluster.tools.calls().count(), APIS.len());
}

#[tokio::test]
async fn calls_that_are_cut_again_and_again_fail_the_turn() {
    let reply = Completion::new().call("effect", r#"{"n":"#).finish(Finish::Length);
    let cluster =
        Cluster::with_completions([reply]).fixed_tool("effect", ToolResponse::ok("done")).start().await;

    let error = failure(&cluster.session("s").await, "save").await;

    assert_eq!((error.reason(), cluster.model.requests().count()), (ErrorReason::ModelReplyCut, TRIES));
}

#[tokio::test]
async fn a_complaint_about_a_malformed_call_goes_back_to_the_model_a_bounded_number_of_times() {
    let complaint =
        Completion::error(400, "Failed to call a function. Please adjust your prompt. (tool_use_failed)");
    let cluster =
        Cluster::with_completions([complaint.clone(), Completion::say("ok"), complaint]).start().await;
    let session = cluster.session("s").await;

    assert_eq!(session.ask("go").await, "ok");
    assert!(last_request(&cluster).user_texts().concat().contains("Failed to call a function"));
    assert_eq!(failure(&session, "again").await.reason(), ErrorReason::ModelMalformedCall);
    assert_eq!(cluster.model.requests().count(), 2 + TRIES);
}

#[tokio::test]
async fn a_model_that_starts_again_instead_of_going_on_is_not_heard_twice() {
    let cluster = Cluster::with_completions([cut("One two three"), Completion::say("One two three four.")])
        .start()
        .await;

    assert_eq!(cluster.session("s").await.ask("count").await, "One two three four.");
}
