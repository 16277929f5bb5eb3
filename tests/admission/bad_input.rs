//! Malformed requests are refused with a message that names the field.

use rewake_api::limits::{ID_BYTES, PROMPT_BYTES};
use tonic::{Code, Status};

use super::{sessions::call_everything, support::*};
use crate::harness::*;

#[track_caller]
fn assert_names<T>(result: Result<T, Status>, field: &str) {
    let Err(status) = result else { panic!("a bad {field} was accepted") };
    assert_eq!(status.code(), Code::InvalidArgument, "{field}: {}", status.message());
    let reason = reason_of(&status);
    assert!(
        matches!(reason, Some(ErrorReason::InvalidArgument | ErrorReason::TooLarge)),
        "{field}: {reason:?}"
    );
    assert!(status.message().contains(field), "{field} is not named in {:?}", status.message());
    assert!(!status.message().contains(char::is_control), "{:?}", status.message());
}

/// Sends a request that has only the given fields, and expects `$name` to be refused.
macro_rules! assert_bad {
    ($name:expr, $client:expr, $method:ident, $request:ident { $($field:ident: $value:expr),* }) => {{
        #[allow(clippy::needless_update)]
        let request = v1::$request { $($field: $value.into(),)* ..Default::default() };
        assert_names($client.$method(request).soon().await, $name);
    }};
}

fn bad_ids() -> [String; 6] {
    let too_long = ["x".repeat(ID_BYTES + 1), "é".repeat(ID_BYTES / 2 + 1)];
    let [ascii, wide] = too_long;
    [ascii, wide, "a\0b".into(), "a\nb".into(), "\u{1b}[2J".into(), "a\u{85}b".into()]
}

#[tokio::test]
async fn every_call_refuses_a_malformed_session_id() {
    let cluster = admission_only().start().await;
    let mut client = cluster.admission(0).admission_client();

    for id in bad_ids().iter().chain([&String::new()]) {
        for (method, result) in call_everything(&Session::at(&cluster.admission(0), id)).await {
            eprintln!("{method} on {id:?}");
            assert_names(result, "session_id");
        }
    }
    for id in bad_ids() {
        assert_bad!("session_id", client, create_session, CreateSessionRequest { session_id: id });
    }

    assert_eq!(cluster.db.count("sessions").await, 0);
}

#[tokio::test]
async fn malformed_input_and_message_ids_are_refused() {
    let cluster = admission_only().start().await;
    let session = cluster.session("s").await;
    let mut client = session.client();

    for id in bad_ids().iter().chain([&String::new()]) {
        assert_bad!("input_id", client, get_input, GetInputRequest { session_id: "s", input_id: id });
        assert_bad!("input_id", client, cancel_input, CancelInputRequest { session_id: "s", input_id: id });
        assert_bad!("message_id", client, get_message, GetMessageRequest { session_id: "s", message_id: id });
    }
    for id in bad_ids() {
        assert_names(client.prompt(named(&session, &id, "hello")).await, "input_id");
        assert_bad!(
            "input_id",
            client,
            wait,
            WaitRequest { session_id: "s", input_id: id, through_outages: true }
        );
    }

    assert_eq!(session.get().await.last_seq, 1);
}

#[tokio::test]
async fn any_other_id_is_just_text() {
    let cluster = Cluster::builder().start().await;

    for id in
        ["é".repeat(ID_BYTES / 2), "'; DROP TABLE sessions; --".into(), "../a b/%_\\{\"🙂\"},NULL".into()]
    {
        let session = cluster.session(&id).await;
        session.send(named(&session, &id, "hello")).await;

        assert_eq!(session.answer(&id).await, "re: hello");
        assert_eq!(session.get().await.id, id);
    }
}

#[tokio::test]
async fn an_empty_or_oversized_prompt_is_refused() {
    let cluster = admission_only().start().await;
    let session = cluster.session("s").await;
    let mut client = session.client();
    let no_uri = v1::Prompt { files: vec![v1::File::default()], ..Default::default() };

    assert_bad!("prompt", client, prompt, PromptRequest { session_id: "s" });
    assert_names(client.prompt(session.request("")).await, "prompt");
    assert_bad!("uri", client, prompt, PromptRequest { session_id: "s", prompt: no_uri });
    // The second is also more than a default gRPC server reads.
    for bytes in [PROMPT_BYTES - 4, 5 * MIB] {
        let result = client.prompt(session.request(&"x".repeat(bytes))).soon().await;
        let message = refused(result, Code::InvalidArgument, ErrorReason::TooLarge);
        assert!(message.contains("prompt") && message.contains(&PROMPT_BYTES.to_string()), "{message}");
    }

    assert_eq!(session.get().await.last_seq, 1);
}

