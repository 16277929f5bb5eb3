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
