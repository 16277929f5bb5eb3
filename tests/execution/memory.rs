//! A runner takes work by its size.

use crate::{
    harness::*,
    models::support::{file, fork, with_files},
};

/// Heavy sessions get 10.5 MiB of this, which is room for four that have an image of 1 MB.
const BUDGET: &str = "runner.max_memory_bytes = 16777216";
const MB: usize = 1_000_000;

/// A request with a file is answered once the gate opens, and any other at once.
fn slow_with_files(gate: &Gate) -> Builder {
    let slow = Completion::say("seen").wait(gate);
    let script = move |request: &ModelRequest| {
        if request.files.is_empty() { Completion::say("read") } else { slow.clone() }
    };
    Cluster::with_model(script).config(BUDGET)
}

async fn show(session: &Session, bytes: usize) -> String {
    session.send(with_files(session, [file("a.png", vec![7; bytes])])).await.input_id
}

async fn showing(cluster: &Cluster, id: &str, bytes: usize) -> Session {
    let session = cluster.session(id).await;
    show(&session, bytes).await;
    session
}

/// Text is answered only after the runner has looked at all that came before it.
async fn assert_text_passes(cluster: &Cluster, running: i64, waiting: i64) {
    assert_eq!(cluster.session("text").await.ask("hello").await, "read");
    let counts = (cluster.db.count("executions").await, cluster.db.count("wakes").await);
    assert_eq!(counts, (running, waiting));
}

async fn assert_answered(sessions: &[Session]) {
    for session in sessions {
        assert_eq!(session.wait().await.outcome(), Outcome::Answered);
    }
}

#[tokio::test]
async fn a_backlog_of_images_runs_within_the_budget_and_text_passes_it() {
    let gate = Gate::new();
    let cluster = slow_with_files(&gate).runners(0).start().await;
    let mut sessions = Vec::new();
    for number in 0..10 {
        sessions.push(showing(&cluster, &format!("s{number}"), MB).await);
    }
    cluster.add("runner").await;
    gate.reached_by(4).soon().await;

    assert_text_passes(&cluster, 4, 6).await;

    gate.open();
    assert_answered(&sessions).await;
}

#[tokio::test]
async fn a_session_larger_than_the_budget_runs_alone_and_later_heavy_ones_do_not_pass_it() {
    let (first, second) = (Gate::new(), Gate::new());
    let replies =
        [Completion::say("a").wait(&first), Completion::say("read"), Completion::say("b").wait(&second)];
    let cluster = Cluster::with_completions([&replies[..], &[Completion::say("c")]].concat());
    let cluster = cluster.config(BUDGET).manual_recovery().start().await;
    let early = showing(&cluster, "early", MB).await;
    first.reached().soon().await;
    let huge = showing(&cluster, "huge", 8 * MB).await;
    // Admission's own call may still be on its way. This one returns once the session has a slot.
    cluster.runner(0).wake(&huge).await;
    eventually("the huge one to be turned away", async || {
        let active = cluster.runner(0).runner_client().list_active(v1::ListActiveRequest::default()).await;
        active.unwrap().into_inner().sessions.len() == 1
    })
    .await;
    let late = showing(&cluster, "late", MB).await;
    assert_text_passes(&cluster, 1, 2).await;

    first.open();
    second.reached().soon().await;

    assert_eq!((huge.status().await, late.status().await), (SessionStatus::Running, SessionStatus::Due));
    second.open();
    assert_answered(&[early, huge, late]).await;
}

#[tokio::test]
async fn a_session_that_outgrows_its_room_in_mid_turn_waits_with_no_lease() {
    let (gate, tool) = (Gate::new(), Gate::new());
    let slow = Completion::say("seen").wait(&gate);
    let cluster = Cluster::with_model(move |request| match request.last_user_text() {
        "call" if request.tool_results().is_empty() => Completion::new().call("look", "{}"),
        _ => slow.clone(),
    });
    let cluster = cluster
        .fixed_tool("look", ToolResponse::ok("ok").wait(&tool))
        .config(BUDGET)
        .manual_recovery()
        .start()
        .await;
    let heavy = showing(&cluster, "heavy", 4 * MB).await;
    gate.reached().soon().await;
    let growing = cluster.session("growing").await;
    growing.prompt("call").await;
    tool.reached().soon().await;
    show(&growing, MB).await;

    tool.open();

    eventually("the session to wait", async || growing.status().await == SessionStatus::Due).await;
    assert_eq!(cluster.model.requests().count(), 2);
    gate.open();
    assert_answered(&[heavy, growing]).await;
    assert_eq!((cluster.model.requests().count(), cluster.tools.calls().count()), (3, 1));
}

#[tokio::test]
async fn long_texts_forks_and_prompts_that_come_during_the_wait_are_weighed() {
    let cluster = Cluster::builder().runners(0).manual_recovery().start().await;
    let heavy = async || cluster.db.count("wakes WHERE lane = 'heavy'").await;
    let session = cluster.session("s").await;
    session.prompt("short").await;
    assert_eq!(heavy().await, 0);
    session.prompt(&"long ".repeat(100_000)).await;
    assert_eq!(heavy().await, 1);

    let runner = cluster.add("runner").await;
    session.wait().await;
    runner.kill().await;
    fork(&session).await.prompt("short").await;

    assert_eq!(heavy().await, 1);
}
