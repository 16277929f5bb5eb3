//! The system prompt holds still until a compaction.

use super::*;

const SYSTEM: &str = "agents.default.system = 'You help.'";

/// What a provider's cache needs: each request begins with all of the one before.
fn assert_only_appended(cluster: &Cluster) {
    for pair in cluster.model.requests().all().windows(2) {
        let [earlier, later] = [0, 1].map(|index| pair[index].json["messages"].as_array().unwrap());
        assert!(later.starts_with(earlier), "{earlier:?} then {later:?}");
    }
}

#[tokio::test]
async fn new_instructions_join_the_history_until_a_compaction_folds_them_in() {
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
    assert_eq!(request.system, "You help.\n\nBe brief.");
    assert!(request.user_texts()[1].ends_with("You help.\n\nBe\0kind."));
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
async fn a_runner_with_another_agent_text_keeps_the_epochs_system_prompt() {
    let cluster = Cluster::with_model(small_model).config(SYSTEM).start().await;
    let session = cluster.session("s").await;
    session.ask("one").await;

    cluster.configure("agents.default.system = 'You advise.'");
    for text in ["two", "three"] {
        cluster.restart(&cluster.runner(0)).await;
        session.ask(text).await;
    }

    assert_only_appended(&cluster);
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
    let cluster = Cluster::with_model(small_model).fixed_tool("work", ToolReply::ok("paid").wait(&gate));
    let cluster = cluster.start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("use").await;
    gate.reached().soon().await;

    instruct(&session, "Be brief.").await;
    gate.open();

    session.answer(&input).await;
    assert!(last_request(&cluster).last_user_text().ends_with("Be brief."));
    assert_only_appended(&cluster);
}
