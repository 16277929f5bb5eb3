//! A provider that refuses a request because of something old in it.

use super::support::*;
use crate::harness::*;

const FLAGGED: &str = "forbidden words";

fn filtered() -> Completion {
    Completion::error(
        400,
        "The response was filtered due to the prompt triggering the content management policy",
    )
}

fn filtering(request: &ModelRequest) -> Completion {
    match request.json.to_string().contains(FLAGGED) {
        true => filtered(),
        false if request.last_user_text() == "fetch" && !request.follows_tool() => {
            Completion::new().call("fetch", "{}")
        }
        false => Completion::say("ok"),
    }
}

fn last_sent(cluster: &Cluster) -> String {
    last_request(cluster).json.to_string()
}

async fn last_omissions(session: &Session) -> Vec<rewake_api::Omission> {
    session.wait().await.message.unwrap().assistant().omissions().collect()
}

#[tokio::test]
async fn reasoning_that_the_provider_no_longer_takes_is_left_out_from_then_on() {
    let script = |request: &ModelRequest| match request.last_user_text() {
        "one" => Completion::new().signed_reasoning("old").text("first"),
        _ if request.signed.iter().any(|signed| signed.text == "old") => {
            Completion::error(400, "Bad request")
        }
        _ => Completion::new().signed_reasoning("new").text("later"),
    };
    let cluster = with_formats(Cluster::with_model(script)).start().await;
    for api in ["anthropic", "openai-responses"] {
        let session = session_on(&cluster, api).await;
        session.ask("one").await;

        assert_eq!(session.ask("two").await, "later", "{api}");
        assert_eq!(last_omissions(&session).await, [rewake_api::Omission::Reasoning]);
        session.ask("three").await;

        let asked = last_request(&cluster);
        assert_eq!(asked.signed.iter().map(|signed| &*signed.text).collect::<Vec<_>>(), ["new"]);
        assert_eq!(asked.assistant_turns()[0].text, "first");
        assert_eq!(events_of!(session.events().await, StepRetried).len(), 1);
    }
}

#[tokio::test]
async fn a_filtered_prompt_fails_its_own_turn_and_no_other() {
    let cluster = with_formats(Cluster::with_model(filtering)).start().await;
    for api in APIS {
        let session = session_on(&cluster, api).await;
        session.ask("good morning").await;
        for _ in 0..2 {
            assert_eq!(failure(&session, FLAGGED).await.reason(), ErrorReason::ModelFiltered, "{api}");
        }

        assert_eq!(session.ask("harmless").await, "ok");
        assert_eq!(last_omissions(&session).await, [rewake_api::Omission::RefusedTurns]);
        session.ask("more").await;

        assert_eq!(last_omissions(&session).await, []);
        assert!(["good morning", "harmless"].iter().all(|text| last_sent(&cluster).contains(text)));
        assert!(session.texts().await.contains(&FLAGGED.to_owned()), "the transcript keeps all");
    }
}

#[tokio::test]
async fn resuming_a_filtered_prompt_does_not_answer_without_it() {
    let cluster = Cluster::with_model(filtering).start().await;
    let session = cluster.session("s").await;
    failure(&session, FLAGGED).await;

    session.resume().await;

    assert_eq!(session.wait().await.error.unwrap().reason(), ErrorReason::ModelFiltered);
}

#[tokio::test]
async fn a_filtered_tool_result_is_left_out_and_its_prompt_stays() {
    let cluster = Cluster::with_model(filtering).fixed_tool("fetch", ToolResponse::ok(FLAGGED)).start().await;
    let session = cluster.session("s").await;
    failure(&session, "fetch").await;

    assert_eq!(session.ask("never mind").await, "ok");

    assert_eq!(last_request(&cluster).user_texts(), ["fetch", "never mind"]);
}

#[tokio::test]
async fn a_refusal_that_comes_as_a_finish_reason_does_not_stick() {
    let script = |request: &ModelRequest| match request.json.to_string().contains(FLAGGED) {
        true => Completion::say("I").finish(Finish::ContentFilter),
        false => Completion::say("ok"),
    };
    let cluster = with_formats(Cluster::with_model(script)).start().await;
    for api in APIS {
        let session = session_on(&cluster, api).await;
        failure(&session, FLAGGED).await;

        assert_eq!(session.ask("harmless").await, "ok", "{api}");
    }
}

#[tokio::test]
async fn history_that_was_once_taken_and_is_now_refused_costs_one_turn() {
    let script =
        |request: &ModelRequest| if request.index == 0 { Completion::say("ok") } else { filtering(request) };
    let cluster = Cluster::with_model(script).start().await;
    let session = cluster.session("s").await;
    session.ask(FLAGGED).await;
    failure(&session, "harmless").await;

    assert_eq!(session.ask("still there?").await, "ok");

    assert!(session.wait().await.message.unwrap().assistant().history_withheld);
    compact(&session).await;
    assert_eq!(session.ask("and now?").await, "ok");
    assert_eq!(events_of!(session.events().await, CompactionEnded)[0].error, None);
}

