//! Too few connections, on the server or in the pool.

use futures::future::join_all;
use tonic::Code;

use super::*;

#[tokio::test]
async fn a_process_that_can_open_no_more_connections_shares_those_that_it_has() {
    let cluster = unstarted().await;
    let (role, url) = own_role(&cluster).await;
    let (admission, client) = admission_at(&cluster, &url).await;
    let create = v1::CreateSessionRequest { session_id: "s".into(), ..Default::default() };
    client.clone().create_session(create).await.unwrap();
    cluster.db.execute(&format!("ALTER ROLE {role} CONNECTION LIMIT 0")).await;
    let mut lock = cluster.db.pool.begin().await.unwrap();
    sqlx::raw_sql(sqlx::AssertSqlSafe(format!("LOCK {role}.sessions"))).execute(&mut *lock).await.unwrap();

    let calls =
        join_all((0..40).map(async |_| {
            client.clone().get_session(v1::GetSessionRequest { session_id: "s".into() }).await
        }));
    let release = async {
        admission.logged("too many connections for role").await;
        lock.rollback().await.unwrap();
    };
    let (answers, ()) = async { tokio::join!(calls, release) }.soon().await;

    assert!(answers.iter().all(Result::is_ok), "{answers:?}");
}

#[tokio::test]
async fn reads_that_hang_leave_connections_for_commits_and_a_list_says_that_it_ran_out_of_time() {
    let cluster = Cluster::builder().runners(0).recoveries(0).start().await;
    let session = cluster.session("s").await;
    let mut lock = cluster.db.pool.begin().await.unwrap();
    sqlx::raw_sql("LOCK requests, messages").execute(&mut *lock).await.unwrap();
    let lists = join_all((0..20).map(|_| {
        let mut client = session.client();
        tokio::spawn(async move { client.list_requests(v1::ListRequestsRequest::default()).await })
    }));
    let blocked = "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    eventually("a list to hang", async || cluster.db.count(blocked).await == 1).await;
    let reads = [(); 20].map(|()| {
        let (mut client, session_id) = (session.client(), session.id.clone());
        tokio::spawn(async move {
            client.list_messages(v1::ListMessagesRequest { session_id, ..Default::default() }).await
        })
    });
    eventually("the reads to have all that they may", async || cluster.db.count(blocked).await == 4).await;

    session.hold("hello").await;

    assert!(reads.iter().all(|read| !read.is_finished()), "the commit waited for a read to give up");
    let errors: Vec<_> = lists.soon().await.into_iter().map(|list| list.unwrap().unwrap_err()).collect();
    let timed_out = errors.iter().find(|error| error.message().contains("narrow its filters"));
    assert_eq!(timed_out.map(tonic::Status::code), Some(Code::ResourceExhausted), "{errors:?}");
}

#[tokio::test]
async fn a_runner_on_a_full_server_renews_its_leases_over_the_connections_that_it_has() {
    let cluster = unstarted().await;
    let (role, url) = own_role(&cluster).await;
    let runner = start(&cluster, "runner", &url);
    runner.logged("listening on").await;
    let registered = format!("{role}.runners WHERE backend_pid IS NOT NULL");
    eventually("the runner to register", async || cluster.db.count(&registered).await == 1).await;

    cluster.db.execute(&format!("ALTER ROLE {role} CONNECTION LIMIT 0")).await;
    cluster.db.execute(&format!("SELECT pg_terminate_backend(backend_pid, 10000) FROM {role}.runners")).await;
    cluster.db.execute(&format!("UPDATE {role}.runners SET backend_pid = NULL")).await;

    eventually("the next renewal", async || cluster.db.count(&registered).await == 1).await;
}

#[tokio::test]
async fn a_cancelled_call_does_not_cost_its_connection() {
    let cluster = Cluster::builder().runners(0).recoveries(0).start().await;
    let session = cluster.session("s").await;
    let input = session.prompt("hi").await;
    let mut holder = cluster.db.pool.begin().await.unwrap();
    sqlx::raw_sql("LOCK TABLE inputs").execute(&mut *holder).await.unwrap();
    let blocked =
        "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    // Before the cancellation: from then on, a poll that pings the blocked connection drops it after a second.
    let find_backend = async {
        cluster.db.until_blocked(1).await;
        cluster.db.column::<i32>(blocked).await[0]
    };
    let backend = tokio::select! {
        _ = session.input(&input) => panic!("the call was not held up"),
        backend = find_backend => backend,
    };
    // The cancellation went out before this call, which needs no database.
    session.client().get_session(v1::GetSessionRequest::default()).soon().await.unwrap_err();

    holder.rollback().await.unwrap();

    assert_eq!(session.input(&input).await.id, input);
    let is_kept = format!("pg_stat_activity WHERE pid = {backend} AND state = 'idle'");
    eventually("the connection to be idle", async || cluster.db.count(&is_kept).await == 1).await;
}
