//! Summaries before a step that would not fit, and on request.

use rewake_scripted_model::Usage;

use super::*;

#[tokio::test]
async fn a_long_conversation_is_summarised_before_it_overflows_and_stays_readable() {
    let cluster = Cluster::with_model(small_model).config(WINDOW).start().await;
    let session = cluster.session("s").await;
    let prompts: Vec<String> = (0..24).map(long_prompt).collect();
    for prompt in &prompts {
        assert_eq!(session.ask(prompt).await, "ok");
    }

    assert!(cluster.model.requests().all().iter().all(|request| fits(request)));
    let summaries = summary_requests(&cluster);
    assert!((2..=5).contains(&summaries.len()), "{} summaries", summaries.len());
    assert_eq!(causes(&session).await, vec![CompactionCause::Window; summaries.len()]);
    assert!(summaries[0].last_user_text().contains("prompt 0:") && summaries[0].tools_off);
    for pair in summaries.windows(2) {
        let text = pair[1].last_user_text();
        assert!(text.contains(&format!("gist {}.", pair[0].index)) && !text.contains("prompt 0:"), "{text}");
    }

    let request = last_request(&cluster);
    let texts = request.user_texts();
    assert!(texts[0].ends_with(&format!("gist {}.", summaries.last().unwrap().index)));
    assert!(texts.len() > 2, "recent messages are kept");
    assert_eq!(texts[1..], prompts[prompts.len() - (texts.len() - 1)..]);
    let mut transcript = session.texts().await;
    transcript.retain(|text| text.starts_with("prompt"));
    assert_eq!(transcript, prompts);
}

#[tokio::test]
async fn the_providers_count_decides_when_the_window_is_full() {
    let script =
        |request: &ModelRequest| small_model(request).usage(Usage { input: 1900, ..Usage::default() });
    let cluster = Cluster::with_model(script).config(WINDOW).start().await;
    let session = cluster.session("s").await;

    session.ask(&"word ".repeat(400)).await;
    session.ask("next").await;

    assert_eq!(causes(&session).await, [CompactionCause::Window]);
}

#[tokio::test]
async fn compact_summarises_an_idle_session_once_and_starts_no_turn() {
    let cluster = Cluster::with_model(small_model).start().await;
    let session = cluster.session("s").await;
    compact(&session).await;
    assert_eq!(session.get().await.last_seq, 1, "there is nothing to summarise");
    session.ask("one").await;
    let held = session.hold("held").await;

    compact(&session).await;
    compact(&session).await;

    assert_eq!(causes(&session).await, [CompactionCause::Requested]);
    assert_eq!(cluster.model.requests().count(), 2);
    assert_eq!(session.input(&held).await.state(), InputState::Held);
    assert_eq!(outline(&session.messages().await), ["user: one", "assistant: ok", "summary: gist 1."]);
    assert_eq!(outline(&context(&session).await.messages), ["summary: gist 1."]);
    session.ask("two").await;
    assert_eq!(last_request(&cluster).user_texts()[1..], ["held", "two"]);
}

#[tokio::test]
async fn compact_in_a_tool_loop_waits_for_the_step_and_the_turn_goes_on() {
    let gate = Gate::new();
    let cluster = Cluster::with_model(small_model).fixed_tool("work", ToolResponse::ok("paid").wait(&gate));
    let cluster = cluster.start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("use").await;
    gate.reached().soon().await;

    request_compaction(&session).await;
    assert_eq!(causes(&session).await, []);
    gate.open();

    assert_eq!(session.answer(&input).await, "ok");
    assert!(summary_requests(&cluster)[0].last_user_text().contains("paid"));
    assert_eq!((cluster.model.requests().count(), cluster.tools.calls().count()), (3, 1));
}

#[tokio::test]
async fn a_prompt_and_instructions_that_arrive_during_a_summary_follow_it() {
    let gate = Gate::new();
    let replies = [Completion::say("ok"), Completion::say("gist").wait(&gate), Completion::say("done")];
    let cluster = Cluster::with_completions(replies).start().await;
    let session = cluster.session("s").await;
    session.ask("one").await;
    request_compaction(&session).await;
    gate.reached().soon().await;

    let input = session.prompt("two").await;
    instruct(&session, "Be brief.").await;
    gate.open();

    assert_eq!(session.answer(&input).await, "done");
    let expected = ["summary: gist", "system: Be brief.", "user: two", "assistant: done"];
    assert_eq!(outline(&context(&session).await.messages), expected);
}

