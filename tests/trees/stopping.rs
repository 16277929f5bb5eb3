//! Interrupts, deletions, quarantines and deaths in a tree.

use super::*;
use crate::cluster::client::tables_containing;

/// A root, its child and a grandchild whose request to the model is under way.
async fn held_tree(cluster: &Cluster) -> [Session; 3] {
    let root = cluster.session("s").await;
    root.prompt(&nested(2, "hold")).await;
    cluster.model.requests().nth(2).soon().await;
    let [child] = children(cluster, &root).await;
    let [grandchild] = children(cluster, &child).await;
    [root, child, grandchild]
}

async fn delete(cluster: &Cluster, session: &Session) {
    Client::of(&cluster.admission(0)).call("DeleteSession", json!({ "sessionId": session.id })).await;
}

#[tokio::test]
async fn an_interrupt_reaches_all_below() {
    let cluster = builder(&Gate::new()).manual_recovery().start().await;
    let tree = held_tree(&cluster).await;

    tree[0].interrupt().await;

    cluster.model.requests().all()[2].hangup.wait().soon().await;
    until_all_rest(&cluster).await;
    for session in &tree {
        assert_eq!(session.get().await.last_outcome(), Outcome::Interrupted, "{}", session.id);
    }
    assert_eq!(cluster.model.requests().count(), 3);
}

#[tokio::test]
async fn an_interrupt_reaches_the_background_of_an_idle_session() {
    let cluster = start().await;
    let root = cluster.session("s").await;
    root.ask(&calls([task_with(&pay(), "background", true)])).await;
    let [child] = children(&cluster, &root).await;
    eventually("the request to show", async || root.wait().await.outcome() == Outcome::NeedsReply).await;

    root.interrupt().await;

    until_all_rest(&cluster).await;
    assert_eq!(child.requests().await[0].state(), v1::RequestState::Cancelled);
    assert_eq!(root.ask("and now?").await, "re: and now?");
    assert!(cluster.model.requests().all().pop().unwrap().user_texts().concat().contains("was stopped"));
}

#[tokio::test]
async fn interrupting_or_deleting_a_child_fails_only_its_call() {
    let gate = Gate::new();
    let cluster = builder(&gate).start().await;
    let root = cluster.session("s").await;
    let input = root.prompt(&calls(vec![task("hold"); 3])).await;
    let [interrupted, deleted, _] = children(&cluster, &root).await;

    interrupted.interrupt().await;
    delete(&cluster, &deleted).await;

    eventually("two calls to fail", async || root.get().await.tasks.len() == 1).await;
    gate.open();
    let answer = root.answer(&input).await;
    assert_eq!(
        (answer.matches("held").count(), answer.matches("gave no answer").count()),
        (1, 2),
        "{answer}"
    );
}

#[tokio::test]
async fn deletion_erases_all_below_and_finished_children_too() {
    let cluster = builder(&Gate::new()).start().await;
    let root = cluster.session("s").await;
    root.ask(&nested(2, "private")).await;
    root.prompt(&calls([task(&nested(1, "hold")), task(&pay())])).await;
    root.parked().await;

    delete(&cluster, &root).await;

    eventually("the tree to go", async || cluster.db.count("log").await == 0).await;
    until_all_rest(&cluster).await;
    assert_eq!(cluster.db.count("sessions WHERE status <> 'deleted'").await, 0);
    assert_eq!(tables_containing(&cluster, "private").await, [""; 0]);
}

#[tokio::test]
async fn a_child_that_is_created_as_its_caller_is_deleted_is_no_orphan() {
    let cluster = builder(&Gate::new()).start().await;
    let barrier = cluster.db.barrier("INSERT ON sessions", "NEW.caller_id IS NOT NULL").await;
    let root = cluster.session("s").await;
    root.prompt(&nested(1, "hold")).await;
    barrier.reached().await;

    delete(&cluster, &root).await;
    barrier.release().await;

    eventually("the child to go", async || cluster.db.count("sessions WHERE status = 'deleted'").await == 2)
        .await;
}

