//! Every kind of quarantine has a way out.

use tonic::Code;

use super::{support::*, *};

#[tokio::test]
async fn retry_mends_each_kind_of_broken_row_and_the_turn_is_answered() {
    let (cluster, sessions) = quarantine_each_kind().await;

    for session in &sessions {
        retry(&cluster, session).await.unwrap();
    }

    // With no runner yet, a pass inspects each record again.
    let pass = cluster.recover().await;
    assert_eq!((pass.quarantined, pass.recovery_wakes), (0, sessions.len() as i32));
    assert_eq!(quarantined(&cluster).await, []);
    replace_runner(&cluster).await;
    for session in &sessions {
        assert_eq!(session.wait().await.outcome(), Outcome::Answered, "{}", session.id);
        let states: Vec<_> = session.inputs().await.iter().map(v1::Input::state).collect();
        assert_eq!(states, [InputState::Answered; 2], "{}", session.id);
    }
}

async fn assert_each_kind_is_discarded_by(end: impl AsyncFn(&Cluster, &Session)) {
    let (cluster, sessions) = quarantine_each_kind().await;

    for session in &sessions {
        end(&cluster, session).await;
        assert_eq!(session.wait().await.outcome(), Outcome::Interrupted, "{}", session.id);
        assert!(events_of!(session.events().await, QuarantineLifted)[0].discarded);
    }

    assert_eq!(quarantined(&cluster).await, []);
    assert_eq!(cluster.db.count("executions").await, 0);
    assert_eq!(cluster.recover().await, v1::RecoverResponse::default());
    replace_runner(&cluster).await;
    for session in &sessions {
        assert_eq!(session.ask("next").await, "done");
        assert_eq!(cluster.model.requests().all().pop().unwrap().user_texts(), ["go", "next"]);
    }
}

#[tokio::test]
async fn discard_ends_each_kind_of_quarantine() {
    assert_each_kind_is_discarded_by(async |cluster, session| discard(cluster, session).await.unwrap()).await;
}

#[tokio::test]
async fn the_owners_interrupt_ends_each_kind_of_quarantine() {
    assert_each_kind_is_discarded_by(async |_, session| drop(session.interrupt().await)).await;
}

#[tokio::test]
async fn an_unreadable_log_stays_quarantined_until_it_is_restored() {
    let cluster = stalling_on_go().start().await;
    let sessions = crashed(&cluster, &["retried", "discarded"]).await;
    let damage = r"CREATE TABLE backup AS SELECT * FROM log;
                   UPDATE log SET events = '\xff'; UPDATE sessions SET cached_state = ''";
    cluster.db.execute(damage).await;

    assert_eq!(cluster.recover().await.quarantined, 2);

    for refusal in [retry(&cluster, &sessions[0]).await, discard(&cluster, &sessions[1]).await] {
        assert!(refusal.unwrap_err().message().contains("unreadable and must be restored"));
    }
    let listed = quarantined(&cluster).await;
    assert_eq!(listed.iter().filter(|entry| entry.reason.starts_with("Unreadable log: ")).count(), 2);

    cluster.db.execute("DELETE FROM log; INSERT INTO log SELECT * FROM backup").await;
    retry(&cluster, &sessions[0]).await.unwrap();
    discard(&cluster, &sessions[1]).await.unwrap();
    assert_eq!(quarantined(&cluster).await, []);
    replace_runner(&cluster).await;
    assert_eq!(sessions[0].wait().await.outcome(), Outcome::Answered);
    assert_eq!(sessions[1].wait().await.outcome(), Outcome::Interrupted);
}

#[tokio::test]
async fn a_continuation_that_is_unreadable_in_the_log_can_be_discarded_but_not_run() {
    let cluster = stalling_on_go().start().await;
    let session = crashed(&cluster, &["s"]).await.remove(0);
    assert_eq!(settle(&cluster).await, (1, 0));
    cluster.db.execute(r"UPDATE log SET events = '\xff' WHERE last_seq = (SELECT seq FROM recoveries)").await;

    assert_eq!(cluster.recover().await.quarantined, 1);
    assert_eq!(session.get().await.quarantine_reason, BAD_INPUT);
    retry(&cluster, &session).await.unwrap();
    assert_eq!(cluster.recover().await.quarantined, 1);
    discard(&cluster, &session).await.unwrap();

    assert_eq!(session.status().await, SessionStatus::Idle);
    assert_eq!(cluster.recover().await, v1::RecoverResponse::default());
}

#[tokio::test]
async fn only_a_quarantined_session_can_be_retried_or_discarded() {
    let cluster = stalling_on_go().start().await;
    let session = crashed(&cluster, &["s"]).await.remove(0);
    let before = session.events().await;

    let unknown = Session::at(&cluster.admission(0), "unknown");
    for (session, code) in [(&session, Code::FailedPrecondition), (&unknown, Code::NotFound)] {
        assert_eq!(retry(&cluster, session).await.unwrap_err().code(), code);
        assert_eq!(discard(&cluster, session).await.unwrap_err().code(), code);
    }

    assert_eq!(session.events().await, before);
}

#[tokio::test]
async fn a_due_session_that_no_runner_can_read_is_quarantined() {
    let cluster = Cluster::builder().runners(0).start().await;
    let session = cluster.session("s").await;
    session.prompt("hello").await;
    let damage = r"CREATE TABLE backup AS SELECT * FROM log;
                   UPDATE log SET events = '\xff'; UPDATE sessions SET cached_state = ''";
    cluster.db.execute(damage).await;
    cluster.add("runner").await;

    eventually("the quarantine", async || quarantined(&cluster).await.len() == 1).await;

    cluster.db.execute("DELETE FROM log; INSERT INTO log SELECT * FROM backup").await;
    retry(&cluster, &session).await.unwrap();
    assert_eq!(session.wait().await.outcome(), Outcome::Answered);
}

#[tokio::test]
async fn resume_does_not_bring_back_a_continuation_that_was_interrupted() {
    let cluster = stalling_on_go().start().await;
    let session = crashed(&cluster, &["s"]).await.remove(0);
    assert_eq!(settle(&cluster).await, (1, 0));
    session.interrupt().await;

    session.resume().await;

    let resumed = events_of!(session.events().await, Resumed);
    assert_eq!(resumed, [v1::Resumed { starts_turn: true, ..Default::default() }]);
}
