//! The provider says that a request does not fit.

use super::*;

/// The first request is answered, and the rest go as the script says.
async fn after_one_turn(
    script: impl Fn(&ModelRequest) -> Completion + Send + Sync + 'static,
) -> (Cluster, Session) {
    let script = move |request: &ModelRequest| {
        if request.index == 0 { Completion::say("ok") } else { script(request) }
    };
    let cluster = Cluster::with_model(script).start().await;
    let session = cluster.session("s").await;
    session.ask("one").await;
    (cluster, session)
}

async fn overflow_of(session: &Session, text: &str) -> String {
    let end = session.wait_for(&session.prompt(text).await).await;
    let error = end.error.clone().expect("the turn failed");
    assert_eq!((end.outcome(), error.reason()), (Outcome::Failed, ErrorReason::ModelContextOverflow));
    error.message
}

#[tokio::test]
async fn with_no_window_configured_each_overflow_is_compacted_and_retried() {
    let cluster = Cluster::with_model(small_model).start().await;
    let session = cluster.session("s").await;
    for number in 0..26 {
        assert_eq!(session.ask(&long_prompt(number)).await, "ok");
        assert_eq!(last_request(&cluster).last_user_text(), long_prompt(number));
    }

    let overflows = cluster.model.requests().all().iter().filter(|request| !fits(request)).count();
    assert!(overflows >= 2);
    assert_eq!(causes(&session).await, vec![CompactionCause::Overflow; overflows]);
    assert_eq!(events_of!(session.events().await, StepStarted).len(), 26);
}

#[tokio::test]
async fn summaries_that_succeed_while_every_step_overflows_cost_one_summary_a_turn() {
    let (cluster, session) = after_one_turn(|request| match is_summary(request) {
        true => Completion::say("gist"),
        false => Completion::error(400, format!("{TOO_LONG} in request {}", request.index)),
    })
    .await;

    for turn in 1..=3 {
        assert!(overflow_of(&session, "more").await.contains(&format!("request {}", 3 * turn)));
        session.wait().await;
        assert_eq!((cluster.model.requests().count(), causes(&session).await.len()), (1 + 3 * turn, turn));
    }
}

#[tokio::test]
async fn when_the_summary_fails_the_original_overflow_is_the_failure() {
    let (cluster, session) = after_one_turn(|request| match is_summary(request) {
        true => Completion::error(400, "no summaries here"),
        false => Completion::error(400, TOO_LONG),
    })
    .await;

    assert!(overflow_of(&session, "two").await.contains(TOO_LONG));

    assert_eq!(cluster.model.requests().count(), 3);
    assert_eq!(context(&session).await.messages, session.messages().await);
}

#[tokio::test]
async fn an_overflow_after_output_is_not_compacted() {
    let error = format!("data: {}\n\n", json!({ "error": { "message": TOO_LONG } }));
    let (cluster, session) = after_one_turn(move |_| Completion::say("Hel").raw(error.clone())).await;

    overflow_of(&session, "two").await;

    assert_eq!(cluster.model.requests().count(), 2);
}

#[tokio::test]
async fn an_agent_without_auto_compact_is_summarised_only_on_request() {
    let cluster = Cluster::with_model(small_model).config(WINDOW);
    let cluster = cluster.config("agents.default.auto_compact = false").start().await;
    let session = cluster.session("s").await;
    let half = "word ".repeat(WINDOW_BYTES / 10);
    session.ask(&half).await;

    overflow_of(&session, &half).await;
    assert_eq!(causes(&session).await, []);
    compact(&session).await;

    assert_eq!(session.ask("three").await, "ok");
}

#[tokio::test]
async fn an_interrupt_stops_the_summary() {
    let (cluster, session) = after_one_turn(|request| match request.index {
        1 => Completion::error(400, TOO_LONG),
        2 => Completion::say("half a gist").wait(&Gate::new()),
        _ => Completion::say("ok"),
    })
    .await;
    let input = session.prompt("two").await;
    let summary = cluster.model.requests().find(is_summary).soon().await;

    session.interrupt().await;

    assert_eq!(session.wait_for(&input).await.outcome(), Outcome::Interrupted);
    summary.hangup.wait().soon().await;
    session.ask("three").await;
    assert_eq!(last_request(&cluster).user_texts(), ["one", "two", "three"]);
    assert_eq!(cluster.model.requests().count(), 4);
}

#[tokio::test]
async fn a_giant_prompt_fails_its_own_turn_and_no_other() {
    let cluster = Cluster::with_model(small_model).config(WINDOW).start().await;
    let session = cluster.session("s").await;

    for _ in ["as the first prompt", "in mid-conversation"] {
        overflow_of(&session, &"wörd ".repeat(200_000)).await;
        assert_eq!(session.ask("next").await, "ok");
    }
}

#[tokio::test]
async fn a_giant_prompt_is_left_behind_even_with_no_window_and_no_counts_to_go_by() {
    let script = |request: &ModelRequest| match request.json.to_string().len() {
        0..32_000 => Completion::say("ok"),
        _ => Completion::error(400, TOO_LONG),
    };
    let cluster = Cluster::with_model(script).start().await;
    let session = cluster.session("s").await;

    overflow_of(&session, &"wörd ".repeat(200_000)).await;

    assert_eq!(session.ask("next").await, "ok");
}

#[tokio::test]
async fn a_giant_tool_result_is_summarised_and_the_turn_goes_on() {
    let result = ToolResponse::ok(format!("first {} last", "wörd ".repeat(5_000)));
    let cluster = Cluster::with_model(small_model).fixed_tool("work", result).config(WINDOW).start().await;
    let session = cluster.session("s").await;

    assert_eq!(session.ask("use").await, "ok");

    let summary = summary_requests(&cluster).remove(0);
    assert!(["User: use", "first", "last"].iter().all(|text| summary.last_user_text().contains(text)));
    assert_eq!((cluster.model.requests().count(), cluster.tools.calls().count()), (3, 1));
}

#[tokio::test]
async fn a_summary_whose_cap_went_on_reasoning_is_asked_for_again_without_one() {
    let (cluster, session) = after_one_turn(|request| match (is_summary(request), request.index) {
        (true, _) if request.json.to_string().contains("_tokens") => {
            Completion::new().reasoning("hm").finish(rewake_scripted_model::Finish::Length)
        }
        (true, _) => Completion::say("gist"),
        (false, 1) => Completion::error(400, TOO_LONG),
        (false, _) => Completion::say("fits"),
    })
    .await;

    assert_eq!(session.ask("two").await, "fits");
    assert_eq!(cluster.model.requests().all().iter().filter(|request| is_summary(request)).count(), 2);
}

#[tokio::test]
async fn an_output_schema_stays_with_its_prompt_after_a_summary() {
    const SCHEMA: &str = r#"{"type":"integer"}"#;
    let replies = [
        Completion::new().call("effect", "{}"),
        Completion::error(400, TOO_LONG),
        Completion::say("gist"),
        Completion::say("7"),
    ];
    let cluster =
        Cluster::with_completions(replies).fixed_tool("effect", ToolResponse::ok("done")).start().await;
    let session = cluster.session("s").await;
    let prompt = v1::Prompt { text: "count".into(), output_schema: SCHEMA.into(), ..Default::default() };
    session.send(v1::PromptRequest { prompt: Some(prompt), ..session.request("") }).await;

    assert_eq!(session.wait().await.structured_output, "7");
    let told = last_request(&cluster).user_texts().concat();
    assert!(told.contains(SCHEMA) && told.contains("count"), "{told}");
}