#[tokio::test]
async fn a_quarantined_child_fails_its_call() {
    let cluster = builder(&Gate::new()).manual_recovery().start().await;
    let [root, _, grandchild] = held_tree(&cluster).await;
    until_status(&root, SessionStatus::Parked).await;
    cluster.runner(0).kill().await;
    cluster.db.expire_leases().await;
    cluster.db.execute("UPDATE executions SET phase = 'bogus'").await;

    assert_eq!(cluster.recover().await.quarantined, 1);

    cluster.restart(&cluster.runner(0)).await;
    assert_eq!(root.wait().await.outcome(), Outcome::Answered);
    assert!(root.texts().await.pop().unwrap().contains("QUARANTINED"));
    assert_eq!(grandchild.status().await, SessionStatus::Quarantined);
}

#[tokio::test]
async fn a_tree_outlives_every_process() {
    let gate = Gate::new();
    let cluster = builder(&gate).start().await;
    let [root, ..] = held_tree(&cluster).await;

    for service in [cluster.runner(0), cluster.recovery(0), cluster.admission(0)] {
        service.kill().await;
        cluster.restart(&service).await;
    }
    cluster.db.expire_leases().await;

    let root = root.through(&cluster.admission(0));
    assert_eq!(root.wait().await.outcome(), Outcome::Answered);
    assert_eq!(
        (root.texts().await.pop().unwrap(), cluster.db.count("sessions").await),
        ("re: continue".into(), 3)
    );
}

#[tokio::test]
async fn a_decline_at_the_root_loses_no_work_of_the_background() {
    let gate = Gate::new();
    let cluster = builder(&gate).start().await;
    let root = cluster.session("s").await;
    let [quick, slow] = ["quick", "hold"].map(|prompt| task_with(prompt, "background", true));
    root.prompt(&calls([quick, slow, json!(["pay", {}])])).await;
    eventually("the quick one's result", async || root.inputs().await.len() == 2).await;

    root.reply(&root.parked().await[0], decline("")).await;

    gate.open();
    until_all_rest(&cluster).await;
    let told = cluster.model.requests().all().pop().unwrap().user_texts().concat();
    assert!(told.contains("re: quick") && told.contains("\n\nheld"), "{told}");
}

#[tokio::test]
async fn a_crash_costs_no_task_that_waits_for_its_turn() {
    let cluster = builder(&Gate::new()).fixed_tool("stuck", ToolResponse::ok("late").wait(&Gate::new()));
    let cluster = cluster.config("agents.default.max_parallel_tools = 1").start().await;
    let root = cluster.session("s").await;
    let input = root.prompt(&calls([json!(["stuck", {}]), task("one"), task("two")])).await;
    cluster.tools.calls().nth(0).soon().await;

    cluster.runner(0).kill().await;
    cluster.restart(&cluster.runner(0)).await;

    assert!(root.answer(&input).await.ends_with("| re: one | re: two"));
}

#[tokio::test]
async fn the_children_of_a_quarantined_child_are_stopped() {
    let cluster = builder(&Gate::new()).fixed_tool("stuck", ToolResponse::ok("late").wait(&Gate::new()));
    let cluster = cluster.config("agents.helper.tools = ['stuck', 'pay']").manual_recovery().start().await;
    let root = cluster.session("s").await;
    root.prompt(&nested(1, &calls([task(&pay()), json!(["stuck", {}])]))).await;
    root.parked().await;
    let [child] = children(&cluster, &root).await;
    let [grandchild] = children(&cluster, &child).await;
    cluster.runner(0).kill().await;
    cluster.db.expire_leases().await;
    cluster.db.execute("UPDATE executions SET phase = 'bogus'").await;

    assert_eq!(cluster.recover().await.quarantined, 1);

    until_status(&grandchild, SessionStatus::Idle).await;
    assert_eq!(grandchild.get().await.last_outcome(), Outcome::Interrupted);
}
