//! What a later request repeats of earlier replies. The scripted model refuses what a provider would.

use v1::{DeltaKind, part};

use super::support::*;
use crate::harness::*;

/// Thinks, calls a tool as `call_0`, thinks again and answers.
fn thinker() -> Builder {
    let script = |request: &ModelRequest| match request {
        _ if is_summary(request) => Completion::say("They talked."),
        _ if request.follows_tool() => Completion::new().signed_reasoning("Got it.").text("done"),
        _ => {
            Completion::new().signed_reasoning("I need the tool.").call("look", json!({ "n": request.index }))
        }
    };
    with_formats(Cluster::with_model(script)).tool("look", |call| ToolResponse::ok(call.body.clone()))
}

/// The reasoning that the newest request carried with a signature.
fn signed(cluster: &Cluster) -> Vec<String> {
    last_request(cluster).signed.iter().map(|reasoning| reasoning.text.clone()).collect()
}

#[tokio::test]
async fn reasoning_is_streamed_and_stored_with_its_end() {
    let gates = APIS.map(|_| Gate::new());
    let replies = gates
        .each_ref()
        .map(|gate| Completion::new().reasoning("Let me ").wait(gate).reasoning("think.").text("42"));
    let cluster = with_formats(Cluster::with_completions(replies)).start().await;
    for (api, gate) in APIS.into_iter().zip(gates) {
        let session = session_on(&cluster, api).await;
        let mut subscription = session.subscribe().await;
        session.prompt("go").await;
        subscription.until_streamed(DeltaKind::Reasoning, "Let me ").await;
        gate.open();
        subscription.until_turn_ends().await;
        let parts = session.messages().await[1].assistant().parts.clone();
        let kinds: Vec<_> = parts.iter().flat_map(|part| part.kind.clone()).collect();
        assert_eq!(kinds, [part::Kind::Reasoning("Let me think.".into()), part::Kind::Text("42".into())]);
        let finished = events_of!(subscription.events, PartFinished).into_iter().flat_map(|it| it.part);
        assert_eq!(finished.collect::<Vec<_>>(), parts);
    }
}

#[tokio::test]
async fn signatures_go_back_unchanged_also_from_another_runner() {
    let cluster = thinker().start().await;
    for api in APIS {
        let session = session_on(&cluster, api).await;
        session.ask("one").await;
        assert_eq!(signed(&cluster), ["I need the tool."], "{api}");
        cluster.restart(&cluster.runner(0)).await;
        session.ask("two").await;
        assert_eq!(signed(&cluster), ["I need the tool.", "Got it.", "I need the tool."], "{api}");
    }
}

#[tokio::test]
async fn after_a_switch_each_model_gets_only_its_own_signatures() {
    let cluster = thinker().start().await;
    let session = cluster.session("s").await;
    for own in [1, 3] {
        for (api, model) in APIS.into_iter().flat_map(|api| [(api, "small"), (api, "large")]) {
            switch(&session, api, model).await;
            assert_eq!(session.ask("go").await, "done");
            assert_eq!(signed(&cluster).len(), own, "{api}/{model}");
        }
    }
}

#[tokio::test]
async fn no_signature_crosses_a_compaction() {
    let cluster = thinker().config(&for_each_provider("context_window = 8000")).start().await;
    for api in APIS {
        let session = session_on(&cluster, api).await;
        session.ask(&"long ".repeat(2000)).await;
        session.ask("kept").await;
        compact(&session).await;
        assert!(is_summary(&last_request(&cluster)) && signed(&cluster).is_empty());
        session.ask("warm").await;
        assert!(last_request(&cluster).user_texts().contains(&"kept"));
        assert_eq!(signed(&cluster), ["I need the tool."], "{api}");
        cluster.restart(&cluster.runner(0)).await;
        session.ask("cold").await;
        assert_eq!(signed(&cluster), ["I need the tool.", "Got it.", "I need the tool."], "{api}");
    }
}

