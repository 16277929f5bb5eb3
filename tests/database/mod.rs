//! Postgres as people have it: shared, full, large, pooled, failing over and with other defaults.

mod connections;
mod defaults;
mod failover;
mod lists;
mod migrations;
mod poolers;
mod usage;

use tonic::transport::Channel;

use crate::harness::{v1::admission_client::AdmissionClient, *};

const SERVICES: [&str; 3] = ["admission", "runner", "recovery"];

/// A cluster with no process yet, and an empty database.
async fn unstarted() -> Cluster {
    Cluster::builder().empty_database().admissions(0).runners(0).recoveries(0).start().await
}

/// Starts `migrate` or a service on the database at `url`.
fn start(cluster: &Cluster, subcommand: &str, url: &str) -> Process {
    let mut command = rewake();
    command.args([subcommand, "--database-url", url]);
    if subcommand != "migrate" {
        command.args(["--listen", "127.0.0.1:0", "--config"]).arg(cluster.config_path());
    }
    Process::spawn(subcommand, &mut command)
}

async fn assert_all_refuse(cluster: &Cluster, url: &str, words: &[&str]) {
    for subcommand in SERVICES.into_iter().chain(["migrate"]) {
        let output = start(cluster, subcommand, url).output().await;
        assert_eq!(output.status.code(), Some(1), "{subcommand}: {output:?}");
        assert!(words.iter().all(|words| output.stderr.contains(words)), "{subcommand}: {output:?}");
    }
}

/// Makes a role that is no superuser and has a schema of its own, as docs/operations.md says. Returns its name, and
/// the URL to connect as it. Roles belong to the whole server, so it is named after the database.
async fn own_role(cluster: &Cluster) -> (String, String) {
    let database = cluster.db.column::<String>("SELECT current_database()::text").await.remove(0);
    let (name, docs) = (format!("{database}_role"), include_str!("../../docs/operations.md"));
    let steps = docs.split_once("## Sharing a database").unwrap().1.split_once("```sql").unwrap().1;
    let steps = steps.split_once("```").unwrap().0.replace("rewake", &name).replace("app", &database);
    cluster.db.execute(&steps).await;
    let server = cluster.db.direct_url.rsplit_once('@').unwrap().1;
    let url = format!("postgres://{name}:change-me@{server}");
    (name, url)
}

/// Like `start`, and returns once Admission listens.
async fn admission_at(cluster: &Cluster, url: &str) -> (Process, AdmissionClient<Channel>) {
    let process = start(cluster, "admission", url);
    let line = process.logged("listening on").await;
    let port: String =
        line.split_once("127.0.0.1:").unwrap().1.chars().take_while(char::is_ascii_digit).collect();
    (process, AdmissionClient::connect(format!("http://127.0.0.1:{port}")).await.unwrap())
}
