//! Finding what failed or is stuck, and running it again.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use super::*;

/// Until the flag is set, a prompt that is a number gets that HTTP status. Then each gets "{}".
fn failing() -> (Builder, Arc<AtomicBool>) {
    let mended = Arc::new(AtomicBool::new(false));
    let is_mended = mended.clone();
    let builder = Cluster::with_model(move |request| {
        match request.user_texts().iter().find_map(|text| text.get(..3)?.parse().ok()) {
            Some(status) if !is_mended.load(SeqCst) => Completion::error(status, "not now"),
            _ => Completion::say("{}"),
        }
    });
    (builder, mended)
}

async fn ended(cluster: &Cluster, id: &str, text: &str) -> Session {
    let session = cluster.session(id).await;
    session.prompt(text).await;
    session.wait().await;
    session
}

async fn listed(cluster: &Cluster, filter: &[&str]) -> Vec<String> {
    let output = cluster.cli(&[&["sessions", "--json"], filter].concat()).await;
    assert!(output.status.success(), "{}", output.stderr);
    json_lines(&output.stdout).iter().map(|session| session["id"].as_str().unwrap().into()).collect()
}

async fn operate(cluster: &Cluster, args: &[&str]) -> Output {
    cluster.cli(&[args, &["--recovery-url", &cluster.recovery(0).url()]].concat()).await
}

#[tokio::test]
async fn failed_turns_are_logged_found_and_run_again_by_reason_and_time() {
    let (builder, mended) = failing();
    let cluster = builder.start().await;
    let early = ended(&cluster, "early", "401").await;
    ended(&cluster, "sound", "hello").await;
    let broke = ended(&cluster, "broke", "402").await;
    let late = ended(&cluster, "late", "401").await;

    let shown = late.get().await;
    assert_eq!(shown.last_outcome(), Outcome::Failed);
    assert_eq!(shown.last_error.unwrap().reason(), ErrorReason::ModelUnauthorized);
    let line = cluster.runner(0).logged("a turn failed").await;
    assert!(line.contains("early") && line.contains("MODEL_UNAUTHORIZED"), "{line}");
    let time = broke.get().await.last_error_time.unwrap().to_string();
    assert_eq!(listed(&cluster, &["--outcome", "failed"]).await, ["late", "broke", "early"]);
    assert_eq!(listed(&cluster, &["--outcome", "answered"]).await, ["sound"]);
    assert_eq!(listed(&cluster, &["--reason", "model-unauthorized"]).await, ["late", "early"]);
    assert_eq!(listed(&cluster, &["--until", &time]).await, ["early"]);
    assert!(cluster.cli(&["sessions"]).await.stdout.contains("MODEL_QUOTA_EXHAUSTED: "));
    assert_exits(&cluster.cli(&["sessions", "--reason", "bad-luck"]).await, USAGE, "expected a reason");
    assert_exits(&cluster.cli(&["retry"]).await, USAGE, "--all");

    mended.store(true, SeqCst);
    assert_prints(&cluster.cli(&["retry", "--all", "--dry-run"]).await, "late\nbroke\nearly\n");
    assert_prints(
        &cluster.cli(&["retry", "--reason", "MODEL_UNAUTHORIZED", "--since", &time]).await,
        "late\n",
    );
    assert_eq!(late.wait().await.outcome(), Outcome::Answered);
    assert_fails(&cluster.cli(&["retry", "late"]).await, "did not fail");
    assert_prints(&cluster.cli(&["retry", "--all"]).await, "broke\nearly\n");
    for session in [&broke, &early] {
        assert_eq!(session.wait().await.outcome(), Outcome::Answered);
        assert_eq!(session.get().await.last_error_time, None);
    }
    assert_eq!(listed(&cluster, &["--outcome", "failed"]).await, [""; 0]);
}

