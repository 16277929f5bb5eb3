//! Calls that are repeated, or abandoned halfway.

use std::time::Duration;

use tonic::{Code, Request};

use super::support::*;
use crate::harness::*;

#[tokio::test]
async fn an_exact_retry_returns_the_same_receipt_and_adds_no_event() {
    let cluster = admission_only().admissions(2).start().await;
    let session = cluster.session("s").await;
    let mut request = named(&session, "in", "hello");
    // The stored prompt gains a MIME type, and must still match its retry.
    let file = v1::File { uri: "notes.txt".into(), ..Default::default() };
    request.prompt.as_mut().unwrap().files.push(file);
    let receipt = session.send(request.clone()).await;
    session.prompt("a later input").await;
    let events = session.events().await;

    let delivery = v1::Delivery::Steer.into();
    let spelt_out = v1::PromptRequest { delivery, resume: Some(true), ..request.clone() };
    for retry in [request, spelt_out] {
        for pod in 0..2 {
            assert_eq!(session.through(&cluster.admission(pod)).send(retry.clone()).await, receipt);
        }
    }

    assert_eq!(receipt, v1::PromptResponse { input_id: "in".into(), admitted_seq: 2, ..Default::default() });
    assert_eq!(session.events().await, events);
}

#[tokio::test]
async fn racing_retries_admit_once_and_arm_once() {
    let cluster = admission_only().admissions(3).start().await;
    for behind_row_lock in [false, true] {
        let id = format!("behind a row lock: {behind_row_lock}");
        let session = cluster.session(&id).await;
        let request = named(&session, &id, "hello");

        for request in [held(&request), request] {
            let lock = match behind_row_lock {
                true => Lock::session_rows(&cluster.db).await,
                false => Lock::table(&cluster.db, "inputs").await,
            };
            for result in lock.race(&cluster, [request.clone(), request.clone(), request]).await {
                assert_eq!(
                    result.unwrap(),
                    v1::PromptResponse { input_id: id.clone(), admitted_seq: 2, ..Default::default() }
                );
            }
        }

        let events: Vec<_> = session.events().await.iter().map(EventExt::name).collect();
        assert_eq!(events, ["SessionCreated", "InputAdmitted", "InputArmed"]);
    }
}

#[tokio::test]
async fn a_retry_with_resume_that_races_the_held_original_leaves_it_armed() {
    let cluster = admission_only().admissions(2).start().await;
    let session = cluster.session("s").await;
    let request = named(&session, "in", "hello");
    let through_second = session.through(&cluster.admission(1));
    let lock = Lock::session_rows(&cluster.db).await;

    // Postgres grants a row's lock in order of arrival, so the original wins.
    let retry = async {
        lock.until_it_stops(1).await;
        let release = async {
            lock.until_it_stops(2).await;
            lock.release().await;
        };
        tokio::join!(through_second.send(request.clone()), release).0
    };
    let (original, retry) = tokio::join!(session.send(held(&request)), retry);

    assert_eq!(original, retry);
    assert_eq!(session.input("in").await.state(), InputState::Armed);
    assert_eq!(session.status().await, SessionStatus::Due);
}

#[tokio::test]
async fn a_retry_during_or_after_the_answer_starts_nothing() {
    let gate = Gate::new();
    let cluster = Cluster::with_completions([Completion::say("once").wait(&gate)]).start().await;
    let session = cluster.session("s").await;
    let request = named(&session, "in", "hello");
    let receipt = session.send(request.clone()).await;
    gate.reached().await;

    assert_eq!(session.send(request.clone()).await, receipt);
    gate.open();
    session.wait().await;
    let events = session.events().await;
    assert_eq!(session.send(request).await, receipt);

    assert_eq!(session.status().await, SessionStatus::Idle);
    assert_eq!(session.events().await, events);
    assert_eq!(session.texts().await, ["hello", "once"]);
    assert_eq!(cluster.model.requests().count(), 1);
}

