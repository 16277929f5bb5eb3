//! Text goes to the model, the tools and the transcript unchanged.

use crate::harness::*;

#[tokio::test]
async fn nul_survives_in_prompts_replies_arguments_and_tool_output() {
    let arguments = json!({ "text": "in\0put" });
    let replies = [Completion::say("be\0fore").call("echo", &arguments), Completion::say("af\0ter")];
    let cluster =
        Cluster::with_completions(replies).fixed_tool("echo", ToolResponse::ok("out\0put")).start().await;
    let session = cluster.session("s").await;

    assert_eq!(session.ask("pro\0mpt").await, "af\0ter");
    assert_eq!(session.texts().await, ["pro\0mpt", "be\0fore", "af\0ter"]);
    assert_eq!(session.calls().await[0].outcome().output, "out\0put");
    assert_eq!(cluster.tools.calls_to("echo")[0].arguments(), arguments);

    // A new runner has only the database to go by.
    cluster.restart(&cluster.runner(0)).await;
    session.ask("again").await;
    let request = cluster.model.requests().nth(2).soon().await;
    assert_eq!(request.user_texts(), ["pro\0mpt", "again"]);
    assert_eq!(request.assistant_turns()[0].text, "be\0fore");
    assert_eq!(request.tool_results(), ["out\0put"]);
}

#[tokio::test]
async fn nul_survives_in_the_errors_of_a_tool_and_a_provider() {
    let replies = [Completion::new().call("broken", "{}"), Completion::error(400, "re\0fused")];
    let cluster = Cluster::with_completions(replies)
        .fixed_tool("broken", ToolResponse::status(500, "bro\0ken"))
        .start()
        .await;
    let session = cluster.session("s").await;

    let input = session.prompt("go").await;
    assert_eq!(session.wait_for(&input).await.outcome(), Outcome::Failed);
    assert!(session.calls().await[0].error().message.contains("bro\0ken"));
    assert!(session.input(&input).await.error.unwrap().message.contains("re\0fused"));
}

#[tokio::test]
async fn emoji_split_across_network_reads_come_back_whole() {
    const TEXT: &str = "🦀 é 👩‍👩‍👧 日本語";
    let (start, end) = (Gate::new(), Gate::new());
    let reply = Completion::say(">").wait(&start).split_text(TEXT).wait(&end);
    let cluster = Cluster::with_completions([reply]).start().await;
    let session = cluster.session("s").await;
    let mut subscription = session.subscribe().await;

    let input = session.prompt("go").await;
    subscription.until_text(">").await;
    start.open();
    subscription.until_text(&format!(">{TEXT}")).await;
    end.open();
    assert_eq!(session.answer(&input).await, format!(">{TEXT}"));
}

#[tokio::test]
async fn a_prompt_of_one_mebibyte_comes_back_unchanged() {
    let text: String = (0..1 << 16).map(|line| format!("{line:08}🦀\"\\\0\n")).collect();
    assert_eq!(text.len(), 1 << 20);
    let cluster = Cluster::with_completions([Completion::say("read")]).start().await;
    let session = cluster.session("s").await;

    let input = session.prompt(&text).await;
    assert_eq!(session.answer(&input).await, "read");

    let admitted = events_of!(session.events().await, InputAdmitted).remove(0);
    let copies = [
        ("request", cluster.model.requests().all()[0].last_user_text().to_owned()),
        ("transcript", session.texts().await.remove(0)),
        ("input", session.input(&input).await.prompt.unwrap().text),
        ("event", admitted.prompt.unwrap().text),
    ];
    for (place, copy) in copies {
        assert!(copy == text, "the text in the {place} differs");
    }
}