#[tokio::test]
async fn a_retry_keeps_the_output_schema_happens_once_and_spares_a_session_that_has_moved_on() {
    let (builder, mended) = failing();
    let cluster = builder.start().await;
    let session = cluster.session("s").await;
    let prompt =
        v1::Prompt { text: "401".into(), output_schema: r#"{"type":"object"}"#.into(), ..Default::default() };
    session.send(v1::PromptRequest { prompt: Some(prompt), ..session.request("") }).await;
    session.wait().await;
    let retry = async |last_seq, key: &str| {
        let request = v1::RetryTurnRequest { session_id: "s".into(), last_seq, idempotency_key: key.into() };
        session.client().retry_turn(request).soon().await.unwrap().into_inner().retried
    };
    let seen = session.get().await.last_seq;
    for _ in 0..2 {
        assert!(retry(seen, "once").await);
        assert_eq!(session.wait().await.outcome(), Outcome::Failed);
    }
    assert!(!retry(seen, "stale").await);
    assert_eq!(cluster.model.requests().count(), 2);

    mended.store(true, SeqCst);
    assert!(retry(0, "").await);

    assert_eq!(session.wait().await.structured_output, "{}");
}

#[tokio::test]
async fn sessions_that_wait_for_their_provider_are_counted_and_shown() {
    let waits = "providers.local.retry = { first_delay = '1h', max_delay = '1h', patience = '10h' }";
    let cluster = failing().0.config(waits).start().await;
    let session = cluster.session("s").await;
    session.prompt("503").await;
    eventually("the wait", async || session.status().await == SessionStatus::Parked).await;
    let counts = async || {
        let status = json_lines(&operate(&cluster, &["status", "--json"]).await.stdout).remove(0);
        json!([status["parked"], status["waiting"], status["oldestWaitingTime"].is_string()])
    };

    assert_eq!(counts().await, json!([1, 1, true]));
    assert!(
        cluster.cli(&["sessions", "--status", "parked"]).await.stdout.contains("waits for local/scripted")
    );

    session.interrupt().await;
    assert_eq!(counts().await, json!([0, 0, false]));
    assert_eq!(listed(&cluster, &["--outcome", "interrupted"]).await, ["s"]);
}

#[tokio::test]
async fn damaged_sessions_are_listed_quarantined_for_the_true_reason_and_retried_in_bulk() {
    let cluster = Cluster::builder().runners(0).start().await;
    for id in ["all", "log", "sound"] {
        cluster.session(id).await.prompt("hello").await;
    }
    let damage = r"CREATE TABLE backup AS SELECT * FROM log WHERE last_seq = 1;
                   UPDATE log SET events = '\xff' WHERE session_id <> 'sound' AND last_seq = 1;
                   UPDATE sessions SET cached_state = '' WHERE id = 'all'";
    cluster.db.execute(damage).await;
    assert_eq!(listed(&cluster, &[]).await, ["sound", "log", "all"]);
    assert_eq!(listed(&cluster, &["--status", "unreadable"]).await, ["all"]);
    assert!(cluster.admission(0).logged("is unreadable").await.contains(r#""all""#));

    cluster.add("runner").await;
    eventually("the quarantines", async || listed(&cluster, &["--status", "quarantined"]).await.len() == 2)
        .await;
    let table = cluster.cli(&["sessions", "--status", "quarantined"]).await.stdout;
    assert_eq!(table.matches("Unreadable log: ").count(), 2, "{table}");

    let mend = "UPDATE log SET events = b.events FROM backup AS b WHERE log.last_seq = 1 AND b.session_id = log.session_id";
    cluster.db.execute(&format!("{mend} AND b.session_id = 'log'")).await;
    for none in [["--reason", "crashed"], ["--until", "2020-01-01"], ["--since", "9000-01-01"]] {
        assert_prints(&operate(&cluster, &[&["quarantine", "retry"][..], &none].concat()).await, "");
    }
    let partial =
        operate(&cluster, &["quarantine", "retry", "--reason", "unreadable", "--since", "2020-01-01"]).await;
    assert!(
        partial.stdout.contains(" log ") && partial.stderr.contains("still quarantined: 1"),
        "{partial:?}"
    );
    cluster.db.execute(mend).await;
    assert!(operate(&cluster, &["quarantine", "retry", "--all"]).await.status.success());
    for id in ["all", "log", "sound"] {
        assert_eq!(Session::at(&cluster.admission(0), id).wait().await.outcome(), Outcome::Answered, "{id}");
    }
}
