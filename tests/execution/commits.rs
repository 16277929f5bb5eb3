//! What shares a commit or a statement, and that sharing harms nobody.

use futures::future::join_all;
use tonic::Code;

use crate::{admission::support::*, harness::*};

#[tokio::test]
async fn a_step_starts_in_the_commit_of_the_claim_or_the_tool_result_before_it() {
    let call = || Completion::new().call("effect", "{}");
    let cluster = Cluster::with_completions([call(), call(), Completion::say("done")]);
    let cluster = cluster.fixed_tool("effect", ToolResponse::ok("ok")).start().await;
    let session = cluster.session("s").await;

    session.ask("go").await;

    // The session, the prompt, and the start and the reply of each step.
    assert_eq!(cluster.db.count("log").await, 2 + 3 * 2);
}

#[tokio::test]
async fn a_wake_whose_commit_is_no_longer_the_last_starts_nothing() {
    let cluster = Cluster::builder().runners(0).start().await;
    let session = cluster.session("s").await;
    session.prompt("stopped").await;
    let events = session.events().await;
    let end = session.interrupt().await.last_seq;
    let runner = cluster.add("runner").await;
    let commit = v1::WatchUpdate { session: Some(session.reference()), seq: 2, events, deltas: Vec::new() };

    let wake = v1::WakeRequest { sessions: vec![session.reference()], commits: vec![commit] };
    runner.runner_client().wake(wake).soon().await.unwrap();

    runner.until_idle().await;
    assert_eq!((session.get().await.last_seq, cluster.model.requests().count()), (end, 0));
}

#[tokio::test]
async fn a_runner_that_claims_nothing_announces_nothing() {
    let cluster = Cluster::builder().runners(0).start().await;
    let (session, marker) = (cluster.session("s").await, cluster.session("marker").await);
    session.prompt("stopped").await;
    let events = session.events().await;
    session.interrupt().await;
    let runner = cluster.add("runner").await;
    marker.ask("hello").await;
    runner.until_idle().await;
    let (requests, outgoing) = futures::channel::mpsc::unbounded();
    let watch = |session| {
        let changes = vec![v1::WatchChange { session: Some(session), watch: true }];
        requests.unbounded_send(v1::WatchRequest { changes }).unwrap();
    };
    watch(session.reference());
    let mut news = runner.runner_client().watch(outgoing).soon().await.unwrap().into_inner();
    // The runner answers each request to watch the marker with its position, behind what it had to say before.
    let mut next_subject = async || {
        watch(marker.reference());
        news.message().soon().await.unwrap().unwrap().updates[0].session.clone().unwrap()
    };
    assert_eq!(next_subject().await, marker.reference());
    let commit = v1::WatchUpdate { session: Some(session.reference()), seq: 2, events, deltas: Vec::new() };

    let wake = v1::WakeRequest { sessions: vec![session.reference()], commits: vec![commit] };
    runner.runner_client().wake(wake).soon().await.unwrap();
    runner.until_idle().await;

    assert_eq!(next_subject().await, marker.reference());
}

#[tokio::test]
async fn a_statement_that_is_stuck_does_not_hold_up_other_sessions() {
    let cluster = admission_only().start().await;
    let (stuck, other) = (cluster.session("stuck").await, cluster.session("other").await);
    let barrier = cluster.db.barrier("INSERT ON inputs", "NEW.session_id = 'stuck'").await;

    tokio::join!(stuck.prompt("slow"), async {
        barrier.reached().await;
        other.prompt("quick").await;
        assert_eq!(cluster.db.column::<String>("SELECT session_id FROM inputs").await, ["other"]);
        barrier.release().await;
    });
}

#[tokio::test]
async fn a_commit_that_spoils_its_batch_fails_alone() {
    let cluster = admission_only().start().await;
    let sessions = join_all((0..40).map(async |n| cluster.session(&format!("s{n}")).await)).await;
    cluster.db.execute("ALTER TABLE inputs ADD CHECK (session_id <> 's20')").await;

    let prompts =
        sessions.iter().map(async |session| session.client().prompt(session.request("hello")).await);
    let results = join_all(prompts).await;

    let failures =
        results.iter().enumerate().filter_map(|(n, result)| Some((n, result.as_ref().err()?.code())));
    assert_eq!(failures.collect::<Vec<_>>(), [(20, Code::Internal)]);
    assert_eq!(cluster.db.count("inputs").await, 39);
}

#[tokio::test]
async fn a_cached_state_that_cannot_be_read_is_renewed_by_the_next_read() {
    let cluster = Cluster::builder().start().await;
    let session = cluster.session("s").await;
    session.ask("hello").await;
    let cached = async || cluster.db.column::<Vec<u8>>("SELECT cached_state FROM sessions").await;
    let before = cached().await;
    cluster.db.execute("UPDATE sessions SET cached_state = 'from another release'").await;

    session.get().await;

    assert_eq!(cached().await, before);
}

#[tokio::test]
async fn a_commit_reads_no_claim_or_wake_of_another_session() {
    // The planner takes a new table for ten pages, and knows that an analysed one is empty.
    for preparation in ["", "VACUUM ANALYZE executions, wakes"] {
        assert_eq!(indexes_read_widely(preparation).await, [""; 0], "after {preparation:?}");
    }
}

async fn indexes_read_widely(preparation: &str) -> Vec<String> {
    let cluster = Cluster::builder().start().await;
    cluster.db.execute(preparation).await;
    let session = cluster.session("s").await;
    session.ask("make the plans while the tables are empty").await;
    // With no temporary table, whose schema would make every connection plan again.
    let others = "
        WITH others AS (SELECT 'other' || n AS id, now() + '1 day' AS later FROM generate_series(1, 1000) n),
        claims AS (INSERT INTO executions (tenant, session_id, id, owner, lease_ends_at, phase, last_seq)
                   SELECT 'default', id, id, 'nobody', later, 'ready', 1 FROM others)
        INSERT INTO wakes (tenant, session_id, kind, falls_due_at, retry_at, pull_at)
        SELECT 'default', id, 'ordinary', later, later, later FROM others";
    cluster.db.execute(others).await;

    session.ask("use them").await;

    // A connection reports its counts as it closes.
    cluster.runner(0).kill().await;
    let reported = "pg_stat_user_tables WHERE relname IN ('executions', 'wakes') AND n_tup_del = 2";
    eventually("both turns to be counted", async || cluster.db.count(reported).await == 2).await;
    cluster.db.column("SELECT indexrelname::text FROM pg_stat_user_indexes WHERE idx_tup_read >= 1000").await
}
