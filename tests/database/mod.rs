//! Migrations, failovers and connection poolers.

mod failover;
mod migrations;
mod poolers;

use crate::harness::*;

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
