//! Sessions that start from another's history.

use super::*;

#[tokio::test]
async fn a_fork_starts_idle_with_the_parents_subject_and_the_history_up_to_any_message() {
    let cluster = Cluster::with_model(small_model).fixed_tool("work", ToolResponse::ok("paid")).start().await;
    let parent = Session::at(&cluster.admission(0), "parent");
    let (session_id, subject) = ("parent".into(), "user-1".into());
    let creation = v1::CreateSessionRequest { session_id, subject, ..Default::default() };
    parent.client().create_session(creation).await.unwrap();
    parent.ask("use").await;
    instruct(&parent, "Be brief.").await;
    parent.ask("two").await;
    compact(&parent).await;
    parent.ask("three").await;
    parent.hold("held").await;
    let (messages, events) = (parent.messages().await, parent.events().await);

    for (index, message) in messages.iter().enumerate() {
        let fork = fork(&parent, &message.id, "").await;
        assert_eq!(fork.get().await.subject, "user-1");
        assert_eq!((&fork.messages().await[..], fork.inputs().await), (&messages[..=index], vec![]));
        assert_eq!(fork.wait().await.outcome(), Outcome::Idle);
        assert_eq!(context(&fork).await.instructions, "Be brief.");

        assert_eq!(fork.ask("next").await, "ok");
        let sent = last_request(&cluster).json.to_string();
        let has_summary = outline(&messages[..=index]).iter().any(|line| line.starts_with("summary"));
        assert_eq!((sent.contains("gist"), sent.contains("\"use\"")), (has_summary, !has_summary), "{sent}");
        assert_eq!((sent.matches("Be brief.").count(), sent.contains("held")), (1, false), "{sent}");
    }

    assert_eq!(parent.events().await, events);
    assert_eq!(cluster.tools.calls().count(), 1);
}

#[tokio::test]
async fn a_fork_of_a_fork_outlives_both_its_ancestors() {
    let cluster = Cluster::builder().start().await;
    let parent = cluster.session("parent").await;
    parent.ask("one").await;
    let child = fork(&parent, "", "child").await;
    parent.ask("only the parent's").await;
    child.ask("two").await;
    let late = fork(&child, "", "late").await;
    let early = fork(&child, &child.messages().await[1].id, "early").await;

    assert_eq!(cluster.db.execute("DELETE FROM sessions WHERE id IN ('parent', 'child')").await, 2);
    // An unreadable copy of the state makes the next reader fold the whole log.
    cluster.db.execute("UPDATE sessions SET cached_state = ''").await;

    late.ask("three").await;
    assert_eq!(last_request(&cluster).user_texts(), ["one", "two", "three"]);
    early.ask("three").await;
    assert_eq!(early.texts().await, ["one", "re: one", "three", "re: three"]);
}

#[tokio::test]
async fn a_fork_at_an_open_step_closes_it_and_leaves_the_running_parent_alone() {
    let gate = Gate::new();
    let cluster = Cluster::with_model(small_model).fixed_tool("work", ToolResponse::ok("paid").wait(&gate));
    let cluster = cluster.config("tools.work.idempotent = true").start().await;
    let parent = cluster.session("parent").await;
    let input = parent.prompt("use").await;
    gate.reached().soon().await;
    parent.queue("queued").await;
    let step = parent.messages().await.remove(1).id;

    let child = fork(&parent, &step, "child").await;
    let newest = fork(&parent, "", "newest").await;
    assert_eq!(child.ask("next").await, "ok");
    let grandchild = fork(&child, &step, "grandchild").await;

    for fork in [&newest, &grandchild] {
        let messages = fork.messages().await;
        assert_eq!((messages.len(), messages[1].assistant().state()), (2, StepState::Interrupted));
        let call = messages[1].calls().remove(0);
        assert_eq!(
            (call.error().reason(), call.outcome().outcome_unknown),
            (ErrorReason::ToolInterrupted, true)
        );
        fork.ask("next").await;
        assert_eq!(last_request(&cluster).user_texts(), ["use", "next"]);
    }
    assert_eq!((parent.status().await, cluster.tools.calls().count()), (SessionStatus::Running, 1));
    gate.open();
    assert_eq!(parent.answer(&input).await, "ok");
}

#[tokio::test]
async fn a_fork_at_a_summary_made_in_mid_step_has_that_summary_and_the_unanswered_prompt() {
    let replies = [
        Completion::say("ok"),
        Completion::error(400, TOO_LONG),
        Completion::say("gist"),
        Completion::say("done"),
    ];
    let cluster = Cluster::with_completions(replies).start().await;
    let parent = cluster.session("parent").await;
    parent.ask("one").await;
    parent.ask("two").await;
    let summary = parent.messages().await.pop().unwrap();

    let at_summary = fork(&parent, &summary.id, "").await;
    let whole = fork(&parent, "", "").await;

    assert_eq!(outline(&context(&at_summary).await.messages), ["summary: gist", "user: two", "assistant: "]);
    assert_eq!(context(&whole).await, context(&parent).await);
    at_summary.resume().await;
    assert_eq!(at_summary.wait().await.outcome(), Outcome::Answered);
    assert_eq!(last_request(&cluster).turns, cluster.model.requests().nth(3).await.turns);
}

#[tokio::test]
async fn forking_again_with_the_same_id_returns_the_fork_as_it_is() {
    let cluster = Cluster::builder().start().await;
    let parent = cluster.session("parent").await;
    let child = fork(&parent, "", "child").await;
    child.ask("the child's").await;
    parent.ask("the parent's").await;

    assert_eq!(try_fork(&parent, "", "child").await.unwrap(), child.get().await);
    assert_eq!(child.texts().await, ["the child's", "re: the child's"]);
}