#[tokio::test]
async fn unknown_enum_values_are_refused() {
    let cluster = admission_only().start().await;
    let session = cluster.session("s").await;
    let mut client = session.client();

    for value in [-1, 99] {
        let request = v1::PromptRequest { delivery: value, ..session.request("hello") };
        assert_names(client.prompt(request).await, "delivery");
        assert_bad!("status", client, list_sessions, ListSessionsRequest { status: value });
    }
}

#[tokio::test]
async fn bad_page_sizes_tokens_and_cursors_are_refused() {
    let cluster = Cluster::builder().start().await;
    let session = cluster.session("s").await;
    let mut client = session.client();
    let (mut runner, mut recovery) =
        (cluster.runner(0).runner_client(), cluster.recovery(0).recovery_client());
    macro_rules! on_every_list {
        ($field:ident: $value:expr) => {
            let name = stringify!($field);
            assert_bad!(name, client, list_sessions, ListSessionsRequest { $field: $value });
            assert_bad!(name, client, list_inputs, ListInputsRequest { session_id: "s", $field: $value });
            assert_bad!(name, client, list_messages, ListMessagesRequest { session_id: "s", $field: $value });
            assert_bad!(name, client, list_events, ListEventsRequest { session_id: "s", $field: $value });
            assert_bad!(name, runner, list_active, ListActiveRequest { $field: $value });
            assert_bad!(name, recovery, list_quarantined, ListQuarantinedRequest { $field: $value });
        };
    }

    for size in [-1, i32::MIN] {
        on_every_list!(page_size: size);
    }
    for token in ["not a token", "AAAA", "-1", "\0", &"A".repeat(10_000)] {
        on_every_list!(page_token: token);
    }
    for cursor in [-1, i64::MIN] {
        assert_bad!(
            "after_seq",
            client,
            list_events,
            ListEventsRequest { session_id: "s", after_seq: cursor }
        );
        assert_names(first_item(&session, cursor).await, "after_seq");
    }
}

#[tokio::test]
async fn subjects_labels_context_and_models_that_cannot_be_stored_are_refused() {
    let cluster = admission_only().start().await;
    let session = cluster.session("s").await;
    let mut client = session.client();

    for bad in ["a\0b".to_owned(), "x".repeat(MIB)] {
        assert_bad!("subject", client, create_session, CreateSessionRequest { subject: &bad });
        assert_bad!("subject", client, list_sessions, ListSessionsRequest { subject: bad.clone() });
        for entry in [(bad.clone(), "value".to_owned()), ("key".to_owned(), bad.clone())] {
            assert_bad!("labels", client, create_session, CreateSessionRequest { labels: [entry.clone()] });
            assert_bad!("labels", client, list_sessions, ListSessionsRequest { labels: [entry.clone()] });
            assert_bad!("context", client, create_session, CreateSessionRequest { context: [entry] });
        }
        for (model, variant) in [(bad.clone(), String::new()), ("large".into(), bad), Default::default()] {
            let model = v1::ModelRef { provider: "local".into(), model, variant };
            assert_bad!("model", client, create_session, CreateSessionRequest { model: model.clone() });
            assert_bad!("model", client, switch_model, SwitchModelRequest { session_id: "s", model: model });
        }
    }

    assert_eq!(cluster.db.count("log").await, 1);
}

#[tokio::test]
async fn a_request_with_countless_entries_is_refused_before_it_is_decoded() {
    let cluster = admission_only().start().await;
    let session = cluster.session("s").await;
    let prompt = v1::Prompt { files: vec![v1::File::default(); 70_000], ..Default::default() };

    let result =
        session.client().prompt(v1::PromptRequest { prompt: Some(prompt), ..session.request("") }).await;

    assert!(refused(result, Code::InvalidArgument, ErrorReason::TooLarge).contains("65536 fields"));
}