#[tokio::test]
async fn a_step_that_overflowed_keeps_the_signature_that_it_got_after_the_summary() {
    let replies = [
        Completion::new().signed_reasoning("before").text("one"),
        Completion::error(400, "prompt is too long"),
        Completion::say("They talked."),
        Completion::new().signed_reasoning("after").call("look", "{}"),
        Completion::say("two"),
    ];
    let cluster = replying_in_each_format(replies).fixed_tool("look", ToolResponse::ok("seen")).start().await;
    for api in APIS {
        let session = session_on(&cluster, api).await;
        session.ask("go").await;
        assert_eq!(session.ask("go on").await, "two");
        assert_eq!(signed(&cluster), ["after"], "{api}");
    }
}

#[tokio::test]
async fn unsigned_reasoning_and_reasoning_without_an_answer_are_not_replayed_as_signed() {
    let replies = [
        Completion::new().reasoning("unsigned").text("one"),
        Completion::new().signed_reasoning("cut short").finish(Finish::ContentFilter),
        Completion::say("three"),
    ];
    let cluster = replying_in_each_format(replies).start().await;
    for api in APIS {
        let session = session_on(&cluster, api).await;
        assert_eq!(session.ask("go").await, "one", "{api}");
        failure(&session, "go").await;
        assert_eq!(session.ask("go").await, "three", "{api}");
        assert!(signed(&cluster).is_empty(), "{api}");
    }
}

#[tokio::test]
async fn call_0_in_every_turn_survives_a_switch_to_each_format() {
    let cluster = thinker().start().await;
    let session = cluster.session("s").await;
    for _ in 0..3 {
        session.ask("go").await;
    }
    for (api, calls) in ["anthropic", "openai-responses", "openai-chat"].into_iter().zip(4..) {
        switch(&session, api, "m").await;
        assert_eq!(session.ask("go").await, "done");
        let expected: Vec<_> = (0..calls).map(|turn| json!({ "n": 2 * turn }).to_string()).collect();
        assert_eq!(last_request(&cluster).tool_results(), expected, "{api}");
    }
    let mut paths: Vec<_> = cluster.model.requests().all().iter().map(|request| request.path).collect();
    paths.dedup();
    assert_eq!(paths, ["/v1/chat/completions", "/v1/messages", "/v1/responses", "/v1/chat/completions"]);
}

#[tokio::test]
async fn a_lone_surrogate_escape_is_replaced_in_text_and_refused_in_arguments() {
    let frames = [
        r#"{"choices":[{"index":0,"delta":{"content":"\ud83d!"}}]}"#,
        r#"{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"\ud83d!"}}"#,
        r#"{"type":"response.output_text.delta","output_index":0,"delta":"\ud83d!"}"#,
    ];
    // Responses repeats the whole text at the end of an item, so these streams bring their own end.
    let ends = [
        "[DONE]",
        r#"{"type":"message_delta","delta":{"stop_reason":"end_turn"}}"#,
        r#"{"type":"response.completed","response":{"status":"completed"}}"#,
    ];
    let replies = frames.into_iter().zip(ends).flat_map(|(frame, end)| {
        let text = Completion::say("Hi ").raw(format!("data: {frame}\n\ndata: {end}\n\n"));
        [Completion::new().call("look", r#"{"q":"\ud83d"}"#), text, Completion::say("fine")]
    });
    let builder = with_formats(Cluster::with_completions(replies.collect::<Vec<_>>()));
    let cluster = builder.fixed_tool("look", ToolResponse::ok("seen")).start().await;
    for api in APIS {
        let session = session_on(&cluster, api).await;
        assert_eq!(session.ask("go").await, "Hi \u{fffd}!", "{api}");
        assert_eq!(session.calls().await[0].error().reason(), ErrorReason::ToolInvalidArguments);
        assert_eq!(session.ask("again").await, "fine");
    }
}
