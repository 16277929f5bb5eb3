//! A runner is lost during a compaction, or just after one.

use super::*;

const FAULTS: &str = "REWAKE_FAULTS";

async fn phases(cluster: &Cluster) -> Vec<String> {
    cluster.db.column("SELECT phase FROM executions").await
}

async fn take_over(cluster: &Cluster) -> i32 {
    cluster.db.expire_leases().await;
    cluster.recover().await.continued
}

/// Two of these fit the model, and leave less than the reserve.
fn big_prompt() -> String {
    "word ".repeat(600)
}

#[tokio::test]
async fn a_crash_after_a_compaction_continues_once_and_leaves_the_summary_as_it_is() {
    let cluster = Cluster::with_model(small_model).config(WINDOW).manual_recovery().runners(0).start().await;
    let victim = cluster.add_with_env("runner", &[(FAULTS, "after:CompactionEnded=kill")]).await;
    let session = cluster.session("s").await;
    session.ask(&big_prompt()).await;
    let input = session.prompt(&big_prompt()).await;
    victim.exit().await;
    assert_eq!(phases(&cluster).await, ["continue"]);
    let before = session.messages().await;

    assert_eq!((take_over(&cluster).await, take_over(&cluster).await), (1, 0));
    cluster.restart(&victim).await;

    assert_eq!(session.answer(&input).await, "ok");
    let after = session.messages().await;
    assert_eq!(after[..before.len()], before);
    assert_eq!(outline(&after[before.len() - 1..]), ["summary: gist 1.", "user: continue", "assistant: ok"]);
    assert_eq!(last_request(&cluster).user_texts()[1..], [&big_prompt(), "continue"]);
    assert_eq!(summary_requests(&cluster).len(), 1);
}

#[tokio::test]
async fn a_compaction_that_died_is_not_there_and_the_turn_continues() {
    for (window, cause) in [(WINDOW, CompactionCause::Window), ("", CompactionCause::Overflow)] {
        let script = |request: &ModelRequest| match request.index {
            _ if is_summary(request) => Completion::say(format!("gist {}.", request.index)),
            1.. if !request.user_texts()[0].contains("gist") => Completion::error(400, TOO_LONG),
            _ => Completion::say("ok"),
        };
        let cluster = Cluster::with_model(script).config(window).manual_recovery().runners(0).start().await;
        let victim = cluster.add_with_env("runner", &[(FAULTS, "before:CompactionEnded=kill")]).await;
        let session = cluster.session("s").await;
        session.ask(&big_prompt()).await;
        let input = session.prompt(&big_prompt()).await;
        victim.exit().await;
        assert_eq!(phases(&cluster).await, ["unknown"]);

        assert_eq!(take_over(&cluster).await, 1);
        assert_eq!(context(&session).await.messages, session.messages().await);
        cluster.restart(&victim).await;

        assert_eq!(session.answer(&input).await, "ok");
        assert_eq!(causes(&session).await, [cause, cause]);
        let mut summaries = outline(&session.messages().await);
        summaries.retain(|line| line.starts_with("summary"));
        assert_eq!(summaries, [format!("summary: gist {}.", summary_requests(&cluster)[1].index)]);
        assert_eq!(last_request(&cluster).last_user_text(), "continue");
    }
}

#[tokio::test]
async fn an_owner_fenced_out_in_mid_summary_records_nothing_and_leaves_its_successor_alone() {
    let (stale, fresh) = (Gate::new(), Gate::new());
    let replies =
        [Completion::say("ok"), Completion::say("stale").wait(&stale), Completion::say("fresh").wait(&fresh)];
    let cluster = Cluster::with_completions(replies).manual_recovery().start().await;
    let (old, session) = (cluster.runner(0), cluster.session("s").await);
    session.ask("one").await;
    request_compaction(&session).await;
    stale.reached().soon().await;
    assert_eq!(phases(&cluster).await, ["unknown"]);

    old.freeze().await;
    assert_eq!(take_over(&cluster).await, 0, "outside a turn there is nothing to continue");
    cluster.add("runner").await.wake(&session).await;
    fresh.reached().soon().await;
    let claim =
        async || cluster.db.column::<String>("SELECT concat(fence, owner, phase) FROM executions").await;
    let before = (claim().await, session.events().await);
    stale.open();
    old.signal(Signal::SIGCONT);
    old.until_idle().await;

    assert_eq!((claim().await, session.events().await), before);
    fresh.open();
    session.wait().await;
    assert_eq!(outline(&session.messages().await), ["user: one", "assistant: ok", "summary: fresh"]);
    assert_eq!(cluster.model.requests().count(), 3);
}

#[tokio::test]
async fn no_summary_is_asked_for_when_the_only_reply_was_lost() {
    let replies = [Completion::new().wait(&Gate::new()), Completion::say("ok")];
    let cluster = Cluster::with_completions(replies).manual_recovery().start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("go").await;
    cluster.model.requests().nth(0).soon().await;
    cluster.runner(0).kill().await;
    request_compaction(&session).await;

    assert_eq!(take_over(&cluster).await, 1);
    cluster.restart(&cluster.runner(0)).await;

    assert_eq!(session.answer(&input).await, "ok");
    assert_eq!(summary_requests(&cluster).len(), 0);
    assert_eq!(last_request(&cluster).user_texts(), ["go", "continue"]);
}
