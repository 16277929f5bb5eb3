//! Interrupt stops what runs and what is owed, and loses nothing.

use crate::harness::*;

fn stalling() -> Builder {
    Cluster::with_completions([Completion::say("so far").wait(&Gate::new()), Completion::say("fine")])
}

async fn states(session: &Session) -> Vec<InputState> {
    session.inputs().await.iter().map(v1::Input::state).collect()
}

#[tokio::test]
async fn interrupt_through_another_admission_stops_the_stream_and_keeps_the_partial_text() {
    let cluster = stalling().admissions(2).runners(2).start().await;
    let session = cluster.session("s").await;
    let mut subscription = session.subscribe().await;
    let input = session.prompt("go").await;
    subscription.until_text("so far").await;

    session.through(&cluster.admission(1)).interrupt().await;

    let end = session.wait_for(&input).await;
    assert_eq!(end.outcome(), Outcome::Interrupted);
    let message = end.message.unwrap();
    assert_eq!((message.text().as_str(), message.assistant().state()), ("so far", StepState::Interrupted));
    cluster.model.requests().all()[0].hangup.wait().soon().await;
    assert_eq!(session.status().await, SessionStatus::Idle);

    assert_eq!(session.ask("next").await, "fine");
    assert_eq!(cluster.model.requests().all()[1].assistant_turns()[0].text, "so far");
}

#[tokio::test]
async fn interrupt_stops_tools_and_fails_the_open_calls() {
    let gate = Gate::new();
    let calls = Completion::new().call("quick", "{}").call("slow", "{}").call("quick", "{}");
    let cluster = Cluster::with_completions([calls, Completion::say("fine")])
        .fixed_tool("quick", ToolResponse::ok("done"))
        .fixed_tool("slow", ToolResponse::ok("late").wait(&gate))
        .config("agents.default.max_parallel_tools = 1");
    let cluster = cluster.start().await;
    let session = cluster.session("s").await;
    session.prompt("go").await;
    gate.reached().soon().await;

    session.interrupt().await;

    assert_eq!(session.wait().await.outcome(), Outcome::Interrupted);
    cluster.tools.calls_to("slow")[0].hangup.wait().soon().await;
    let calls = session.calls().await;
    assert_eq!(calls[0].outcome().output, "done");
    for (call, was_sent) in [(&calls[1], true), (&calls[2], false)] {
        assert_eq!(call.error().message, "Tool execution interrupted");
        assert_eq!(call.outcome().outcome_unknown, was_sent);
    }

    assert_eq!(session.ask("next").await, "fine");
    assert_eq!(cluster.model.requests().all()[1].tool_results().len(), 3);
    assert_eq!(cluster.tools.calls().count(), 2);
}

#[tokio::test]
async fn interrupt_is_durable_and_disarms_inputs_without_the_runners_help() {
    let cluster = stalling().manual_recovery().start().await;
    let session = cluster.session("s").await;
    session.prompt("go").await;
    cluster.model.requests().nth(0).soon().await;
    session.prompt("steer").await;
    session.queue("queued").await;
    cluster.runner(0).freeze().await;

    session.interrupt().await;

    assert_eq!(cluster.db.column::<String>("SELECT phase FROM executions").await, ["cancelled"]);
    assert_eq!(states(&session).await, [InputState::Promoted, InputState::Disarmed, InputState::Disarmed]);
    assert_eq!(cluster.db.count("inputs WHERE wake_pending").await, 0);

    cluster.runner(0).signal(Signal::SIGCONT);
    assert_eq!(session.wait().await.outcome(), Outcome::Interrupted);
    assert_eq!(cluster.recover().await, v1::RecoverResponse::default());
    assert_eq!(states(&session).await, [InputState::Interrupted, InputState::Disarmed, InputState::Disarmed]);
    assert_eq!(cluster.model.requests().count(), 1);
}

