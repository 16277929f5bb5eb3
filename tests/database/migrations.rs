use futures::future::join_all;

use super::*;

#[tokio::test]
async fn many_pods_migrate_an_empty_database_at_once() {
    let cluster = unstarted().await;
    // An uncommitted table of the same name holds up whoever comes first, until all are under way.
    let mut obstacle = cluster.db.pool.begin().await.unwrap();
    sqlx::raw_sql("CREATE TABLE rewake_migrations ()").execute(&mut *obstacle).await.unwrap();
    let jobs = [(); 3].map(|()| start(&cluster, "migrate", &cluster.db.url));
    let pods = join_all(SERVICES.repeat(2).into_iter().map(|role| cluster.add(role)));
    let release = async {
        let waiting = "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        eventually("all to be migrating", async || cluster.db.count(waiting).await == 9).await;
        obstacle.rollback().await.unwrap();
    };

    tokio::join!(pods, release);

    for job in jobs {
        assert!(job.exit().await.success());
    }
    assert_eq!(cluster.session("s").await.ask("hello").await, "re: hello");
}

#[tokio::test]
async fn a_newer_schema_is_refused_only_if_it_says_so() {
    let cluster = unstarted().await;
    assert!(start(&cluster, "migrate", &cluster.db.url).exit().await.success());
    let newer = "INSERT INTO rewake_migrations (version, description, success, checksum, execution_time)
                 VALUES (9999, 'from a newer release', true, '', 0)";
    cluster.db.execute(newer).await;
    assert!(start(&cluster, "migrate", &cluster.db.url).exit().await.success());

    cluster.db.execute("UPDATE compatibility SET required_migration = 9999").await;

    let words = ["schema is too new", "migration 9999", "Run a newer release"];
    assert_all_refuse(&cluster, &cluster.db.url, &words).await;
}

#[tokio::test]
async fn tables_that_clash_are_named_with_the_remedy_and_the_remedy_works() {
    let cluster = unstarted().await;
    cluster.db.execute("CREATE TABLE sessions (theirs text)").await;
    let words = [r#""sessions" already exists"#, "CREATE SCHEMA rewake", "search_path"];
    assert_all_refuse(&cluster, &cluster.db.url, &words).await;

    let (role, url) = own_role(&cluster).await;
    let (_admission, mut client) = admission_at(&cluster, &url).await;
    client.create_session(v1::CreateSessionRequest::default()).soon().await.unwrap();
    client.sum_usage(v1::SumUsageRequest::default()).soon().await.unwrap();

    assert_eq!(cluster.db.count(&format!("{role}.sessions")).await, 1);
    assert_eq!(cluster.db.count("pg_tables WHERE schemaname = 'public'").await, 1);
}

#[tokio::test]
async fn sessions_that_failed_or_parked_before_the_lists_migration_are_found_after_it() {
    use prost::Message;
    let db = Database::new().await;
    let migrations = [
        include_str!("../../crates/store/migrations/0001_sessions.sql"),
        include_str!("../../crates/store/migrations/0002_commit.sql"),
        include_str!("../../crates/store/migrations/0003_formats.sql"),
    ];
    db.execute(&migrations.concat()).await;
    let error = |reason: ErrorReason| -> String {
        reason.because("why").encode_to_vec().iter().map(|byte| format!("{byte:02x}")).collect()
    };
    let (short, long) = (error(ErrorReason::ModelUnavailable), error(ErrorReason::Interrupted));
    db.execute(&format!(
        r"INSERT INTO sessions (tenant, id, subject, labels, context, seq, status, cached_state)
          SELECT 't', id, '', '{{}}', '{{}}', 9, CASE id WHEN 'd' THEN 'parked' ELSE 'idle' END, ''
          FROM unnest(ARRAY['a', 'b', 'c', 'd']) AS id;
          INSERT INTO inputs (tenant, id, session_id, admitted_seq, promoted_seq, state, wake_pending, error)
          VALUES ('t', '1', 'a', 1, 2, 'answered', false, NULL), ('t', '2', 'a', 3, 4, 'failed', false, '\x{short}'),
                 ('t', '3', 'b', 1, 2, 'interrupted', false, '\x{long}'),
                 ('t', '4', 'c', 1, 2, 'failed', false, '\x{short}'), ('t', '5', 'c', 3, 4, 'answered', false, NULL)"
    ))
    .await;

    db.execute(include_str!("../../crates/store/migrations/0005_lists.sql")).await;

    let rows = "SELECT concat_ws(' ', id, stop_outcome, stop_reason, waits_for) FROM sessions ORDER BY id";
    assert_eq!(db.column::<String>(rows).await, ["a failed 100", "b interrupted 300", "c", "d reply"]);
}
