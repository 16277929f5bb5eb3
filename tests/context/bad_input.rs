//! What Compact, SetInstructions, GetContext and ForkSession refuse.

use tonic::Code;

use super::*;

const MOST_INSTRUCTION_BYTES: usize = 256 * 1024;

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(
    result: Result<T, Status>,
    code: Code,
    reason: ErrorReason,
    names: &str,
) {
    let status = result.unwrap_err();
    assert_eq!((status.code(), reason_of(&status)), (code, Some(reason)), "{status}");
    assert!(status.message().contains(names), "{status}");
}

#[track_caller]
fn assert_invalid<T: std::fmt::Debug>(result: Result<T, Status>, field: &str) {
    let status = result.unwrap_err();
    assert!(status.code() == Code::InvalidArgument && status.message().contains(field), "{field}: {status}");
}

#[tokio::test]
async fn malformed_fields_are_refused_by_name_and_change_nothing() {
    let cluster = Cluster::builder().runners(0).start().await;
    let session = cluster.session("s").await;
    let set = async |session: &Session, instructions: String| {
        let request = v1::SetInstructionsRequest { session_id: session.id.clone(), instructions };
        session.client().set_instructions(request).await
    };

    for bad in ["a\0b".to_owned(), "a\nb".into(), "x".repeat(129)] {
        assert_invalid(try_fork(&session, &bad, "").await, "message_id");
        assert_invalid(try_fork(&session, "", &bad).await, "fork_session_id");
        let unnamed = Session::at(&cluster.admission(0), &bad);
        assert_invalid(try_fork(&unnamed, "", "").await, "session_id");
        assert_invalid(context_page(&unnamed, 0, "").await, "session_id");
        assert_invalid(set(&unnamed, String::new()).await, "session_id");
        assert_invalid(session.client().compact(v1::CompactRequest { session_id: bad }).await, "session_id");
    }
    assert_invalid(context_page(&session, -1, "").await, "page_size");
    assert_invalid(context_page(&session, 0, "nonsense").await, "page_token");
    let too_long = "x".repeat(MOST_INSTRUCTION_BYTES + 1);
    assert_refused(
        set(&session, too_long).await,
        Code::InvalidArgument,
        ErrorReason::TooLarge,
        "instructions",
    );

    assert_eq!((session.get().await.last_seq, cluster.db.count("sessions").await), (1, 1));
}

#[tokio::test]
async fn a_fork_needs_a_message_of_its_parent_and_an_id_that_is_free() {
    let cluster = Cluster::builder().start().await;
    let (parent, other) = (cluster.session("parent").await, cluster.session("other").await);
    other.ask("private").await;
    let before = other.events().await;

    for id in ["missing".into(), other.messages().await.remove(0).id, parent.hold("pending").await] {
        assert_refused(try_fork(&parent, &id, "").await, Code::NotFound, ErrorReason::MessageNotFound, &id);
    }
    for id in ["other", "parent"] {
        assert_refused(
            try_fork(&parent, "", id).await,
            Code::AlreadyExists,
            ErrorReason::SessionConflict,
            id,
        );
    }

    assert_eq!((other.events().await, cluster.db.count("sessions").await), (before, 2));
}

#[tokio::test]
async fn the_largest_context_reaches_a_default_client() {
    let cluster = Cluster::with_model(|_| Completion::say("ok")).start().await;
    let session = cluster.session("s").await;
    instruct(&session, &"i".repeat(MOST_INSTRUCTION_BYTES)).await;
    for _ in 0..2 {
        session.ask(&"x".repeat(3 * 1024 * 1024 - 64)).await;
    }

    let mut page = context(&session).await;
    assert_eq!(page.system.len(), MOST_INSTRUCTION_BYTES);
    let mut messages = page.messages.len();
    while !page.next_page_token.is_empty() {
        page = context_page(&session, 0, &page.next_page_token).await.unwrap();
        messages += page.messages.len();
    }
    assert_eq!(messages, 4);
}
