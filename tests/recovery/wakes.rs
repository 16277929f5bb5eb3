//! Work whose wake was lost is sent again until a runner promotes it.

use super::*;

/// Keeps runners from finding due work themselves, so that only a wake starts it.
async fn forbid_pulling(cluster: &Cluster) {
    assert_eq!(cluster.db.execute("UPDATE wakes SET pull_at = 'infinity'").await, 1);
}

async fn wakes_sent(cluster: &Cluster) -> [i32; 3] {
    let pass = cluster.recover().await;
    [pass.ordinary_wakes, pass.recovery_wakes, pass.undelivered_wakes]
}

async fn pending_records(cluster: &Cluster) -> Vec<bool> {
    cluster.db.column("SELECT wake_pending FROM recoveries").await
}

#[tokio::test]
async fn a_lost_ordinary_wake_is_sent_again_until_the_input_is_promoted() {
    let cluster = Cluster::builder().manual_recovery().runners(0).start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("go").await;
    forbid_pulling(&cluster).await;

    for _ in 0..3 {
        assert_eq!(wakes_sent(&cluster).await, [1, 0, 1]);
    }
    cluster.add("runner").await;
    eventually("a wake to arrive", async || wakes_sent(&cluster).await[2] == 0).await;

    assert_eq!(session.answer(&input).await, "re: go");
    assert_eq!(wakes_sent(&cluster).await, [0, 0, 0]);
    assert_eq!(cluster.model.requests().count(), 1);
}

#[tokio::test]
async fn recovery_sends_a_lost_wake_without_being_asked() {
    let cluster = Cluster::builder().runners(0).start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("go").await;
    forbid_pulling(&cluster).await;
    cluster.admission(0).kill().await;

    cluster.add("runner").await;
    cluster.model.requests().nth(0).soon().await;

    assert_eq!(session.through(&cluster.add("admission").await).answer(&input).await, "re: go");
}

#[tokio::test]
async fn a_runner_finds_due_work_with_no_wake_at_all() {
    let cluster = Cluster::builder().runners(0).recoveries(0).start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("go").await;
    cluster.admission(0).kill().await;

    cluster.add("runner").await;

    assert_eq!(session.through(&cluster.add("admission").await).answer(&input).await, "re: go");
}

#[tokio::test]
async fn a_lost_recovery_wake_is_sent_again_and_its_record_is_pending_until_promotion() {
    let cluster = stalling().start().await;
    let session = cluster.session("s").await;
    let input = crash_in_first_reply(&cluster, &session).await;
    assert_eq!(settle(&cluster).await, (1, 0));
    forbid_pulling(&cluster).await;

    for _ in 0..3 {
        assert_eq!(wakes_sent(&cluster).await, [0, 1, 1]);
    }
    let promotion = promotion(&cluster, &session).await;
    replace_runner(&cluster).await;
    eventually("a wake to arrive", async || wakes_sent(&cluster).await[2] == 0).await;
    promotion.reached().await;
    assert_eq!(pending_records(&cluster).await, [true]);
    promotion.release().await;

    assert_eq!(session.answer(&input).await, "done");
    assert_eq!(pending_records(&cluster).await, [false]);
    assert_eq!(wakes_sent(&cluster).await, [0, 0, 0]);
}

#[tokio::test]
async fn a_replacement_that_dies_before_promotion_redrives_the_same_record() {
    let cluster = stalling().start().await;
    let session = cluster.session("s").await;
    let input = crash_in_first_reply(&cluster, &session).await;
    assert_eq!(settle(&cluster).await, (1, 0));
    let records = async || cluster.db.column::<String>("SELECT recoveries::text FROM recoveries").await;
    let record = records().await;

    let promotion = promotion(&cluster, &session).await;
    replace_runner(&cluster).await;
    crash_at(&cluster, promotion).await;
    assert_eq!(settle(&cluster).await, (0, 1));

    assert_eq!(records().await, record);
    assert_eq!(wakes_sent(&cluster).await, [0, 1, 1]);
    replace_runner(&cluster).await;
    assert_eq!(session.answer(&input).await, "done");
    assert_eq!(pending_records(&cluster).await, [false]);
    assert_eq!(cluster.model.requests().all()[1].user_texts(), ["go", "continue"]);
}