#[tokio::test]
async fn a_runner_that_is_never_told_of_an_interrupt_still_stops() {
    let cluster = stalling().start().await;
    let session = cluster.session("s").await;
    session.prompt("go").await;
    let request = cluster.model.requests().nth(0).soon().await;
    let commit = cluster.db.barrier("UPDATE ON executions", "NEW.phase = 'cancelled'").await;

    let mut client = session.client();
    let interrupt =
        client.interrupt(v1::InterruptRequest { session_id: session.id.clone(), ..Default::default() });
    let (response, ()) = tokio::join!(interrupt, async {
        commit.reached().await;
        cluster.admission(0).kill().await;
        commit.release().await;
    });
    assert!(response.is_err());

    request.hangup.wait().soon().await;
    let session = session.through(&cluster.add("admission").await);
    assert_eq!(session.wait().await.outcome(), Outcome::Interrupted);
    let ends = events_of!(session.events().await, ExecutionEnded);
    assert_eq!(ends[0].reason(), v1::ExecutionEnd::Interrupted);
}

#[tokio::test]
async fn inputs_that_no_runner_has_taken_stay_disarmed_until_resume() {
    let cluster = Cluster::builder().runners(0).start().await;
    let session = cluster.session("s").await;
    let stopped = session.prompt("stopped").await;

    assert_eq!(session.interrupt().await.status(), SessionStatus::Idle);
    assert_eq!(session.wait_for(&stopped).await.outcome(), Outcome::Interrupted);
    assert_eq!(cluster.db.count("wakes").await, 0);

    cluster.add("runner").await;
    session.ask("later").await;
    assert_eq!(session.texts().await, ["later", "re: later"]);

    session.resume().await;
    assert_eq!(session.answer(&stopped).await, "re: stopped");
}

#[tokio::test]
async fn interrupt_disarms_a_pending_continuation() {
    let cluster = stalling().manual_recovery().start().await;
    let session = cluster.session("s").await;
    session.prompt("go").await;
    cluster.model.requests().nth(0).soon().await;
    cluster.runner(0).kill().await;
    cluster.db.expire_leases().await;
    assert_eq!(cluster.recover().await.continued, 1);

    assert_eq!(session.interrupt().await.status(), SessionStatus::Idle);

    assert_eq!(states(&session).await, [InputState::Interrupted, InputState::Disarmed]);
    assert_eq!(cluster.db.count("recoveries WHERE wake_pending").await, 0);
    cluster.restart(&cluster.runner(0)).await;
    assert_eq!(cluster.recover().await, v1::RecoverResponse::default());
    assert_eq!(session.ask("next").await, "fine");
    assert_eq!(cluster.model.requests().all()[1].user_texts(), ["go", "next"]);
}

#[tokio::test]
async fn interrupt_with_nothing_running_or_owed_changes_nothing() {
    let cluster = Cluster::builder().start().await;
    let session = cluster.session("s").await;
    session.ask("first").await;
    session.hold("held").await;
    let before = session.events().await;

    session.interrupt().await;

    assert_eq!(session.events().await, before);
    assert_eq!(session.wait().await.outcome(), Outcome::Answered);
    assert_eq!(states(&session).await, [InputState::Answered, InputState::Held]);
}

#[tokio::test]
async fn a_prompt_admitted_before_the_runner_has_stopped_runs_normally() {
    let cluster = stalling().manual_recovery().start().await;
    let session = cluster.session("s").await;
    let first = session.prompt("go").await;
    cluster.model.requests().nth(0).soon().await;
    cluster.runner(0).freeze().await;

    session.interrupt().await;
    let next = session.prompt("next").await;
    cluster.runner(0).signal(Signal::SIGCONT);

    assert_eq!(session.answer(&next).await, "fine");
    assert_eq!(session.input(&first).await.state(), InputState::Interrupted);
}

#[tokio::test]
async fn a_retried_interrupt_or_resume_leaves_later_work_alone() {
    let cluster = Cluster::builder().runners(0).start().await;
    let session = cluster.session("s").await;
    let interrupt = v1::InterruptRequest { session_id: "s".into(), idempotency_key: "stop".into() };
    let resume = v1::ResumeRequest { session_id: "s".into(), idempotency_key: "go".into() };
    session.prompt("first").await;
    session.client().interrupt(interrupt.clone()).await.unwrap();
    session.client().resume(resume.clone()).await.unwrap();

    session.client().interrupt(interrupt).await.unwrap();
    assert_eq!(states(&session).await, [InputState::Armed]);

    session.interrupt().await;
    session.client().resume(resume).await.unwrap();
    assert_eq!(states(&session).await, [InputState::Disarmed]);
}