#[tokio::test]
async fn a_summary_goes_without_a_filtered_prompt() {
    let cluster = Cluster::with_model(filtering).start().await;
    let session = cluster.session("s").await;
    session.ask("good morning").await;
    failure(&session, FLAGGED).await;

    compact(&session).await;

    assert_eq!(events_of!(session.events().await, CompactionEnded)[0].error, None);
    assert!(last_sent(&cluster).contains("good morning"));
}

#[tokio::test]
async fn a_file_that_is_too_large_is_not_taken_for_an_overflow() {
    let script = |request: &ModelRequest| match (request.files.len(), request.model.as_str()) {
        (0, _) => Completion::say("ok"),
        (_, "named") => Completion::error(400, "image exceeds 5 MB maximum: 7340032 bytes > 5242880 bytes"),
        _ => Completion::error(413, "Request Entity Too Large"),
    };
    let cluster = Cluster::with_model(script).start().await;
    for model in ["named", "unnamed"] {
        let session = cluster.session(model).await;
        switch(&session, "local", model).await;
        session.ask("hello").await;

        let end = run(&session, with_files(&session, [file("photo.png", vec![7; 100_000])])).await;

        assert!(end.message.unwrap().assistant().files_withheld, "{model}");
        assert_eq!(events_of!(session.events().await, CompactionStarted), []);
    }
}

#[tokio::test]
async fn a_long_request_that_is_refused_with_no_reason_is_compacted() {
    let script = |request: &ModelRequest| match request.json.to_string().len() {
        ..32_000 => Completion::say("ok"),
        _ => Completion::error(400, ""),
    };
    let cluster = Cluster::with_model(script).start().await;
    let session = cluster.session("s").await;

    for _ in 0..12 {
        assert_eq!(session.ask(&"word ".repeat(1000)).await, "ok");
    }

    assert!(!events_of!(session.events().await, CompactionStarted).is_empty());
}

#[tokio::test]
async fn files_leave_room_for_base64_where_the_request_is_limited() {
    let cluster = replying_in_each_format([Completion::say("seen")]).manual_recovery().start().await;
    let session = session_on(&cluster, "anthropic").await;
    for byte in 0..2 {
        run(&session, with_files(&session, [file("scan.pdf", vec![byte; 12_000_000])])).await;
    }

    assert_eq!(last_request(&cluster).files.iter().map(|file| file.data[0]).collect::<Vec<_>>(), [1]);
}

#[tokio::test]
async fn a_server_that_takes_one_image_is_sent_the_newest() {
    let script = |request: &ModelRequest| match request.files.len() {
        ..2 => Completion::say("seen"),
        _ => Completion::error(400, "At most 1 image(s) may be provided in one request."),
    };
    let cluster = Cluster::with_model(script).start().await;
    let session = cluster.session("s").await;

    for content in ["first", "second", "third"] {
        run(&session, with_files(&session, [file("a.png", content)])).await;
        assert_eq!(last_request(&cluster).files[0].data, content.as_bytes());
    }
}

#[tokio::test]
async fn a_refusal_of_the_models_name_costs_no_history() {
    let gone = Completion::error(404, "The model `m` does not exist");
    let completions = [Completion::say("ok"), gone.clone(), gone.clone(), gone, Completion::say("back")];
    let cluster = Cluster::with_completions(completions).start().await;
    let session = cluster.session("s").await;
    session.ask("one").await;
    for text in ["two", "three", "four"] {
        failure(&session, text).await;
    }

    session.ask("five").await;

    assert_eq!(last_request(&cluster).user_texts(), ["one", "two", "three", "four", "five"]);
}

#[tokio::test]
async fn a_full_window_that_cannot_be_summarised_costs_one_turn() {
    let script = |request: &ModelRequest| match request.json.to_string().len() {
        _ if is_summary(request) => filtered(),
        ..8_000 => Completion::say("ok"),
        _ => Completion::error(400, "prompt is too long"),
    };
    let cluster = Cluster::with_model(script).start().await;
    let (session, page) = (cluster.session("s").await, "word ".repeat(1000));
    session.ask(&page).await;
    assert_eq!(failure(&session, &page).await.reason(), ErrorReason::ModelContextOverflow);

    assert_eq!(session.ask("still there?").await, "ok");

    assert_eq!(last_omissions(&session).await, [rewake_api::Omission::History]);
}
