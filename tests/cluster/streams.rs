//! Subscribers that stall, streams that are idle, and pods that leave.

use rewake_api::v1::{admission_client::AdmissionClient, subscribe_response::Kind as Item};
use tonic::transport::Endpoint;

use super::*;

/// A subscription on a connection of its own, which takes only `window` bytes until it is read.
async fn stalled(admission: &Service, after_seq: i64, window: u32) -> Subscription {
    let endpoint = Endpoint::from_shared(admission.url()).unwrap().initial_stream_window_size(window);
    let request =
        v1::SubscribeRequest { session_id: "s".into(), after_seq, deltas: true, ..Default::default() };
    let stream = AdmissionClient::new(endpoint.connect_lazy()).subscribe(request).soon().await.unwrap();
    Subscription::new(stream.into_inner(), after_seq)
}

#[tokio::test]
async fn a_subscriber_that_never_reads_holds_up_no_one_and_gets_every_event_afterwards() {
    const TURNS: usize = 12;
    let reply = (0..16).fold(Completion::new(), |reply, _| reply.text("x".repeat(4096)));
    let cluster = Cluster::with_completions([reply]).admissions(2).start().await;
    let session = cluster.session("s").await;
    let mut sleeper = stalled(&cluster.admission(1), 0, 16 * 1024).await;
    let mut reader = session.through(&cluster.admission(1)).subscribe().await;

    for _ in 0..TURNS {
        session.prompt("more").await;
        reader.until_turn_ends().await;
    }

    for _ in 0..TURNS {
        sleeper.until_turn_ends().await;
    }
    assert!(sleeper.events == reader.events);
    assert!(sleeper.streamed(v1::DeltaKind::Text).len() < reader.streamed(v1::DeltaKind::Text).len());
}

#[tokio::test]
async fn subscribers_that_stall_between_two_pages_hold_no_database_connection() {
    const EVENTS: i64 = 640;
    let cluster = Cluster::builder().config("database.max_connections = 1").runners(0).recoveries(0);
    let cluster = cluster.start().await;
    let session = cluster.session("s").await;
    for _ in 1..EVENTS {
        session.hold("x").await;
    }

    let mut sleepers = Vec::new();
    // Some of these fill their window just as the next page is being read from the database.
    for window in (1..=32).map(|step| step * 3000) {
        sleepers.push(stalled(&cluster.admission(0), 0, window).await);
        assert_eq!(session.status().await, SessionStatus::Idle);
    }

    assert_eq!(session.subscribe().await.cursor, EVENTS);
    assert_eq!(sleepers[0].catch_up().await, EVENTS);
}

#[tokio::test]
async fn an_idle_stream_carries_heartbeats() {
    let cluster = Cluster::builder().config("admission.heartbeat_interval = '50ms'").runners(0).recoveries(0);
    let cluster = cluster.start().await;
    let mut subscription = cluster.session("s").await.subscribe().await;

    for _ in 0..3 {
        assert!(matches!(subscription.next().await, Item::Heartbeat(_)));
    }
}

#[tokio::test]
async fn a_pod_that_shuts_down_ends_its_streams_as_unavailable_and_waits_for_no_stalled_one() {
    let cluster = Cluster::builder().admissions(2).runners(0).start().await;
    let session = cluster.session("s").await;
    session.prompt(&"x".repeat(64 * 1024)).await;
    let _sleeper = stalled(&cluster.admission(0), 0, 4096).await;
    let mut subscription = session.subscribe().await;

    cluster.admission(0).signal(Signal::SIGTERM);

    let status = subscription.until_error().await;
    assert_eq!((status.code(), reason_of(&status)), (Code::Unavailable, Some(ErrorReason::ShuttingDown)));
    assert!(cluster.admission(0).exit().await.success());
    let mut resumed =
        session.through(&cluster.admission(1)).subscribe_after(subscription.cursor, false).await;
    cluster.add("runner").await;
    resumed.until_turn_ends().await;
}
