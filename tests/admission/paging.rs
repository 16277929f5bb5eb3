//! Every list, page by page, through a client with the default limit of 4 MiB.

use std::collections::BTreeMap;

use prost::Message;
use rewake_api::limits::PROMPT_BYTES;

use super::support::*;
use crate::harness::*;

/// All pages of a list.
macro_rules! pages {
    ($session:expr, $method:ident, $items:ident, $request:ident { $($field:ident: $value:expr),* }) => {{
        let mut request = v1::$request { $($field: $value,)* ..Default::default() };
        let mut pages = Vec::new();
        loop {
            let page = $session.client().$method(request.clone()).soon().await.unwrap().into_inner();
            pages.push(page.$items);
            assert!(pages.len() <= 100, "the pages do not end");
            if page.next_page_token.is_empty() {
                break pages;
            }
            request.page_token = page.next_page_token;
        }
    }};
}

#[track_caller]
fn assert_paged<T: Message + PartialEq + Clone + std::fmt::Debug>(pages: &[Vec<T>], size: i32, whole: &[T]) {
    assert!(pages.iter().all(|page| page.len() <= size as usize), "a page has more than {size} items");
    assert_eq!(pages.concat(), whole);
}

#[tokio::test]
async fn pages_of_any_size_add_up_to_the_whole_list() {
    let cluster = Cluster::builder().start().await;
    let session = cluster.session("s").await;
    for text in ["a", "b", "c"] {
        session.ask(text).await;
    }
    session.wait().await;
    let mut sessions = vec![session.get().await];
    for id in ["t", "u", "v"] {
        sessions.insert(0, cluster.session(id).await.get().await);
    }
    let (inputs, messages, events) =
        (session.inputs().await, session.messages().await, session.events().await);
    let backwards: Vec<_> = messages.iter().rev().cloned().collect();
    assert_eq!(inputs.iter().map(|input| &*input.prompt.as_ref().unwrap().text).collect::<String>(), "abc");
    assert_eq!(session.texts().await, ["a", "re: a", "b", "re: b", "c", "re: c"]);

    for size in [1, 2, 3, 5, i32::MAX] {
        let id = || session.id.clone();
        let pages = pages!(session, list_sessions, sessions, ListSessionsRequest { page_size: size });
        assert_paged(&pages, size, &sessions);
        let pages =
            pages!(session, list_inputs, inputs, ListInputsRequest { session_id: id(), page_size: size });
        assert_paged(&pages, size, &inputs);
        for (newest_first, whole) in [(false, &messages), (true, &backwards)] {
            let pages = pages!(
                session,
                list_messages,
                messages,
                ListMessagesRequest { session_id: id(), page_size: size, newest_first: newest_first }
            );
            assert_paged(&pages, size, whole);
        }
        let pages = pages!(
            session,
            list_events,
            events,
            ListEventsRequest { session_id: id(), page_size: size, after_seq: 3 }
        );
        assert_paged(&pages, size, &events[3..]);
    }
}

#[tokio::test]
async fn a_page_has_a_hundred_items_by_default_and_a_thousand_at_most() {
    let cluster = admission_only().start().await;
    let session = cluster.session("0").await;
    let copy = "INSERT INTO sessions (tenant, id, subject, labels, context, seq, status, cached_state)
                SELECT tenant, n::text, subject, labels, context, seq, status, cached_state
                FROM sessions, generate_series(1, 1000) AS n";
    cluster.db.execute(copy).await;

    for (size, expected) in [(0, 100), (1000, 1000), (1001, 1000)] {
        let pages = pages!(session, list_sessions, sessions, ListSessionsRequest { page_size: size });
        assert_eq!((pages[0].len(), pages.concat().len()), (expected, 1001));
    }
}

#[tokio::test]
async fn a_session_created_between_pages_shifts_nothing() {
    let cluster = admission_only().start().await;
    let session = cluster.session("oldest").await;
    cluster.session("newer").await;
    let request = v1::ListSessionsRequest { page_size: 1, ..Default::default() };
    let first = session.client().list_sessions(request).await.unwrap().into_inner();

    cluster.session("newest").await;

    let rest =
        pages!(session, list_sessions, sessions, ListSessionsRequest { page_token: first.next_page_token });
    assert_eq!(rest.concat(), [session.get().await]);
}

#[tokio::test]
async fn the_largest_prompts_can_be_read_back_by_a_default_client() {
    let cluster = Cluster::with_completions([Completion::say("ok")]).start().await;
    let session = cluster.session("s").await;
    // A tag and four bytes of length come before the text.
    let texts = ["a".repeat(MIB - 1024), "b".repeat(PROMPT_BYTES - 5), "c".repeat(MIB)];
    for text in &texts {
        session.hold(text).await;
    }
    session.resume().await;
    assert_eq!(session.wait().await.outcome(), Outcome::Answered);

    let inputs = session.inputs().await;
    let events = session.events().await;

    // Not `assert_eq`, which would print megabytes.
    assert!(inputs.iter().map(|input| &input.prompt.as_ref().unwrap().text).eq(&texts));
    assert!(session.texts().await[..3] == texts);
    assert!(
        events_of!(events, InputAdmitted).iter().map(|event| &event.prompt.as_ref().unwrap().text).eq(&texts)
    );
    assert!(session.subscribe().await.events == events);
}

#[tokio::test]
async fn large_sessions_can_be_listed_by_a_default_client() {
    const SESSIONS: usize = 1000;
    let cluster = admission_only().start().await;
    let session = Session::at(&cluster.admission(0), "0");
    let labels: BTreeMap<_, _> = (0..40).map(|key| (key.to_string(), "x".repeat(100))).collect();
    let context = labels.clone();
    let request = v1::CreateSessionRequest { session_id: "0".into(), labels, context, ..Default::default() };
    let created = session.client().create_session(request).await.unwrap().into_inner();
    assert!(created.encoded_len() * SESSIONS > 4 * MIB);
    let copy = format!(
        "INSERT INTO sessions (tenant, id, subject, labels, context, seq, status, cached_state)
         SELECT tenant, n::text, subject, labels, context, seq, status, cached_state
         FROM sessions, generate_series(2, {SESSIONS}) AS n"
    );
    cluster.db.execute(&copy).await;

    let pages = pages!(session, list_sessions, sessions, ListSessionsRequest { page_size: 1000 });

    assert_eq!(pages.concat().len(), SESSIONS);
}
