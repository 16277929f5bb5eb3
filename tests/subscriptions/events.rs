//! Durable events. `Subscription` itself fails a test on a gap or a duplicate.

use rewake_api::v1::subscribe_response::Kind as Item;
use tonic::Code;

use crate::{admission::support::*, harness::*};

/// Reads to the end of the log as it is now, and returns the caught-up markers on the way.
async fn read_to_end(subscription: &mut Subscription, session: &Session) -> Vec<i64> {
    let last_seq = session.get().await.last_seq;
    let mut markers = Vec::new();
    while subscription.cursor < last_seq {
        if let Item::CaughtUp(marker) = subscription.next().await {
            assert_eq!(marker.seq, subscription.cursor);
            markers.push(marker.seq);
        }
    }
    markers
}

#[tokio::test]
async fn a_subscription_replays_after_its_cursor_marks_the_end_once_and_follows() {
    let cluster = Cluster::builder().start().await;
    let session = cluster.session("s").await;
    session.ask("before").await;
    session.wait().await;
    let end = session.get().await.last_seq;
    let mut subscriptions = Vec::new();

    for cursor in 0..=end {
        let mut subscription = session.subscribe_after(cursor, false).await;
        assert_eq!(subscription.catch_up().await, end);
        assert_eq!(subscription.cursor, end);
        subscriptions.push(subscription);
    }
    for text in ["after", "and again"] {
        session.ask(text).await;
        session.wait().await;
    }

    let events = session.events().await;
    for (cursor, mut subscription) in subscriptions.into_iter().enumerate() {
        assert_eq!(read_to_end(&mut subscription, &session).await, [0; 0]);
        assert_eq!(subscription.events, events[cursor..]);
    }
}

#[tokio::test]
async fn events_written_during_the_replay_come_once() {
    let cluster = Cluster::with_completions([Completion::say("ok")]).start().await;
    let session = cluster.session("s").await;
    // More than the connection buffers, so the replay stalls until it is read.
    for _ in 0..8 {
        cancel(&session, &session.hold(&"x".repeat(MIB)).await).await.unwrap();
    }
    let end_at_start = session.get().await.last_seq;
    let mut subscription = session.through(&cluster.admission(0)).subscribe_after(0, true).await;

    session.ask("during").await;
    assert!(subscription.catch_up().await >= end_at_start);
    session.ask("after").await;
    session.wait().await;

    assert_eq!(read_to_end(&mut subscription, &session).await, [0; 0]);
    assert!(subscription.events == session.events().await);
}

#[tokio::test]
async fn subscribers_that_join_a_busy_session_through_any_pod_miss_nothing() {
    const STEPS: usize = 12;
    let gate = Gate::new();
    let mut replies = vec![Completion::say("working").call("work", "{}"); STEPS];
    replies.push(Completion::say("done").wait(&gate));
    let cluster = Cluster::with_completions(replies)
        .fixed_tool("work", ToolResponse::ok("ok"))
        .admissions(2)
        .start()
        .await;
    let session = cluster.session("s").await;
    session.prompt("go").await;
    let mut subscriptions = Vec::new();

    for step in 0..STEPS {
        cluster.model.requests().nth(step).await;
        let mut subscription = session.through(&cluster.admission(step % 2)).subscribe_after(0, true).await;
        subscription.catch_up().await;
        subscriptions.push(subscription);
    }
    gate.open();
    session.wait().await;

    let events = session.events().await;
    for mut subscription in subscriptions {
        assert_eq!(read_to_end(&mut subscription, &session).await, [0; 0]);
        assert_eq!(subscription.events, events);
    }
}

#[tokio::test]
async fn an_event_that_no_runner_saw_reaches_subscribers_of_every_pod() {
    let cluster = admission_only().admissions(2).start().await;
    let session = cluster.session("s").await;
    let subscriptions = [session.subscribe().await, session.through(&cluster.admission(1)).subscribe().await];

    cancel(&session, &session.hold("hello").await).await.unwrap();

    for mut subscription in subscriptions {
        subscription.until(|kind| matches!(kind, Kind::InputCancelled(_))).await;
        assert_eq!(subscription.events, session.events().await);
    }
}

#[tokio::test]
async fn a_client_whose_pod_died_goes_on_through_another_however_much_it_missed() {
    let gate = Gate::new();
    let many_calls = (0..100).fold(Completion::new().wait(&gate), |reply, _| reply.call("missing", "{}"));
    let mut replies = vec![many_calls; 6];
    replies.push(Completion::say("done"));
    let cluster = Cluster::with_completions(replies).admissions(2).start().await;
    let session = cluster.session("s").await;
    let mut before = session.subscribe().await;
    session.prompt("go").await;
    before.until(|kind| matches!(kind, Kind::StepStarted(_))).await;

    cluster.admission(0).kill().await;
    before.until_error().await;
    gate.open();
    let session = session.through(&cluster.admission(1));
    session.wait().await;
    let mut after = session.subscribe_after(before.cursor, true).await;
    after.catch_up().await;

    assert!(after.events.len() > 1000, "the client should have missed more than the largest page");
    assert!([before.events, after.events].concat() == session.events().await);
}

#[tokio::test]
async fn a_subscription_follows_a_session_across_a_takeover() {
    let gate = Gate::new();
    let replies =
        [Completion::say("lost words").wait(&Gate::new()), Completion::say("new words").wait(&gate)];
    let cluster = Cluster::with_completions(replies).admissions(2).start().await;
    let session = cluster.session("s").await;
    let mut subscription = session.through(&cluster.admission(1)).subscribe().await;
    session.prompt("go").await;
    subscription.until_text("lost words").await;

    cluster.runner(0).kill().await;
    cluster.add("runner").await;

    subscription.until_text("new words").await;
    gate.open();
    assert_eq!(session.wait().await.outcome(), Outcome::Answered);
    assert_eq!(read_to_end(&mut subscription, &session).await, [0; 0]);
    assert_eq!(subscription.events, session.events().await);
    assert_eq!(events_of!(subscription.events, Recovered).len(), 1);
}

#[tokio::test]
async fn a_cursor_beyond_the_log_is_out_of_range() {
    let cluster = admission_only().start().await;
    let session = cluster.session("s").await;
    session.hold("hello").await;
    let list = async |after_seq| {
        let request = v1::ListEventsRequest { session_id: "s".into(), after_seq, ..Default::default() };
        session.client().list_events(request).await.map(tonic::Response::into_inner)
    };

    for cursor in [3, i64::MAX] {
        refused(first_item(&session, cursor).await, Code::OutOfRange, ErrorReason::CursorOutOfRange);
        refused(list(cursor).await, Code::OutOfRange, ErrorReason::CursorOutOfRange);
    }

    assert_eq!(list(2).await.unwrap(), v1::ListEventsResponse::default());
    let Item::CaughtUp(caught_up) = session.subscribe_after(2, false).await.next().await else {
        panic!("no marker")
    };
    assert_eq!((caught_up.seq, caught_up.heartbeat_interval.unwrap().seconds), (2, 15));
}
