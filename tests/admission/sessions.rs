//! Creating and finding sessions.

use std::collections::BTreeMap;

use tonic::Code;

use super::support::*;
use crate::harness::replies::approve;
use crate::harness::*;

fn map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

fn creation(id: &str, subject: &str, labels: &[(&str, &str)]) -> v1::CreateSessionRequest {
    let (session_id, subject, labels) = (id.into(), subject.into(), map(labels));
    v1::CreateSessionRequest { session_id, subject, labels, ..Default::default() }
}

#[tokio::test]
async fn creating_a_session_again_returns_it_unless_the_subject_differs() {
    let cluster = admission_only().start().await;
    let mut client = cluster.admission(0).admission_client();
    let context = map(&[("plan", "pro")]);
    let request = v1::CreateSessionRequest { context, ..creation("s", "user-1", &[("team", "red")]) };
    let created = client.create_session(request.clone()).await.unwrap().into_inner();
    assert_eq!((&*created.id, &*created.subject, &*created.agent), ("s", "user-1", "default"));
    assert_eq!((&created.labels, &created.context), (&request.labels, &request.context));
    assert_eq!((created.status(), created.last_seq), (SessionStatus::Idle, 1));
    let session = Session::at(&cluster.admission(0), "s");
    session.hold("hello").await;
    let current = session.get().await;

    let again = client.create_session(creation("s", "user-1", &[("team", "blue")])).await.unwrap();
    assert_eq!(again.into_inner(), current);
    for subject in ["user-2", ""] {
        let result = client.create_session(creation("s", subject, &[])).await;
        refused(result, Code::AlreadyExists, ErrorReason::SessionConflict);
    }

    assert_eq!(session.get().await, current);
}

#[tokio::test]
async fn racing_creations_make_one_session() {
    let cluster = admission_only().admissions(2).start().await;
    let lock = Lock::table(&cluster.db, "sessions").await;
    let release = async {
        lock.until_it_stops(2).await;
        lock.release().await;
    };
    let pods = [cluster.admission(0), cluster.admission(1)];

    let (session, _, ()) =
        tokio::join!(Session::create(&pods[0], "s"), Session::create(&pods[1], "s"), release);

    assert_eq!(session.events().await.len(), 1);
    assert_eq!(cluster.db.count("sessions").await, 1);
}

#[tokio::test]
async fn ids_are_generated_when_omitted() {
    let cluster = admission_only().start().await;
    let mut client = cluster.admission(0).admission_client();

    let first = client.create_session(creation("", "", &[])).await.unwrap().into_inner();
    let second = client.create_session(creation("", "", &[])).await.unwrap().into_inner();
    let session = Session::at(&cluster.admission(0), &first.id);
    let input_ids = [session.prompt("same").await, session.prompt("same").await];

    assert_ne!(first.id, second.id);
    assert_ne!(input_ids[0], input_ids[1]);
    for id in input_ids {
        assert_eq!(session.input(&id).await.id, id);
    }
}

/// The result of every call that needs its session to exist.
pub async fn call_everything(session: &Session) -> Vec<(&'static str, Result<(), tonic::Status>)> {
    let mut results = vec![("subscribe", first_item(session, 0).await.map(drop))];
    macro_rules! call {
        ($($method:ident $request:ident { $($field:ident: $value:expr),* })*) => {$(
            let session_id = session.id.clone();
            #[allow(clippy::needless_update)]
            let request = v1::$request { session_id, $($field: $value,)* ..Default::default() };
            results.push((stringify!($method), session.client().$method(request).soon().await.map(drop)));
        )*};
    }
    call! {
        get_session GetSessionRequest {}
        prompt PromptRequest { prompt: session.request("hello").prompt }
        prompt PromptRequest { prompt: session.request("hello").prompt, input_id: "in".into() }
        get_input GetInputRequest { input_id: "in".into() }
        list_inputs ListInputsRequest {}
        cancel_input CancelInputRequest { input_id: "in".into() }
        resume ResumeRequest {}
        interrupt InterruptRequest {}
        wait WaitRequest {}
        wait WaitRequest { input_id: "in".into(), through_outages: true }
        switch_agent SwitchAgentRequest { agent: "default".into() }
        switch_model SwitchModelRequest {}
        get_message GetMessageRequest { message_id: "in".into() }
        list_messages ListMessagesRequest {}
        list_events ListEventsRequest {}
        fork_session ForkSessionRequest {}
        fork_session ForkSessionRequest { message_id: "in".into(), fork_session_id: "known".into() }
        compact CompactRequest {}
        set_instructions SetInstructionsRequest { instructions: "Be brief.".into() }
        get_context GetContextRequest {}
        set_client_tools SetClientToolsRequest {}
        get_request GetRequestRequest { request_id: "req".into() }
        reply ReplyRequest { request_id: "req".into(), reply: Some(approve()) }
        read_attachment ReadAttachmentRequest { attachment_id: "0".repeat(64) }
    }
    results
}