const NONE: [i64; 4] = [0; 4];
const WHOLE: [i64; 4] = [1; 4];

/// What an admission adds, in one snapshot: the session's advance, the commit, the input and the wake.
async fn traces(db: &Database, session: &Session) -> Vec<i64> {
    let id = &session.id;
    let sql = format!(
        "SELECT unnest(ARRAY[(SELECT seq - 1 FROM sessions WHERE id = '{id}'),
                             (SELECT count(*) - 1 FROM log WHERE session_id = '{id}'),
                             (SELECT count(*) FROM inputs WHERE session_id = '{id}'),
                             (SELECT count(*) FROM wakes WHERE session_id = '{id}')])"
    );
    db.column(&sql).await
}

async fn assert_whole_or_none_and_retryable(cluster: &Cluster, lock: Lock<'_>, session: &Session) {
    assert_eq!(traces(&cluster.db, session).await, NONE);
    lock.release().await;
    let busy = "pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'
                AND state <> 'idle' AND pid <> pg_backend_pid()";
    eventually("the abandoned write to end", async || cluster.db.count(busy).await == 0).await;
    let left = traces(&cluster.db, session).await;
    assert!(left == NONE || left == WHOLE, "{}: {left:?}", session.id);

    let session = session.through(&cluster.admission(0));
    assert_eq!(session.send(named(&session, &session.id, "hello")).await.admitted_seq, 2);
    assert_eq!(traces(&cluster.db, &session).await, WHOLE);
}

/// A place at which an admission can be stopped: one of the tables that it writes, or its session's row.
async fn stop_at<'a>(db: &'a Database, place: &str) -> Lock<'a> {
    if place == "row" { Lock::session_rows(db).await } else { Lock::table(db, place).await }
}

const PLACES: [&str; 5] = ["row", "sessions", "log", "inputs", "wakes"];

#[tokio::test]
async fn a_client_that_disconnects_leaves_the_whole_admission_or_none() {
    let cluster = admission_only().start().await;
    for place in PLACES {
        let session = cluster.session(place).await;
        let lock = stop_at(&cluster.db, place).await;

        let client = session.through(&cluster.admission(0));
        let request = named(&session, place, "hello");
        tokio::select! {
            _ = client.send(request) => panic!("acknowledged before {place} was written"),
            () = lock.until_it_stops(1) => {}
        }
        drop(client);

        assert_whole_or_none_and_retryable(&cluster, lock, &session).await;
    }
}

#[tokio::test]
async fn a_client_that_times_out_leaves_the_whole_admission_or_none() {
    let cluster = admission_only().start().await;
    for place in PLACES {
        let session = cluster.session(place).await;
        let lock = stop_at(&cluster.db, place).await;

        let mut request = Request::new(named(&session, place, "hello"));
        request.set_timeout(Duration::from_millis(200));
        let status = session.client().prompt(request).soon().await.unwrap_err();

        assert!(matches!(status.code(), Code::Cancelled | Code::DeadlineExceeded), "{status}");
        assert_whole_or_none_and_retryable(&cluster, lock, &session).await;
    }
}

#[tokio::test]
async fn an_admission_that_is_killed_in_mid_call_leaves_the_whole_or_none() {
    let cluster = admission_only().start().await;
    for place in PLACES {
        let session = cluster.session(place).await;
        let lock = stop_at(&cluster.db, place).await;

        let kill = async {
            lock.until_it_stops(1).await;
            cluster.admission(0).kill().await;
        };
        let mut client = session.client();
        let (result, ()) = tokio::join!(client.prompt(named(&session, place, "hello")).soon(), kill);
        cluster.restart(&cluster.admission(0)).await;

        assert!(result.is_err(), "acknowledged before {place} was written");
        assert_whole_or_none_and_retryable(&cluster, lock, &session).await;
    }
}
