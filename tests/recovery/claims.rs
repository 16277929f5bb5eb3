//! Which claims a pass takes, and in what order.

use super::*;

async fn continued_sessions(cluster: &Cluster) -> Vec<String> {
    cluster.db.column("SELECT session_id FROM recoveries ORDER BY created_at").await
}

async fn crash_with_sessions(ids: &[&str], batch_size: usize) -> Cluster {
    let gate = Gate::new();
    let cluster = Cluster::with_completions([Completion::new().wait(&gate)]).manual_recovery();
    let cluster = cluster.config(&format!("recovery.batch_size = {batch_size}")).start().await;
    for id in ids {
        cluster.session(id).await.prompt("go").await;
    }
    gate.reached_by(ids.len()).soon().await;
    crash(&cluster).await;
    cluster
}

#[tokio::test]
async fn a_live_lease_is_not_recovered_even_if_its_owner_is_dead() {
    let cluster = stalling().start().await;
    let session = cluster.session("s").await;
    session.prompt("go").await;
    cluster.model.requests().nth(0).soon().await;
    cluster.runner(0).kill().await;
    let claim = async || cluster.db.column::<String>("SELECT executions::text FROM executions").await;
    let before = (claim().await, session.events().await);

    assert_eq!(cluster.recover().await, v1::RecoverResponse::default());
    assert_eq!((claim().await, session.events().await), before);

    cluster.db.expire_leases().await;
    assert_eq!(settle(&cluster).await, (1, 0));
}

#[tokio::test]
async fn a_lease_that_is_being_renewed_is_not_recovered() {
    let cluster = crash_with_sessions(&["s"], 10).await;
    let mut renewal = cluster.db.pool.begin().await.unwrap();
    let renew = sqlx::query("UPDATE executions SET lease_ends_at = now() + interval '1 hour'");
    renew.execute(&mut *renewal).await.unwrap();

    assert_eq!(settle(&cluster).await, (0, 0));
    renewal.commit().await.unwrap();
    assert_eq!(settle(&cluster).await, (0, 0));

    assert_eq!(phases(&cluster).await, ["unknown"]);
}

#[tokio::test]
async fn a_quarantined_claim_is_not_taken() {
    let cluster = crash_with_sessions(&["set-aside", "sound"], 10).await;
    let quarantine = "UPDATE executions SET quarantine_reason = 'broken' WHERE session_id = 'set-aside'";
    cluster.db.execute(quarantine).await;

    assert_eq!(settle(&cluster).await, (1, 0));

    assert_eq!(continued_sessions(&cluster).await, ["sound"]);
    assert_eq!(cluster.db.count("executions WHERE lease_ends_at < now()").await, 1);
}

#[tokio::test]
async fn expired_claims_are_taken_by_creation_time_and_then_by_id() {
    let cluster = crash_with_sessions(&["a", "b", "c", "d"], 1).await;
    let by_id: Vec<String> = cluster.db.column("SELECT session_id FROM executions ORDER BY id").await;
    let age = format!(
        "UPDATE executions SET created_at = CASE session_id
             WHEN '{}' THEN timestamptz '2001-01-01'
             WHEN '{}' THEN timestamptz '2003-01-01'
             ELSE timestamptz '2002-01-01' END",
        by_id[3], by_id[0]
    );
    cluster.db.execute(&age).await;

    for _ in &by_id {
        assert_eq!(settle(&cluster).await, (1, 0));
    }

    assert_eq!(continued_sessions(&cluster).await, [3, 1, 2, 0].map(|index| by_id[index].as_str()));
}

#[tokio::test]
async fn a_recoverer_owns_a_claim_for_one_lease_so_its_own_death_is_survived() {
    let cluster = stalling().start().await;
    let session = cluster.session("s").await;
    let input = crash_in_first_reply(&cluster, &session).await;
    let owner = async || cluster.db.column::<String>("SELECT owner FROM executions").await;
    let runner = owner().await;
    let record = cluster.db.barrier("INSERT ON recoveries", "true").await;

    let mut client = cluster.recovery(0).recovery_client();
    let (pass, ()) = tokio::join!(client.recover(v1::RecoverRequest {}), async {
        record.reached().await;
        cluster.recovery(0).kill().await;
        record.roll_back().await;
    });
    assert!(pass.is_err());

    assert_ne!(owner().await, runner);
    let for_one_lease = "executions WHERE lease_ends_at - now() BETWEEN '50 minutes' AND '1 hour'";
    assert_eq!(cluster.db.count(for_one_lease).await, 1);
    cluster.restart(&cluster.recovery(0)).await;
    assert_eq!(settle(&cluster).await, (0, 0));

    cluster.db.expire_leases().await;
    assert_eq!(settle(&cluster).await, (1, 0));
    replace_runner(&cluster).await;
    assert_eq!(session.answer(&input).await, "done");
    assert_eq!(cluster.db.count("recoveries").await, 1);
}