#[tokio::test]
async fn every_call_on_an_unknown_session_is_not_found() {
    let cluster = admission_only().start().await;
    // The input that the calls name exists, in another session.
    let known = cluster.session("known").await;
    known.send(named(&known, "in", "hello")).await;

    for (method, result) in call_everything(&Session::at(&cluster.admission(0), "unknown")).await {
        let status = result.expect_err(method);
        let expected = (Code::NotFound, Some(ErrorReason::SessionNotFound));
        assert_eq!((status.code(), reason_of(&status)), expected, "{method}");
    }

    assert_eq!(cluster.db.count("sessions").await, 1);
}

#[tokio::test]
async fn a_session_never_shows_the_messages_or_inputs_of_another() {
    let cluster = Cluster::builder().start().await;
    let (owner, other) = (cluster.session("owner").await, cluster.session("other").await);
    owner.ask("private").await;
    other.ask("hello").await;
    let pending = owner.hold("private too").await;
    let get_message = async |session: &Session, id: &str| {
        let request = v1::GetMessageRequest { session_id: session.id.clone(), message_id: id.into() };
        session.client().get_message(request).await.map(tonic::Response::into_inner)
    };

    let messages = owner.messages().await;
    assert_eq!(messages.len(), 2);
    for message in messages {
        refused(get_message(&other, &message.id).await, Code::NotFound, ErrorReason::MessageNotFound);
        assert_eq!(get_message(&owner, &message.id).await.unwrap(), message);
    }
    let get = v1::GetInputRequest { session_id: other.id.clone(), input_id: pending.clone() };
    refused(other.client().get_input(get).await, Code::NotFound, ErrorReason::InputNotFound);
    let wait =
        v1::WaitRequest { session_id: other.id.clone(), input_id: pending.clone(), through_outages: true };
    refused(other.client().wait(wait).soon().await, Code::NotFound, ErrorReason::InputNotFound);
    refused(cancel(&other, &pending).await, Code::NotFound, ErrorReason::InputNotFound);
    assert_eq!(owner.input(&pending).await.state(), InputState::Held);
}

#[tokio::test]
async fn sessions_are_listed_newest_first_by_status_subject_and_labels() {
    let cluster = admission_only().start().await;
    let client = cluster.admission(0).admission_client();
    for request in [
        creation("a", "user-1", &[("team", "red"), ("tier", "1")]),
        creation("b", "user-2", &[("team", "red")]),
        creation("c", "user-1", &[("team", "blue'; --")]),
        creation("d", "", &[]),
    ] {
        client.clone().create_session(request).await.unwrap();
    }
    Session::at(&cluster.admission(0), "b").prompt("hello").await;
    let list = async |status: SessionStatus, subject: Option<&str>, labels: &[(&str, &str)]| {
        let (status, subject, labels) = (status.into(), subject.map(String::from), map(labels));
        let request = v1::ListSessionsRequest { status, subject, labels, ..Default::default() };
        let page = client.clone().list_sessions(request).await.unwrap().into_inner();
        page.sessions.into_iter().map(|session| session.id).collect::<String>()
    };
    let any = SessionStatus::Unspecified;

    assert_eq!(list(any, None, &[]).await, "dcba");
    assert_eq!(list(SessionStatus::Idle, None, &[]).await, "dca");
    assert_eq!(list(SessionStatus::Due, None, &[]).await, "b");
    assert_eq!(list(SessionStatus::Running, None, &[]).await, "");
    assert_eq!(list(any, Some("user-1"), &[]).await, "ca");
    assert_eq!(list(any, Some(""), &[]).await, "d");
    assert_eq!(list(any, Some("user-%"), &[]).await, "");
    assert_eq!(list(any, None, &[("team", "red")]).await, "ba");
    assert_eq!(list(any, None, &[("team", "red"), ("tier", "1")]).await, "a");
    assert_eq!(list(any, None, &[("team", "blue'; --")]).await, "c");
    assert_eq!(list(SessionStatus::Idle, Some("user-1"), &[("team", "red")]).await, "a");
}
