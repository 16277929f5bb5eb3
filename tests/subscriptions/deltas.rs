//! Live text. `Subscription` itself fails a test if a part's offsets do not start at 0 and join up.

use rewake_api::v1::{DeltaKind, part, subscribe_response::Kind as Item};

use crate::harness::*;

/// The deltas of one part, joined.
fn streamed_part(subscription: &Subscription, message_id: &str, attempt: i32, index: i32) -> String {
    let of_part =
        |delta: &&v1::Delta| (&*delta.message_id, delta.attempt, delta.index) == (message_id, attempt, index);
    subscription.deltas.iter().filter(of_part).map(|delta| delta.text.as_str()).collect()
}

fn text_of(finished: &v1::PartFinished) -> &str {
    match finished.part.as_ref().and_then(|part| part.kind.as_ref()).expect("a part has a kind") {
        part::Kind::Text(text) | part::Kind::Reasoning(text) => text,
        part::Kind::ToolCall(call) => &call.arguments,
    }
}

#[tokio::test]
async fn deltas_of_each_kind_add_up_to_their_finished_part_and_never_move_the_cursor() {
    let gates = [Gate::new(), Gate::new()];
    let reply = Completion::new().reasoning("Let me ").reasoning("think.").text("Héllo 🙂").wait(&gates[0]);
    let reply = reply.text(", world").call("work", r#"{"n":"#).arguments("1}").wait(&gates[1]);
    let cluster = Cluster::with_completions([reply, Completion::say("done")])
        .fixed_tool("work", ToolResponse::ok("ok"))
        .start()
        .await;
    let session = cluster.session("s").await;
    let mut subscription = session.subscribe().await;
    session.prompt("go").await;
    subscription.until_text("Héllo 🙂").await;
    let cursor = subscription.cursor;

    gates[0].open();
    subscription.until_streamed(DeltaKind::ToolInput, r#"{"n":1}"#).await;

    assert_eq!((subscription.cursor, session.get().await.last_seq), (cursor, cursor));
    assert_eq!(subscription.streamed(DeltaKind::Reasoning), "Let me think.");
    assert_eq!(subscription.streamed(DeltaKind::Text), "Héllo 🙂, world");
    assert!(subscription.deltas.iter().any(|delta| delta.offset == "Héllo 🙂".len() as i64));
    assert_eq!(subscription.deltas.last().unwrap().tool, "work");
    let message_id = events_of!(subscription.events, StepStarted)[0].message_id.clone();
    gates[1].open();
    subscription.until(|kind| matches!(kind, Kind::AttemptEnded(_))).await;
    let parts = events_of!(subscription.events, PartFinished);
    assert_eq!(parts.len(), 3);
    for (part, index) in parts.iter().zip(0..) {
        assert_eq!((&part.message_id, part.attempt, part.index), (&message_id, 1, index));
        assert_eq!(streamed_part(&subscription, &message_id, 1, index), text_of(part));
    }
}

#[tokio::test]
async fn a_subscriber_that_asks_for_no_deltas_gets_the_same_events_and_no_delta() {
    let gate = Gate::new();
    let cluster =
        Cluster::with_completions([Completion::say("Hello").wait(&gate).text(", world")]).start().await;
    let session = cluster.session("s").await;
    let (mut with, mut without) = (session.subscribe().await, session.subscribe_after(0, false).await);
    session.prompt("go").await;
    with.until_text("Hello").await;
    let mut late = session.subscribe_after(0, false).await;
    late.catch_up().await;

    gate.open();

    with.until_turn_ends().await;
    for subscription in [&mut without, &mut late] {
        subscription.until_turn_ends().await;
        assert_eq!(subscription.deltas, []);
        assert_eq!(subscription.events, with.events);
    }
}

#[tokio::test]
async fn a_subscriber_that_joins_in_mid_reply_first_gets_the_text_so_far() {
    let gates = [Gate::new(), Gate::new()];
    let reply = Completion::new().reasoning("Hm.").text("One, ").text("twö, ").wait(&gates[0]);
    let cluster =
        Cluster::with_completions([reply.text("three").wait(&gates[1])]).admissions(2).start().await;
    let session = cluster.session("s").await;
    let mut early = session.subscribe().await;
    session.prompt("count").await;
    early.until_text("One, twö, ").await;
    let cursor = early.cursor;
    let mut subscriptions = vec![early];

    // The first pod follows the reply already. The second has to ask the runner.
    for (pod, after_seq) in [(0, 0), (1, cursor), (1, 0), (0, cursor)] {
        let mut late = session.through(&cluster.admission(pod)).subscribe_after(after_seq, true).await;
        late.until_text("One, twö, ").await;
        subscriptions.push(late);
    }
    gates[0].open();

    for mut subscription in subscriptions {
        subscription.until_text("three").await;
        assert_eq!(subscription.streamed(DeltaKind::Reasoning), "Hm.");
        assert_eq!(subscription.streamed(DeltaKind::Text), "One, twö, three");
    }
}

#[tokio::test]
async fn only_the_finished_part_counts_when_an_attempt_is_abandoned() {
    let gates = [Gate::new(), Gate::new()];
    let replies = [
        Completion::say("A false start").wait(&gates[0]).break_off(),
        Completion::say("The answer").wait(&gates[1]),
    ];
    let cluster = Cluster::with_completions(replies).start().await;
    let session = cluster.session("s").await;
    let mut early = session.subscribe().await;
    let id = session.prompt("go").await;
    early.until_text("A false start").await;

    gates[0].open();
    early.until_text("The answer").await;
    assert_eq!(events_of!(early.events, AttemptEnded).len(), 1, "the retraction comes before the new text");
    let mut late = session.subscribe().await;
    late.until_text("The answer").await;
    gates[1].open();
    let message_id = early.until_turn_ends().await.message_id;

    assert_eq!(streamed_part(&early, &message_id, 1, 0), "A false start");
    assert_eq!(streamed_part(&early, &message_id, 2, 0), "The answer");
    assert_eq!(late.streamed(DeltaKind::Text), "The answer");
    let parts = events_of!(early.events, PartFinished);
    assert_eq!(
        parts.iter().map(|part| (part.attempt, text_of(part))).collect::<Vec<_>>(),
        [(2, "The answer")]
    );
    assert_eq!(session.answer(&id).await, "The answer");
}

#[tokio::test]
async fn deltas_come_only_between_the_start_of_their_step_and_their_finished_part() {
    const TURNS: usize = 10;
    let gate = Gate::new();
    let reply = (0..20).fold(Completion::say("0 ").wait(&gate), |reply, _| reply.text("word "));
    let cluster = Cluster::with_completions([reply]).config("admission.poll_interval = '5ms'").start().await;
    let session = cluster.session("s").await;
    let mut subscription = session.subscribe().await;
    for _ in 0..TURNS {
        session.queue("go").await;
    }
    let mut open_message = None;

    while events_of!(subscription.events, TurnEnded).len() < TURNS {
        match subscription.next().await {
            Item::Event(v1::Event { kind: Some(Kind::StepStarted(step)), .. }) => {
                open_message = Some(step.message_id);
            }
            Item::Event(v1::Event { kind: Some(Kind::PartFinished(part)), .. }) => {
                assert!(text_of(&part).starts_with(&streamed_part(&subscription, &part.message_id, 1, 0)));
                open_message = None;
            }
            Item::Delta(delta) => {
                assert_eq!(Some(delta.message_id), open_message);
                gate.open();
            }
            _ => {}
        }
    }

    session.wait().await;
    let mut afterwards = session.subscribe().await;
    session.hold("a later event").await;
    afterwards.until(|kind| matches!(kind, Kind::InputAdmitted(_))).await;
    assert_eq!(afterwards.deltas, []);
    assert_eq!(events_of!(afterwards.events, PartFinished), events_of!(subscription.events, PartFinished));
}
