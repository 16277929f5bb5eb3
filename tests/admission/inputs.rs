//! Pending inputs, their outcomes, and waiting for them.

use std::time::Duration;

use tokio::task::JoinHandle;
use tonic::{Code, Request};

use super::support::*;
use crate::harness::*;

/// Starts a Wait, having seen that one does not return yet. An empty id waits for the session.
async fn start_waiting(session: &Session, input_id: &str) -> JoinHandle<v1::WaitResponse> {
    let (waiter, id) = (session.clone(), input_id.to_owned());
    let waiting = tokio::spawn(async move { waiter.wait_for(&id).await });
    let mut request = Request::new(v1::WaitRequest {
        session_id: session.id.clone(),
        input_id: input_id.into(),
        through_outages: true,
    });
    request.set_timeout(Duration::from_millis(100));
    let status = session.client().wait(request).await.expect_err("Wait returned too early");
    assert!(matches!(status.code(), Code::Cancelled | Code::DeadlineExceeded), "{status}");
    waiting
}

/// Ends the turn with `end`. Waits for the session and for the input, begun before or after, must agree.
async fn wait_across(session: &Session, input_id: &str, end: impl AsyncFnOnce()) -> v1::WaitResponse {
    let waits = [start_waiting(session, "").await, start_waiting(session, input_id).await];
    end().await;
    let response = session.wait().await;
    assert_eq!(session.wait_for(input_id).await, response);
    for wait in waits {
        assert_eq!(wait.await.unwrap(), response);
    }
    response
}

/// Checks that the input keeps what Wait reported.
async fn assert_kept(session: &Session, input_id: &str, state: InputState, end: &v1::WaitResponse) {
    let input = session.input(input_id).await;
    assert_eq!((input.state(), &input.error), (state, &end.error));
    assert_eq!(input.answer_message_id, end.message.as_ref().expect("the turn has a message").id);
}

#[tokio::test]
async fn pending_inputs_are_listed_and_a_cancelled_one_never_runs() {
    let gate = Gate::new();
    let cluster = Cluster::with_completions([Completion::say("ok").wait(&gate)]).start().await;
    let session = cluster.session("s").await;
    let running = session.prompt("running").await;
    gate.reached().await;
    let ids = [session.prompt("steer").await, session.hold("held").await, session.queue("kept").await];
    let pending = async || {
        let request =
            v1::ListInputsRequest { session_id: "s".into(), pending_only: true, ..Default::default() };
        let page = session.client().list_inputs(request).await.unwrap().into_inner();
        page.inputs.into_iter().map(|input| input.id).collect::<Vec<_>>()
    };
    assert_eq!(pending().await, ids);

    for id in [&ids[0], &ids[1], &ids[0]] {
        assert_eq!(cancel(&session, id).await.unwrap().into_inner().state(), InputState::Cancelled);
    }
    refused(cancel(&session, &running).await, Code::FailedPrecondition, ErrorReason::InputNotPending);
    refused(cancel(&session, "unknown").await, Code::NotFound, ErrorReason::InputNotFound);

    assert_eq!(pending().await, ids[2..]);
    gate.open();
    session.wait().await;
    assert_eq!(session.texts().await, ["running", "ok", "kept", "ok"]);
    assert_eq!(events_of!(session.events().await, InputCancelled).len(), 2);
    assert_eq!(session.inputs().await.len(), 4);
    refused(cancel(&session, &running).await, Code::FailedPrecondition, ErrorReason::InputNotPending);
}

#[tokio::test]
async fn cancelling_the_only_input_ends_the_waits_and_leaves_nothing_due() {
    let cluster = admission_only().admissions(2).start().await;
    let session = cluster.session("s").await;
    assert_eq!(session.wait().await.outcome(), Outcome::Idle);
    let id = session.prompt("hello").await;
    let elsewhere = session.through(&cluster.admission(1));
    let (for_session, for_input) =
        (start_waiting(&elsewhere, "").await, start_waiting(&elsewhere, &id).await);

    cancel(&session, &id).await.unwrap();

    assert_eq!(for_input.await.unwrap().outcome(), Outcome::Cancelled);
    assert_eq!(for_session.await.unwrap().outcome(), Outcome::Idle);
    assert_eq!(cluster.db.count("wakes").await, 0);
}

#[tokio::test]
async fn a_full_inbox_refuses_new_prompts_but_not_retries() {
    let cluster = admission_only().config("admission.max_pending_inputs = 2").start().await;
    let session = cluster.session("s").await;
    let receipt = session.send(named(&session, "first", "hello")).await;
    session.hold("second").await;

    let result = session.client().prompt(session.request("third")).await;

    let message = refused(result, Code::ResourceExhausted, ErrorReason::LimitReached);
    assert!(message.contains("max_pending_inputs"), "{message}");
    assert_eq!(session.send(named(&session, "first", "hello")).await, receipt);
    cancel(&session, "first").await.unwrap();
    session.prompt("third").await;
}