#[tokio::test]
async fn a_summary_is_retried_like_a_step_and_an_empty_one_changes_nothing() {
    let replies = [
        Completion::say("ok"),
        Completion::error(503, "busy"),
        Completion::say(" "),
        Completion::say("gist"),
    ];
    let cluster = Cluster::with_completions(replies).start().await;
    let session = cluster.session("s").await;
    session.ask("one").await;
    let before = context(&session).await;

    compact(&session).await;

    let ends = events_of!(session.events().await, CompactionEnded);
    let reasons: Vec<_> = ends.iter().map(|end| end.error.as_ref().unwrap().reason()).collect();
    assert_eq!(reasons, [ErrorReason::ModelUnavailable, ErrorReason::EmptySummary]);
    assert_eq!(context(&session).await, before);
    compact(&session).await;
    assert_eq!(outline(&context(&session).await.messages), ["summary: gist"]);
}

#[tokio::test]
async fn compact_on_an_agent_that_the_runner_lacks_ends_with_that_error() {
    let cluster = Cluster::with_model(small_model).start().await;
    cluster.configure("agents.new.model = 'local/scripted'");
    let session = cluster.session("s").await.through(&cluster.add("admission").await);
    session.ask("one").await;
    let switch = v1::SwitchAgentRequest { session_id: session.id.clone(), agent: "new".into() };
    session.client().switch_agent(switch).await.unwrap();

    compact(&session).await;

    let end = events_of!(session.events().await, CompactionEnded).remove(0);
    assert_eq!(end.error.unwrap().reason(), ErrorReason::UnknownAgent);
}

#[tokio::test]
async fn a_cold_runner_sends_the_same_bytes_and_reads_only_the_tail_of_the_log() {
    // The last prompt is refused, which adds nothing to the history, so that Resume repeats its request.
    let script = |request: &ModelRequest| match request.last_user_text() {
        "again" => Completion::error(401, "no"),
        _ => small_model(request).reasoning("hm"),
    };
    let cluster = Cluster::with_model(script).fixed_tool("work", ToolResponse::ok("paid")).config(WINDOW);
    let cluster = cluster.config("agents.default.system = 'You help.'").start().await;
    let session = cluster.session("s").await;
    instruct(&session, "Be brief.").await;
    for number in 0..10 {
        session.ask(&long_prompt(number)).await;
        session.ask("use").await;
    }
    instruct(&session, "Be kind.").await;
    session.wait_for(&session.prompt("again").await).await;
    let warm = last_request(&cluster);
    let summary = events_of!(session.events().await, CompactionEnded).pop().unwrap().summary.unwrap();

    // A kept prompt's text is in the event that admitted it.
    let kept = session.inputs().await.into_iter().find(|input| input.promoted_seq >= summary.first_kept_seq);
    let tail = summary.first_kept_seq.min(kept.unwrap().admitted_seq);
    // The first event has the subject and context that tools are told.
    let ruin = format!(r"UPDATE log SET events = '\xff' WHERE 1 < last_seq AND last_seq < {tail}");
    assert!(cluster.db.execute(&ruin).await > 10);
    cluster.restart(&cluster.runner(0)).await;
    session.resume().await;

    let cold = cluster.model.requests().nth(warm.index + 1).soon().await;
    assert_eq!(cold.json.to_string(), warm.json.to_string());
    assert_eq!(cold.system, "You help.\n\nBe kind.");
}

#[tokio::test]
async fn the_context_is_paged_with_its_system_prompt_on_the_first_page() {
    let cluster = Cluster::with_model(small_model).config(WINDOW).start().await;
    let session = cluster.session("s").await;
    instruct(&session, "Be brief.").await;
    let empty = context(&session).await;
    assert_eq!((&*empty.system, &*empty.instructions, empty.messages.len()), ("", "Be brief.", 0));
    session.ask(&long_prompt(0)).await;
    let before = context(&session).await;
    compact(&session).await;
    session.ask("two").await;

    let first = context_page(&session, 2, "").await.unwrap();
    let second = context_page(&session, 2, &first.next_page_token).await.unwrap();

    assert_eq!((&*first.system, first.context_window), ("Be brief.", Some(2048)));
    assert_eq!(outline(&first.messages), ["summary: gist 1.", "user: two"]);
    assert_eq!((&*second.system, &*second.next_page_token), ("", ""));
    assert_eq!(outline(&second.messages), ["assistant: ok"]);
    assert!((1..before.estimated_tokens).contains(&first.estimated_tokens));
}

#[tokio::test]
async fn a_page_of_the_context_is_refused_once_a_compaction_has_moved_it() {
    let cluster = Cluster::with_model(small_model).config(WINDOW).start().await;
    let session = cluster.session("s").await;
    session.ask("first").await;
    let token = context_page(&session, 1, "").await.unwrap().next_page_token;
    assert_eq!(context_page(&session, 1, &token).await.unwrap().messages.len(), 1);

    for prompt in (0..24).map(long_prompt) {
        session.ask(&prompt).await;
    }

    let refusal = context_page(&session, 1, &token).await.unwrap_err();
    assert!(refusal.message().contains("before a compaction"), "{refusal}");
}
