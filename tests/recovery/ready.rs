//! A claim that died before it promoted anything.

use super::*;

async fn crash_in_ready() -> (Cluster, Session) {
    let cluster = Cluster::builder().manual_recovery().start().await;
    let session = cluster.session("s").await;
    let promotion = promotion(&cluster, &session).await;
    session.prompt("first").await;
    crash_at(&cluster, promotion).await;
    assert_eq!(phases(&cluster).await, ["ready"]);
    (cluster, session)
}

async fn assert_one_ordinary_run(cluster: &Cluster, session: &Session, texts: &[&str]) {
    let pass = cluster.recover().await;
    assert_eq!((pass.ordinary_wakes, pass.recovery_wakes), (1, 0));
    replace_runner(cluster).await;
    assert_eq!(session.wait().await.outcome(), Outcome::Answered);

    assert_eq!(cluster.recover().await, v1::RecoverResponse::default());
    assert_eq!(cluster.model.requests().count(), 1);
    assert_eq!(cluster.model.requests().all()[0].user_texts(), texts);
    assert_eq!(session.inputs().await.len(), texts.len());
    assert_eq!(cluster.db.count("recoveries").await, 0);
}

#[tokio::test]
async fn a_claim_that_died_in_ready_is_cleared_and_its_input_runs_as_ordinary_work() {
    let (cluster, session) = crash_in_ready().await;

    assert_eq!(settle(&cluster).await, (0, 1));

    assert_eq!(cluster.db.count("executions").await, 0);
    assert_one_ordinary_run(&cluster, &session, &["first"]).await;
}

#[tokio::test]
async fn an_input_that_commits_just_after_a_ready_claim_is_cleared_runs_once() {
    let (cluster, session) = crash_in_ready().await;
    let clearing = cluster.db.barrier("DELETE ON executions", "true").await;

    let prompt = async {
        cluster.db.until_blocked(1).await;
        session.prompt("second").await
    };
    let (settled, _, ()) = tokio::join!(settle(&cluster), prompt, async {
        cluster.db.until_blocked(2).await;
        clearing.release().await;
    });

    assert_eq!(settled, (0, 1));
    assert_one_ordinary_run(&cluster, &session, &["first", "second"]).await;
}

#[tokio::test]
async fn an_input_that_is_committing_as_a_pass_meets_a_ready_claim_runs_once() {
    let (cluster, session) = crash_in_ready().await;
    let admitting = cluster.db.barrier("INSERT ON inputs", "true").await;

    tokio::join!(session.prompt("second"), async {
        admitting.reached().await;
        assert_eq!(settle(&cluster).await, (0, 0), "a pass skips a session that is locked");
        admitting.release().await;
    });

    assert_eq!(settle(&cluster).await, (0, 1));
    assert_one_ordinary_run(&cluster, &session, &["first", "second"]).await;
}
