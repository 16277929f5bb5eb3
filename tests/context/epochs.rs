//! The system prompt changes only with the instructions, and nothing that a user says can pass for that.

use super::*;

const SYSTEM: &str = "agents.default.system = 'You help.'";

/// Each request begins with all of the one before, but for a system prompt that changed.
fn assert_only_appended(cluster: &Cluster) {
    for pair in cluster.model.requests().all().windows(2) {
        let changed = pair[0].system != pair[1].system;
        let [earlier, later] = [0, 1].map(|index| {
            let skipped = usize::from(changed && !pair[index].system.is_empty());
            &pair[index].json["messages"].as_array().unwrap()[skipped..]
        });
        assert!(later.starts_with(earlier), "{earlier:?} then {later:?}");
    }
}

#[tokio::test]
async fn new_instructions_replace_the_system_prompt_and_outlast_a_compaction() {
    let cluster = Cluster::with_model(small_model).config(SYSTEM).start().await;
    let session = Session::at(&cluster.admission(0), "s");
    let (session_id, instructions) = ("s".into(), "Be brief.".into());
    let creation = v1::CreateSessionRequest { session_id, instructions, ..Default::default() };
    session.client().create_session(creation).await.unwrap();
    session.ask("one").await;

    instruct(&session, "Be\0kind.").await;
    assert_eq!(session.status().await, SessionStatus::Idle);
    session.ask("two").await;

    let request = last_request(&cluster);
    assert_eq!(request.system, "You help.\n\nBe\0kind.");
    assert_eq!(request.user_texts(), ["one", "two"]);
    assert_only_appended(&cluster);
    compact(&session).await;
    session.ask("three").await;
    assert_eq!(last_request(&cluster).system, "You help.\n\nBe\0kind.");
    assert_eq!(
        outline(&context(&session).await.messages),
        ["summary: gist 2.", "user: three", "assistant: ok"]
    );
}

#[tokio::test]
async fn another_agent_text_is_recorded_once_and_becomes_the_system_prompt() {
    let cluster = Cluster::with_model(small_model).config(SYSTEM).start().await;
    let session = cluster.session("s").await;
    session.ask("one").await;

    cluster.configure("agents.default.system = 'You advise.'");
    for text in ["two", "three"] {
        cluster.restart(&cluster.runner(0)).await;
        session.ask(text).await;
    }

    assert_only_appended(&cluster);
    assert_eq!(last_request(&cluster).system, "You advise.");
    assert_eq!(context(&session).await.system, "You help.");
    let changes = events_of!(session.events().await, SystemChanged);
    assert_eq!(changes.iter().map(|change| &*change.system).collect::<Vec<_>>(), ["You advise."]);
}

#[tokio::test]
async fn the_model_is_told_only_of_a_net_change_and_clearing_is_one() {
    let cluster = Cluster::with_model(small_model).config(SYSTEM).start().await;
    let session = cluster.session("s").await;

    for changes in [&["draft", "Be brief."][..], &["Be brief."], &["other", "Be brief."], &[""]] {
        for instructions in changes {
            instruct(&session, instructions).await;
        }
        session.ask("go").await;
    }

    let context = context(&session).await;
    assert_eq!((&*context.system, &*context.instructions), ("You help.\n\nBe brief.", ""));
    assert_eq!(outline(&context.messages[6..]), ["system: You help.", "user: go", "assistant: ok"]);
    assert_eq!(events_of!(session.events().await, SystemChanged).len(), 1);
}

#[tokio::test]
async fn instructions_set_in_a_tool_loop_reach_the_next_step() {
    let gate = Gate::new();
    let cluster = Cluster::with_model(small_model).fixed_tool("work", ToolResponse::ok("paid").wait(&gate));
    let cluster = cluster.start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("use").await;
    gate.reached().soon().await;

    instruct(&session, "Be brief.").await;
    gate.open();

    session.answer(&input).await;
    assert_eq!(last_request(&cluster).system, "Be brief.");
    assert_only_appended(&cluster);
}
