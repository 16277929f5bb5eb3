//! The upgrade from stored format 1, which is one stop and start.

use super::*;
use crate::models::support::{compact, fork};

const ROLES: [&str; 3] = ["admission", "runner", "recovery"];
const EXPIRE: &str = "UPDATE executions SET expires_at = now() - interval '1 day'";

/// The released program's three services. Its calls to `slow` do not end, and those to `gated` ask.
async fn released() -> (Cluster, [Service; 3]) {
    let mut builder = Cluster::with_model(echoing).empty_database().admissions(0).runners(0).recoveries(0);
    for (tool, response) in
        [("slow", ToolResponse::ok("").wait(&Gate::new())), ("gated", ToolResponse::ok("paid"))]
    {
        // That release sends a schema as it is, and the scripted model wants `properties`.
        builder = builder
            .fixed_tool(tool, response)
            .config(&format!("tools.{tool}.input_schema.properties = {{}}"));
    }
    // The migration waits a lease out, and takes a runner that stalls for most of one for dead.
    let config = "tools.gated.permission = 'ask'\nrecovery = { lease = '10s', interval = '1h' }";
    let cluster = builder.config(config).start().await;
    let mut services = Vec::new();
    for role in ROLES {
        services.push(cluster.add_other(&needed("REWAKE_TEST_RELEASED"), role).await);
    }
    (cluster, services.try_into().ok().unwrap())
}

async fn in_a_call(cluster: &Cluster, id: &str) -> Session {
    let (session, earlier) = (cluster.session(id).await, cluster.tools.calls().count());
    session.prompt("use slow").await;
    cluster.tools.calls().nth(earlier).soon().await;
    session
}

async fn migrate(cluster: &Cluster) -> Output {
    Process::spawn("migrate", rewake().args(["migrate", "--database-url", &cluster.db.url])).output().await
}

/// All that the API tells of each session, and the result of the query in the docs.
async fn everything(cluster: &Cluster, sessions: &[Session]) -> Vec<String> {
    let docs = include_str!("../../docs/prompts.md");
    let query = docs.split_once("```sql").unwrap().1.split_once(';').unwrap().0;
    let mut all: Vec<String> = cluster.db.column(&format!("SELECT sums::text FROM ({query}) AS sums")).await;
    assert_eq!(all.len(), 1);
    for session in sessions {
        let v1::Session {
            status, agent, last_seq, create_time, parent_session_id, quarantine_reason, ..
        } = session.get().await;
        let request = v1::GetContextRequest { session_id: session.id.clone(), ..Default::default() };
        let context = session.client().get_context(request).soon().await.unwrap().into_inner();
        let lists = (
            session.events().await,
            session.messages().await,
            session.inputs().await,
            session.requests().await,
        );
        all.push(format!(
            "{:?}",
            (status, agent, last_seq, create_time, parent_session_id, quarantine_reason, lists, context)
        ));
    }
    all
}

#[tokio::test]
#[ignore = "needs REWAKE_TEST_RELEASED"]
async fn all_that_the_last_release_stored_opens_whole_and_goes_on() {
    let (cluster, [admission, runner, recovery]) = released().await;
    let [idle, compacted, deleted, parked, due] = futures::future::join_all(
        ["idle", "compacted", "deleted", "parked", "due"].map(|id| cluster.session(id)),
    )
    .await
    .try_into()
    .ok()
    .unwrap();
    for session in [&idle, &compacted, &deleted] {
        session.ask("hello").await;
    }
    compact(&compacted).await;
    let forked = fork(&idle).await;
    deleted.client().delete_session(v1::DeleteSessionRequest { session_id: "deleted".into() }).await.unwrap();
    parked.prompt("use gated").await;
    let request = parked.parked().await.remove(0);
    let (crashed, quarantined) =
        (in_a_call(&cluster, "crashed").await, in_a_call(&cluster, "quarantined").await);
    runner.kill().await;
    let spoil = format!("{EXPIRE}, phase = 'bogus' WHERE session_id = 'quarantined'");
    cluster.db.execute("UPDATE executions SET expires_at = now() + interval '1 day'").await;
    cluster.db.execute(&spoil).await;
    assert_eq!(cluster.recover().await.quarantined, 1);
    cluster.db.execute(EXPIRE).await;
    let waiting = due.prompt("later").await;
    let sessions = [idle, compacted, forked, parked, due, crashed, quarantined];
    let before = everything(&cluster, &sessions).await;

    recovery.kill().await;
    // The runner that was killed is still registered, and this waits that out.
    cluster.restart(&admission).await;

    assert_eq!(everything(&cluster, &sessions).await, before);
    let [idle, compacted, forked, parked, due, crashed, quarantined] = sessions;
    cluster.restart(&runner).await;
    cluster.restart(&recovery).await;
    cluster.recover().await;
    assert_eq!(due.answer(&waiting).await, "re: later");
    parked.reply(&request, replies::approve()).await;
    crate::recovery::support::retry(&cluster, &quarantined).await.unwrap();
    for session in [&parked, &crashed, &quarantined] {
        assert_eq!(session.wait().await.outcome(), Outcome::Answered, "{}", session.id);
    }
    for session in [idle, compacted, forked] {
        assert_eq!(session.ask("again").await, "re: again");
        assert!(cluster.model.requests().all().pop().unwrap().json.to_string().contains("hello"));
    }
    assert_eq!(cluster.tools.calls().count(), 3, "no call is sent twice");
    let again = v1::CreateSessionRequest { session_id: "deleted".into(), ..Default::default() };
    let refusal = deleted.client().create_session(again).soon().await.unwrap_err();
    assert_eq!(reason_of(&refusal), Some(ErrorReason::SessionDeleted));
}

async fn contents(cluster: &Cluster) -> Vec<String> {
    let tables = "SELECT query_to_xml(format('SELECT xmin, * FROM %I', relname), true, false, '')::text
                  FROM pg_stat_user_tables ORDER BY relname";
    cluster.db.column(tables).await
}

#[tokio::test]
#[ignore = "needs REWAKE_TEST_RELEASED"]
async fn the_migration_refuses_beside_a_live_runner_and_old_pods_write_nothing_after_it() {
    let (cluster, [_, runner, recovery]) = released().await;
    let (idle, running) = (cluster.session("idle").await, in_a_call(&cluster, "running").await);

    let refused = migrate(&cluster).await;
    assert!(!refused.status.success() && refused.stderr.contains(&runner.url()), "{refused:?}");
    assert!(refused.stderr.contains("stop every pod"));
    assert_eq!(idle.ask("hello").await, "re: hello");

    runner.freeze().await;
    cluster.session("due").await.prompt("hello").await;
    eventually("the migration to pass", async || migrate(&cluster).await.status.success()).await;
    let before = contents(&cluster).await;
    runner.signal(Signal::SIGCONT);

    let (mut client, session_id) = (idle.client(), String::from("idle"));
    client.prompt(idle.request("more")).await.unwrap_err();
    client.create_session(v1::CreateSessionRequest::default()).await.unwrap_err();
    client
        .fork_session(v1::ForkSessionRequest { session_id: session_id.clone(), ..Default::default() })
        .await
        .unwrap_err();
    client.delete_session(v1::DeleteSessionRequest { session_id }).await.unwrap_err();
    client
        .interrupt(v1::InterruptRequest { session_id: running.id, ..Default::default() })
        .await
        .unwrap_err();
    recovery.recovery_client().recover(v1::RecoverRequest {}).await.unwrap_err();
    eventually("a renewal to fail", async || runner.log().contains("cannot renew leases")).await;
    assert_eq!(contents(&cluster).await, before);
}
