//! Defaults of the server, the database or the role that Rewake must not depend on.

use futures::future::join_all;
use sqlx::{Connection, PgConnection, postgres::PgConnectOptions};

use super::*;

/// A cluster whose log has a column `settings`, with those that each commit was written under.
async fn with_defaults(defaults: &[&str]) -> Cluster {
    let cluster = Cluster::builder().admissions(0).runners(0).recoveries(0).start().await;
    let spy =
        "ALTER TABLE log ADD settings text DEFAULT concat_ws(' ', current_setting('transaction_isolation'),
                   current_setting('synchronous_commit'), current_setting('statement_timeout'))";
    cluster.db.execute(spy).await;
    let database = cluster.db.column::<String>("SELECT current_database()::text").await.remove(0);
    let alter = |default| format!("ALTER DATABASE {database} SET {default};");
    cluster.db.execute(&defaults.iter().map(alter).collect::<String>()).await;
    join_all(SERVICES.map(|role| cluster.add(role))).await;
    cluster
}

#[tokio::test]
async fn commits_are_read_committed_durable_and_given_time_whatever_the_defaults() {
    let defaults = [
        "default_transaction_isolation = serializable",
        "synchronous_commit = off",
        "statement_timeout = '3s'",
    ];
    let cluster = with_defaults(&defaults).await;

    join_all((0..20).map(async |number| {
        let session = cluster.session(&format!("s{number}")).await;
        // Two writers at once, so that some commits are decided again under the lock.
        tokio::join!(session.queue("one"), session.queue("two"));
        assert_eq!(session.wait().await.outcome(), Outcome::Answered);
    }))
    .await;
    assert!(cluster.cli(&["sessions"]).await.status.success());

    let seen: Vec<String> = cluster.db.column("SELECT DISTINCT settings FROM log").await;
    assert_eq!(seen, ["read committed on 15s"]);
    let options: PgConnectOptions = cluster.db.url.parse().unwrap();
    let mut other = PgConnection::connect_with(&options.extra_float_digits(None)).await.unwrap();
    let seen: String = sqlx::query_scalar("SHOW synchronous_commit").fetch_one(&mut other).await.unwrap();
    assert_eq!(seen, "off", "a setting reached another client");
}

#[tokio::test]
async fn a_stronger_synchronous_commit_is_kept() {
    let cluster = with_defaults(&["synchronous_commit = remote_apply"]).await;

    cluster.session("s").await.ask("hello").await;

    assert_eq!(cluster.db.count("log WHERE settings NOT LIKE '% remote_apply %'").await, 0);
}
