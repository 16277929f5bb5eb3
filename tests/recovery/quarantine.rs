//! A broken row sets its session aside, and blocks nothing else.

use tonic::Code;

use super::{support::*, *};

#[tokio::test]
async fn each_kind_of_broken_row_is_quarantined_visibly_and_refuses_prompts() {
    let (cluster, sessions) = quarantine_each_kind().await;
    let listed = quarantined(&cluster).await;
    assert_eq!(listed.len(), DAMAGE.len());

    for (session, (id, _, reason)) in sessions.iter().zip(DAMAGE) {
        let described = session.get().await;
        assert_eq!((described.status(), &*described.quarantine_reason), (SessionStatus::Quarantined, reason));
        let streamed = session.subscribe().await.events;
        assert_eq!(events_of!(streamed, Quarantined), [v1::Quarantined { reason: reason.into() }], "{id}");
        assert_eq!(session.wait().await.outcome(), Outcome::Quarantined);
        let refusal = session.client().prompt(session.request("more")).await.unwrap_err();
        assert_eq!(refusal.code(), Code::FailedPrecondition);
        assert!(refusal.message().contains(reason), "{refusal}");

        let lost = events_of!(session.events().await, ExecutionStarted).remove(0).execution_id;
        let entry = listed.iter().find(|entry| entry.session == Some(session.reference())).unwrap();
        assert_eq!((&*entry.reason, &entry.execution_id), (reason, &lost));
    }
    assert_eq!(cluster.recover().await, v1::RecoverResponse::default());
}

#[tokio::test]
async fn a_runner_never_promotes_a_quarantined_continuation() {
    let (cluster, sessions) = quarantine_each_kind().await;
    replace_runner(&cluster).await;

    for session in &sessions {
        cluster.runner(0).wake(session).await;
    }
    assert_eq!(cluster.session("sound").await.ask("hello").await, "done");
    cluster.runner(0).until_idle().await;

    assert_eq!(cluster.model.requests().count(), sessions.len() + 1);
    assert_eq!(cluster.db.count("sessions WHERE status = 'quarantined'").await, sessions.len() as i64);
}

#[tokio::test]
async fn more_than_a_batch_of_broken_claims_delays_a_sound_one_by_one_pass() {
    let cluster = stalling_on_go().config("recovery.batch_size = 2").start().await;
    crashed(&cluster, &["a", "b", "c", "sound"]).await;
    let poison =
        "UPDATE executions SET phase = 'bogus', created_at = '2001-01-01' WHERE session_id <> 'sound'";
    cluster.db.execute(poison).await;

    assert_the_second_pass_wakes_the_sound_session(&cluster).await;
}

#[tokio::test]
async fn more_than_a_batch_of_broken_records_delays_a_sound_one_by_one_pass() {
    let cluster = stalling_on_go().config("recovery.batch_size = 2").start().await;
    crashed(&cluster, &["a", "b", "c", "sound"]).await;
    assert_eq!([settle(&cluster).await, settle(&cluster).await], [(2, 0); 2]);
    let poison = "UPDATE recoveries SET input_id = 'other' WHERE session_id <> 'sound';
                  UPDATE wakes SET attempts = 0, falls_due_at = '2001-01-01'";
    cluster.db.execute(poison).await;

    assert_the_second_pass_wakes_the_sound_session(&cluster).await;
}

async fn assert_the_second_pass_wakes_the_sound_session(cluster: &Cluster) {
    let passes = [cluster.recover().await, cluster.recover().await];
    assert_eq!(passes.map(|pass| (pass.quarantined, pass.recovery_wakes)), [(2, 0), (1, 1)]);
    assert_eq!(cluster.db.column::<String>("SELECT session_id FROM wakes").await, ["sound"]);
}

/// Runs a pass on a Recovery that freezes between judging a row and quarantining it.
async fn assert_left_alone_if(cluster: &Cluster, meanwhile: impl AsyncFnOnce()) {
    let recovery = cluster.add_with_env("recovery", &[("REWAKE_FAULTS", "before:Quarantined=stop")]).await;
    let mut client = recovery.recovery_client();
    let pass = tokio::spawn(async move { client.recover(v1::RecoverRequest {}).await });
    recovery.logged("crash point fired").await;

    meanwhile().await;
    // The line is logged just before the process stops, so one signal could come too early.
    eventually("the pass to end", async || {
        recovery.signal(Signal::SIGCONT);
        pass.is_finished()
    })
    .await;

    let pass = pass.await.unwrap().unwrap().into_inner();
    assert_eq!((pass.quarantined, pass.failed), (0, 0));
    recovery.logged("the row changed meanwhile").await;
    assert_eq!(quarantined(cluster).await, []);
    assert_eq!(cluster.db.count("sessions WHERE status = 'quarantined'").await, 0);
}

#[tokio::test]
async fn a_claim_that_changes_after_it_was_judged_is_not_quarantined() {
    let cluster = stalling_on_go().start().await;
    crashed(&cluster, &["s"]).await;
    cluster.db.execute("UPDATE executions SET phase = 'bogus'").await;

    let mend = async || assert_eq!(cluster.db.execute("UPDATE executions SET phase = 'unknown'").await, 1);
    assert_left_alone_if(&cluster, mend).await;

    cluster.db.expire_leases().await;
    assert_eq!(settle(&cluster).await, (1, 0));
}

#[tokio::test]
async fn a_record_that_changes_after_it_was_judged_is_not_quarantined() {
    let cluster = stalling_on_go().start().await;
    let session = crashed(&cluster, &["s"]).await.remove(0);
    assert_eq!(settle(&cluster).await, (1, 0));
    cluster.db.execute("UPDATE recoveries SET input_id = 'other'").await;

    assert_left_alone_if(&cluster, async || drop(session.interrupt().await)).await;

    assert_eq!(session.status().await, SessionStatus::Idle);
}

#[tokio::test]
async fn log_lines_name_the_session_and_the_execution_at_any_log_level() {
    let cluster = stalling_on_go().start().await;
    let sessions = crashed(&cluster, &["sound-one", "broken-one"]).await;
    let ids: Vec<String> = cluster.db.column("SELECT id FROM executions ORDER BY session_id DESC").await;
    assert_eq!(settle(&cluster).await, (2, 0));
    cluster.db.execute("UPDATE recoveries SET input_id = 'other' WHERE session_id = 'broken-one'").await;
    let quiet = cluster.add_with_env("recovery", &[("REWAKE_LOG", "warn,rewake_common=info")]).await;
    quiet.recovery_client().recover(v1::RecoverRequest {}).soon().await.unwrap();
    retry(&cluster, &sessions[1]).await.unwrap();

    let line = cluster.recovery(0).logged("sound-one").await;
    assert!(line.contains("the turn continues") && line.contains(&ids[0]), "{line}");
    for line in [quiet.logged("quarantined").await, cluster.recovery(0).logged("an operator").await] {
        assert!(line.contains("broken-one") && line.contains(&ids[1]), "{line}");
    }
}
