//! Declines and interrupts.

use super::*;

#[tokio::test]
async fn a_decline_or_a_dismissed_question_stops_the_turn_and_disarms_what_is_pending() {
    let (cluster, session) = start().await;
    for (text, round) in ["use refund mail", "use question mail"].into_iter().zip(1..) {
        let (input, [request, sibling]) = park(&session, text).await;
        let queued = session.queue("next").await;

        assert_eq!(session.reply(&request, decline("")).await.state(), RequestState::Declined);

        let end = session.wait_for(&input).await;
        assert_eq!(
            (end.outcome(), end.error.unwrap().reason()),
            (Outcome::Interrupted, ErrorReason::Declined)
        );
        let message = end.message.unwrap();
        assert_eq!(message.assistant().error.as_ref().unwrap().message, "Tool execution declined");
        for call in message.calls() {
            assert_eq!(
                (&*call.error().message, call.outcome().outcome_unknown),
                ("Tool execution interrupted", false)
            );
        }
        assert_eq!(
            events_of!(session.events().await, StepEnded).pop().unwrap().state(),
            StepState::Interrupted
        );
        assert_eq!(session.input(&queued).await.state(), InputState::Disarmed);
        refused(
            try_reply(&session, &sibling, approve()).await,
            Code::FailedPrecondition,
            ErrorReason::RequestClosed,
        );
        assert_holds_nothing(&cluster).await;
        assert_eq!((cluster.model.requests().count(), cluster.tools.calls().count()), (round, 0));
    }
}

#[tokio::test]
async fn a_decline_stops_a_sibling_that_still_runs() {
    let gate = Gate::new();
    let (cluster, session) = start_with(builder(&gate)).await;
    session.prompt("use slow refund").await;
    gate.reached().soon().await;

    session.reply(&session.requests().await[0], decline("")).await;

    assert_eq!(session.wait().await.error.unwrap().message, "Tool execution declined");
    cluster.tools.calls().nth(0).await.hangup.wait().soon().await;
    assert_holds_nothing(&cluster).await;
    assert_eq!(cluster.model.requests().count(), 1);
}

#[tokio::test]
async fn feedback_is_the_calls_error_and_the_model_gets_another_step() {
    let (cluster, session) = start().await;
    let (input, [request]) = park(&session, "use refund").await;
    let queued = session.queue("next").await;

    session.reply(&request, decline("Offer a voucher.")).await;

    assert!(session.answer(&input).await.contains("Offer a voucher."));
    assert_eq!(*session.calls().await[0].error(), ErrorReason::ToolDeclined.because("Offer a voucher."));
    assert_eq!(session.answer(&queued).await, "re: next");
    assert_eq!(cluster.tools.calls().count(), 0);
}

#[tokio::test]
async fn an_interrupt_during_an_approval_closes_the_requests_and_a_new_prompt_runs() {
    let (cluster, session) = start().await;
    let (input, [request, _]) = park(&session, "use refund screen").await;

    assert_eq!(session.interrupt().await.status(), SessionStatus::Idle);

    assert_eq!(session.wait_for(&input).await.outcome(), Outcome::Interrupted);
    assert_eq!(states(&session).await, [RequestState::Cancelled; 2]);
    let unknown: Vec<_> = session.calls().await.iter().map(|call| call.outcome().outcome_unknown).collect();
    assert_eq!(unknown, [false, true], "only a client may have run its tool");
    refused(
        try_reply(&session, &request, approve()).await,
        Code::FailedPrecondition,
        ErrorReason::RequestClosed,
    );
    assert_eq!(session.ask("hello").await, "re: hello");
    assert_eq!(cluster.tools.calls().count(), 0);
}

#[tokio::test]
async fn three_parallel_calls_interrupted_after_one_result_leave_a_history_for_a_new_prompt() {
    let gate = Gate::new();
    let (cluster, session) = start_with(builder(&gate)).await;
    for text in ["use slow free slow", "use screen free refund"] {
        let mut subscription = session.subscribe().await;
        session.prompt(text).await;
        subscription.until(|kind| matches!(kind, Kind::ToolCallFinished(_))).await;

        session.interrupt().await;

        assert_eq!(session.ask("hello").await, "re: hello");
        let request = cluster.model.requests().all().pop().unwrap();
        let [.., first, second, third] = request.tool_results()[..] else { panic!("{:?}", request.turns) };
        assert_eq!(second, "free 1");
        assert!([first, third].iter().all(|result| result.contains("Tool execution interrupted")));
    }
}

#[tokio::test]
async fn a_disarmed_input_stays_interrupted_while_a_later_turn_is_parked() {
    let (_cluster, session) = start().await;
    park::<1>(&session, "use refund").await;
    let disarmed = session.queue("next").await;
    session.interrupt().await;
    park::<1>(&session, "use refund").await;

    assert_eq!(session.wait_for(&disarmed).await.outcome(), Outcome::Interrupted);
}
