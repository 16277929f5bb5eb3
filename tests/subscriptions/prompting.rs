//! PromptAndSubscribe: a session, a prompt and a subscription in one call.

use futures::future::join_all;
use rewake_api::v1::{
    CreateSessionRequest, PromptAndSubscribeRequest as Call, subscribe_response::Kind as Item,
};
use tonic::{Code, Status};

use crate::{admission::support::*, harness::*};

fn creating(session: &Session, input_id: &str) -> Call {
    Call {
        prompt: Some(named(session, input_id, "hello")),
        create: Some(CreateSessionRequest { subject: "ada".into(), ..Default::default() }),
        after_seq: None,
        deltas: true,
        ..Default::default()
    }
}

/// The subscription fails the test unless it has the receipt first, and then the event after `cursor`.
async fn open(session: &Session, call: Call, cursor: i64) -> Result<Subscription, Status> {
    let input_id = call.prompt.clone().unwrap_or_default().input_id;
    let stream = session.client().prompt_and_subscribe(call).soon().await?.into_inner();
    let mut subscription = Subscription::new(stream, cursor);
    let Item::Receipt(receipt) = subscription.next().await else { panic!("the receipt must come first") };
    assert_eq!(receipt.admitted_seq, session.input(&input_id).await.admitted_seq);
    Ok(subscription)
}

#[tokio::test]
async fn a_new_session_and_its_prompt_are_one_commit_and_the_reply_streams() {
    let gate = Gate::new();
    let cluster = Cluster::with_completions([Completion::say("so far").wait(&gate)]).start().await;
    let session = Session::at(&cluster.admission(0), "s");

    let mut stream =
        open(&session, Call { after_seq: Some(0), ..creating(&session, "in") }, 0).await.unwrap();

    assert_eq!(stream.catch_up().await, 2);
    stream.until_text("so far").await;
    gate.open();
    assert_eq!(stream.until_turn_ends().await.input_ids, ["in"]);
    assert_eq!(cluster.db.column::<i64>("SELECT min(last_seq) FROM log").await, [2]);
    assert_eq!(session.get().await.subject, "ada");
}

#[tokio::test]
async fn the_stream_starts_at_the_input_in_a_new_session_in_an_old_one_and_on_a_retry() {
    let cluster = Cluster::builder().start().await;
    let session = Session::at(&cluster.admission(0), "s");
    open(&session, creating(&session, "first"), 1).await.unwrap().until_turn_ends().await;
    let end = session.get().await.last_seq;

    for call in [creating(&session, "second"), Call { create: None, ..creating(&session, "second") }] {
        let mut stream = open(&session, call, end).await.unwrap();
        assert_eq!(stream.until_turn_ends().await.input_ids, ["second"]);
    }

    assert_eq!(session.texts().await, ["hello", "re: hello", "hello", "re: hello"]);
}

#[tokio::test]
async fn calls_that_race_to_create_a_session_admit_each_input_once() {
    let cluster = admission_only().admissions(2).start().await;
    let calls = (0..16).map(async |n| {
        let session = Session::at(&cluster.admission(n % 2), "s");
        let call = Call { after_seq: Some(0), ..creating(&session, &format!("in{}", n / 4)) };
        open(&session, call, 0).await.unwrap().catch_up().await
    });

    join_all(calls).await;

    let events = Session::at(&cluster.admission(0), "s").events().await;
    assert_eq!((events_of!(events, SessionCreated).len(), events_of!(events, InputAdmitted).len()), (1, 4));
}

#[tokio::test]
async fn a_call_that_is_refused_records_no_input() {
    use ErrorReason::*;
    let cluster = admission_only().start().await;
    let (old, new) = (cluster.session("old").await, Session::at(&cluster.admission(0), "new"));
    old.send(named(&old, "taken", "other text")).await;
    let with = |create| Call { create: Some(create), ..creating(&new, "in") };

    for (call, code, reason) in [
        (Call::default(), Code::InvalidArgument, InvalidArgument),
        (Call { create: None, ..creating(&new, "in") }, Code::NotFound, SessionNotFound),
        (
            with(CreateSessionRequest { session_id: "old".into(), ..Default::default() }),
            Code::InvalidArgument,
            InvalidArgument,
        ),
        (
            with(CreateSessionRequest { agent: "nobody".into(), ..Default::default() }),
            Code::InvalidArgument,
            UnknownAgent,
        ),
        (creating(&old, "in"), Code::AlreadyExists, SessionConflict),
        (
            Call { create: None, after_seq: Some(9), ..creating(&old, "in") },
            Code::OutOfRange,
            CursorOutOfRange,
        ),
        (
            Call { create: Some(Default::default()), ..creating(&new, "taken") },
            Code::AlreadyExists,
            PromptConflict,
        ),
    ] {
        refused(open(&new, call, 0).await, code, reason);
    }

    assert_eq!(cluster.db.column::<String>("SELECT id FROM inputs").await, ["taken"]);
}

#[tokio::test]
async fn the_bound_on_fields_reaches_into_the_prompt() {
    let cluster = admission_only().start().await;
    let session = Session::at(&cluster.admission(0), "s");
    let mut call = creating(&session, "in");
    call.prompt.as_mut().unwrap().prompt.as_mut().unwrap().files = vec![v1::File::default(); 70_000];

    let message = refused(open(&session, call, 0).await, Code::InvalidArgument, ErrorReason::TooLarge);

    assert!(message.contains("65536 fields"), "{message}");
}
