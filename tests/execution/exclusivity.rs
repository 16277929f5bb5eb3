//! One execution for each session, however many wakes there are.

use futures::future::join_all;

use crate::harness::*;

#[tokio::test]
async fn runners_that_race_for_a_session_make_one_execution() {
    let gate = Gate::new();
    let cluster = Cluster::with_completions([Completion::say("once").wait(&gate)]).runners(3).start().await;
    let session = cluster.session("s").await;
    let runners = [0, 1, 2].map(|index| cluster.runner(index));
    let claim = cluster.db.barrier("INSERT ON executions", "true").await;

    let input = session.prompt("go").await;
    claim.reached().await;
    tokio::join!(join_all(runners.iter().map(|runner| runner.wake(&session))), async {
        cluster.db.until_blocked(3).await;
        claim.release().await;
    });
    gate.reached().soon().await;
    gate.open();

    assert_eq!(session.answer(&input).await, "once");
    join_all(runners.iter().map(Service::until_idle)).await;
    assert_eq!(events_of!(session.events().await, ExecutionStarted).len(), 1);
    assert_eq!(cluster.model.requests().count(), 1);
}

#[tokio::test]
async fn different_sessions_run_at_the_same_time() {
    let gate = Gate::new();
    let held = gate.clone();
    let cluster = Cluster::with_model(move |request| Completion::say(request.last_user_text()).wait(&held));
    let cluster = cluster.start().await;
    let sessions = join_all(["a", "b", "c", "d"].map(|id| cluster.session(id))).await;

    let inputs = join_all(sessions.iter().map(|session| session.prompt(&session.id))).await;
    gate.reached_by(sessions.len()).soon().await;
    gate.open();

    for (session, input) in sessions.iter().zip(inputs) {
        assert_eq!(session.answer(&input).await, session.id);
    }
}

#[tokio::test]
async fn wakes_during_a_run_start_nothing_more() {
    let gate = Gate::new();
    let cluster = Cluster::with_completions([Completion::say("once").wait(&gate)]).runners(2).start().await;
    let session = cluster.session("s").await;
    let runners = [cluster.runner(0), cluster.runner(1)];

    let input = session.prompt("go").await;
    gate.reached().soon().await;
    for runner in runners.iter().cycle().take(10) {
        runner.wake(&session).await;
    }
    gate.open();

    assert_eq!(session.answer(&input).await, "once");
    join_all(runners.iter().map(Service::until_idle)).await;
    assert_eq!(events_of!(session.events().await, ExecutionStarted).len(), 1);
    assert_eq!(cluster.model.requests().count(), 1);
}

#[tokio::test]
async fn a_wake_with_nothing_to_promote_calls_no_model() {
    let cluster = Cluster::builder().start().await;
    let session = cluster.session("s").await;
    session.ask("first").await;
    let held = session.hold("held").await;
    let last_seq = session.get().await.last_seq;

    cluster.runner(0).wake(&session).await;
    cluster.runner(0).until_idle().await;
    // A whole turn that was woken later gives a wrong run the time to show.
    cluster.session("other").await.ask("other").await;

    assert_eq!(session.get().await.last_seq, last_seq);
    assert_eq!(session.input(&held).await.state(), InputState::Held);
    assert_eq!(cluster.model.requests().count(), 2);
}

#[tokio::test]
async fn resume_joins_a_running_execution() {
    let gate = Gate::new();
    let cluster = Cluster::with_completions([Completion::say("once").wait(&gate)]).start().await;
    let session = cluster.session("s").await;

    session.prompt("go").await;
    gate.reached().soon().await;
    assert_eq!(session.resume().await.status(), SessionStatus::Running);
    gate.open();

    assert_eq!(session.wait().await.outcome(), Outcome::Answered);
    assert_eq!(session.texts().await, ["go", "once"]);
    assert_eq!(events_of!(session.events().await, ExecutionStarted).len(), 1);
}

#[tokio::test]
async fn resume_forces_a_turn_on_an_idle_session() {
    let cluster = Cluster::with_completions([Completion::say("one"), Completion::say("two")]).start().await;
    let session = cluster.session("s").await;
    session.ask("go").await;

    session.resume().await;

    assert_eq!(session.wait().await.outcome(), Outcome::Answered);
    assert_eq!(session.texts().await, ["go", "one", "two"]);
}

#[tokio::test]
async fn resume_runs_a_held_input() {
    let cluster = Cluster::builder().start().await;
    let session = cluster.session("s").await;
    let held = session.hold("held").await;

    session.resume().await;

    assert_eq!(session.answer(&held).await, "re: held");
}
