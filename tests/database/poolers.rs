use sqlx::{Connection, PgConnection};

use super::*;

const REFUSAL: [&str; 3] = ["does not support prepared statements", "1.21", "max_prepared_statements"];

#[tokio::test]
#[ignore = "needs PgBouncer before 1.21 in REWAKE_TEST_OLD_PGBOUNCER"]
async fn a_pgbouncer_older_than_1_21_is_refused() {
    let program = needed("REWAKE_TEST_OLD_PGBOUNCER");
    let cluster = unstarted().await;
    let pooler = Pooler::start(program.as_ref(), &cluster.db.direct_url, "").await;

    assert_all_refuse(&cluster, &pooler.url, &REFUSAL).await;
}

#[tokio::test]
#[ignore = "needs PgBouncer in REWAKE_TEST_PGBOUNCER"]
async fn a_pgbouncer_with_prepared_statements_switched_off_is_refused() {
    let program = needed(Pooler::PROGRAM);
    let cluster = unstarted().await;
    for settings in ["default_pool_size = 1", "server_round_robin = 1\nmin_pool_size = 4"] {
        let settings = format!("max_prepared_statements = 0\n{settings}");
        let pooler = Pooler::start(program.as_ref(), &cluster.db.direct_url, &settings).await;

        assert_all_refuse(&cluster, &pooler.url, &REFUSAL).await;
    }
}

#[tokio::test]
async fn planner_settings_apply_only_to_connections_that_are_not_shared() {
    let cluster = Cluster::builder().runners(0).start().await;
    // Not on `sessions`, whose rows are written by a function with settings of its own.
    let spy = "ALTER TABLE runners ADD COLUMN seqscan text DEFAULT current_setting('enable_seqscan')";
    cluster.db.execute(spy).await;
    cluster.add("runner").await;

    assert_eq!(cluster.session("s").await.ask("hello").await, "re: hello");

    let is_pooled = cluster.db.url != cluster.db.direct_url;
    let seen: Vec<String> = cluster.db.column("SELECT seqscan FROM runners").await;
    assert_eq!(seen, [if is_pooled { "on" } else { "off" }]);
    let options: sqlx::postgres::PgConnectOptions = cluster.db.url.parse().unwrap();
    let mut other = PgConnection::connect_with(&options.extra_float_digits(None)).await.unwrap();
    let seen: String = sqlx::query_scalar("SHOW enable_seqscan").fetch_one(&mut other).await.unwrap();
    assert_eq!(seen, "on");
}
