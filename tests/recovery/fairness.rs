//! A pass is bounded, reaches every session in turn, and shares its work with other passes.

use super::{support::*, *};

async fn attempts(cluster: &Cluster) -> Vec<i32> {
    cluster.db.column("SELECT attempts FROM wakes ORDER BY session_id").await
}

#[tokio::test]
async fn a_pass_wakes_one_batch_of_each_kind_and_the_next_reaches_the_rest() {
    let cluster = stalling_on_go().config("recovery.batch_size = 2").start().await;
    crashed(&cluster, &["a", "b", "c"]).await;
    assert_eq!([settle(&cluster).await, settle(&cluster).await], [(2, 0), (1, 0)]);
    for id in ["x", "y", "z"] {
        let session = cluster.session(id).await;
        session.prompt("one").await;
        session.prompt("two").await;
    }
    cluster.db.execute("UPDATE wakes SET attempts = 0, falls_due_at = '2001-01-01'").await;

    for expected in [[1, 1, 0, 1, 1, 0], [2, 1, 1, 2, 1, 1]] {
        let pass = cluster.recover().await;
        assert_eq!((pass.recovery_wakes, pass.ordinary_wakes, pass.undelivered_wakes), (2, 2, 4));
        assert_eq!(attempts(&cluster).await, expected);
    }
}

#[tokio::test]
async fn wakes_go_by_fewest_attempts_then_age_then_id() {
    let cluster = stalling_on_go().runners(0).config("recovery.batch_size = 1").start().await;
    for id in ["d", "c", "b", "a"] {
        cluster.session(id).await.prompt("go").await;
    }
    let arrange = "UPDATE wakes SET falls_due_at = '2003-01-01';
                   UPDATE wakes SET falls_due_at = '2002-01-01' WHERE session_id = 'd';
                   UPDATE wakes SET falls_due_at = '2001-01-01', attempts = 1 WHERE session_id = 'a'";
    cluster.db.execute(arrange).await;

    for expected in [[1, 0, 0, 1], [1, 1, 0, 1], [1, 1, 1, 1], [2, 1, 1, 1]] {
        cluster.recover().await;
        assert_eq!(attempts(&cluster).await, expected);
    }
}

#[tokio::test]
async fn one_sessions_failure_does_not_end_the_pass() {
    let cluster = stalling_on_go().start().await;
    crashed(&cluster, &["a", "b", "c"]).await;
    cluster.session("ordinary").await.prompt("hello").await;
    cluster.db.execute("ALTER TABLE recoveries ADD CONSTRAINT refuse CHECK (session_id <> 'a')").await;

    let pass = cluster.recover().await;

    assert_eq!((pass.failed, pass.continued, pass.recovery_wakes, pass.ordinary_wakes), (1, 2, 2, 1));
    cluster.db.execute("ALTER TABLE recoveries DROP CONSTRAINT refuse").await;
    cluster.db.expire_leases().await;
    assert_eq!(settle(&cluster).await, (1, 0));
}

#[tokio::test]
async fn recoverers_that_overlap_continue_each_turn_once() {
    let cluster = stalling_on_go().recoveries(3).config("recovery.batch_size = 2").start().await;
    let sessions = crashed(&cluster, &["a", "b", "c", "d"]).await;
    let taking = cluster.db.barrier("UPDATE ON executions", "OLD.fence <> NEW.fence").await;
    let recording = cluster.db.barrier("INSERT ON recoveries", "true").await;
    let pass = async |index| {
        let mut client = cluster.recovery(index).recovery_client();
        client.recover(v1::RecoverRequest {}).soon().await.unwrap().into_inner()
    };

    let (first, second, ()) = tokio::join!(pass(0), pass(1), async {
        cluster.db.until_blocked(2).await;
        assert_eq!(pass(2).await, v1::RecoverResponse::default(), "the claims are being taken");
        taking.release().await;
        recording.reached().await;
        assert_eq!(pass(2).await, v1::RecoverResponse::default(), "the claims are being settled");
        recording.release().await;
    });

    assert_eq!((first.continued, second.continued), (2, 2));
    replace_runner(&cluster).await;
    for session in &sessions {
        assert_eq!(session.wait().await.outcome(), Outcome::Answered);
        assert_eq!(session.texts().await, ["go", "", "continue", "done"]);
    }
    assert_eq!((cluster.db.count("recoveries").await, cluster.model.requests().count()), (4, 8));
}
