use super::*;

#[tokio::test]
async fn folding_a_long_log_again_keeps_its_progress() {
    let cluster = Cluster::builder().runners(0).recoveries(0).start().await;
    let session = cluster.session("s").await;
    for number in 0..12 {
        session.hold(&format!("{number} {}", "x".repeat(1024 * 1024))).await;
    }
    let before = session.get().await;
    let break_end = r"CREATE TABLE backup AS SELECT * FROM log; UPDATE sessions SET cached_state = '';
                      UPDATE log SET events = '\xff' WHERE last_seq = 13";
    cluster.db.execute(break_end).await;
    let request = v1::GetSessionRequest { session_id: "s".into() };
    session.client().get_session(request).soon().await.unwrap_err();

    // A fold that began again would stop at the start.
    let break_start = r"DELETE FROM log; INSERT INTO log SELECT * FROM backup;
                        UPDATE log SET events = '\xff' WHERE last_seq < 5";
    cluster.db.execute(break_start).await;

    assert_eq!(session.get().await, before);
}