#[tokio::test]
async fn wait_reports_an_answer_with_its_message() {
    let gate = Gate::new();
    let cluster = Cluster::with_completions([Completion::say("Par").wait(&gate).text("is")]).start().await;
    let session = cluster.session("s").await;
    let id = session.prompt("The capital of France?").await;

    let end = wait_across(&session, &id, async || gate.open()).await;

    assert_eq!((end.outcome(), &end.error), (Outcome::Answered, &None));
    assert_kept(&session, &id, InputState::Answered, &end).await;
    assert_eq!(end.message.unwrap().text(), "Paris");
}

#[tokio::test]
async fn wait_reports_a_failure_that_the_steers_of_the_turn_share() {
    let replies = [Completion::error(400, "no such model"), Completion::say("better")];
    let cluster = Cluster::with_completions(replies).runners(0).start().await;
    let session = cluster.session("s").await;
    let ids = [session.prompt("one").await, session.prompt("two").await];

    let end = wait_across(&session, &ids[0], async || drop(cluster.add("runner").await)).await;

    let error = end.error.as_ref().unwrap();
    assert_eq!((end.outcome(), error.reason()), (Outcome::Failed, ErrorReason::ModelRejected));
    assert!(error.message.contains("no such model"), "{error}");
    assert_eq!(session.ask("three").await, "better");
    for id in ids {
        assert_kept(&session, &id, InputState::Failed, &end).await;
        assert_eq!(session.wait_for(&id).await, end);
    }
}

#[tokio::test]
async fn wait_reports_an_interrupt_for_the_turn_and_for_a_disarmed_input() {
    let cluster = Cluster::with_completions([Completion::say("So far").wait(&Gate::new())]).start().await;
    let session = cluster.session("s").await;
    let id = session.prompt("hello").await;
    session.subscribe().await.until_text("So far").await;
    let queued = session.queue("next").await;
    let for_queued = start_waiting(&session, &queued).await;

    let end = wait_across(&session, &id, async || drop(session.interrupt().await)).await;

    assert_eq!(end.outcome(), Outcome::Interrupted);
    assert_eq!(end.error.as_ref().unwrap().reason(), ErrorReason::Interrupted);
    assert_kept(&session, &id, InputState::Interrupted, &end).await;
    assert_eq!(end.message.unwrap().text(), "So far");
    let disarmed = for_queued.await.unwrap();
    assert_eq!((disarmed.outcome(), disarmed.message), (Outcome::Interrupted, None));
}

#[tokio::test]
async fn wait_reports_a_quarantine_with_its_reason() {
    let gate = Gate::new();
    let cluster = Cluster::with_completions([Completion::new().wait(&gate)])
        .config("recovery.max_crashes = 1")
        .start()
        .await;
    let session = cluster.session("s").await;
    let id = session.prompt("hello").await;
    gate.reached().await;

    let end = wait_across(&session, &id, async || cluster.runner(0).kill().await).await;

    assert_eq!(end.outcome(), Outcome::Quarantined);
    let (error, reason) = (end.error.unwrap(), session.get().await.quarantine_reason);
    assert_eq!(error.reason(), ErrorReason::SessionQuarantined);
    assert!(!reason.is_empty() && error.message.contains(&reason), "{error}");
}

#[tokio::test]
async fn wait_for_an_input_returns_while_the_session_goes_on() {
    let gates = [Gate::new(), Gate::new()];
    let replies =
        [Completion::say("first answer").wait(&gates[0]), Completion::say("second answer").wait(&gates[1])];
    let cluster = Cluster::with_completions(replies).start().await;
    let session = cluster.session("s").await;
    let first = session.prompt("first").await;
    gates[0].reached().await;
    // The reply under way is final, so this steer starts a turn of its own.
    let second = session.prompt("second").await;

    gates[0].open();

    assert_eq!(session.answer(&first).await, "first answer");
    let end = wait_across(&session, &second, async || gates[1].open()).await;
    assert_eq!(end.message.unwrap().text(), "second answer");
    assert_eq!(session.answer(&first).await, "first answer");
}

#[tokio::test]
async fn wait_for_a_held_input_lasts_until_it_has_run() {
    let cluster = Cluster::builder().start().await;
    let session = cluster.session("s").await;
    let id = session.hold("later").await;
    assert_eq!(session.wait().await.outcome(), Outcome::Idle);
    let waiting = start_waiting(&session, &id).await;

    session.resume().await;

    assert_eq!(waiting.await.unwrap().message.unwrap().text(), "re: later");
}

#[tokio::test]
async fn the_steers_of_one_turn_share_its_answer() {
    let gate = Gate::new();
    let cluster =
        Cluster::with_completions([Completion::new().call("work", "{}"), Completion::say("all done")])
            .fixed_tool("work", ToolResponse::ok("ok").wait(&gate))
            .start()
            .await;
    let session = cluster.session("s").await;
    let first = session.prompt("one").await;
    gate.reached().await;
    let ids = [first, session.prompt("two").await, session.prompt("three").await];

    gate.open();

    let end = session.wait().await;
    assert_eq!(end.message.as_ref().unwrap().text(), "all done");
    for id in ids {
        assert_kept(&session, &id, InputState::Answered, &end).await;
    }
}
