//! A runner that two witnesses show to be dead loses its leases at once. Any other keeps them to their end.

use std::time::Duration;

use nix::{sys::signal::kill, unistd::Pid};
use tokio::net::TcpSocket;

use super::*;
use crate::chaos::database_proxy::{DatabaseProxy, Link};

const DEAD: &str = "a runner is dead";
/// Longer than any test waits.
const LONG_LEASE: &str = "recovery.lease = '1h'";

/// No runner yet. The reply to "go" waits at the gate.
fn waiting_at(gate: &Gate) -> Builder {
    let held = Completion::new().wait(gate).text("first");
    let cluster = Cluster::with_model(move |request| match request.last_user_text() {
        "go" => held.clone(),
        _ => Completion::say("continued"),
    });
    cluster.runners(0)
}

/// A runner in the middle of a model request.
struct Owner {
    process: Process,
    session: Session,
    input: String,
}

impl Owner {
    async fn start(cluster: &Cluster, database_url: &str, flags: &[&str]) -> Self {
        let mut command = rewake();
        command.args(["runner", "--listen", "127.0.0.1:0", "--database-url", database_url]).args(flags);
        let process = Process::spawn("owner", command.arg("--config").arg(cluster.config_path()));
        process.logged("listening on").await;
        let session = cluster.session("s").await;
        let input = session.prompt("go").await;
        cluster.model.requests().nth(0).soon().await;
        Self { process, session, input }
    }

    async fn direct(cluster: &Cluster, flags: &[&str]) -> Self {
        let owner = Self::start(cluster, &cluster.db.direct_url, flags).await;
        backend(cluster).await;
        owner
    }

    async fn assert_the_lease_decides(&self, cluster: &Cluster) {
        cluster.add("runner").await;
        assert_eq!(self.session.answer(&self.input).await, "continued");
        assert!(!cluster.recovery(0).log().contains(DEAD));
        assert_eq!(cluster.db.count("runners WHERE dead").await, 0);
    }
}

/// The server process of the only runner's connection for leases.
async fn backend(cluster: &Cluster) -> i32 {
    eventually("a witness", async || cluster.db.count("runners WHERE backend_pid IS NOT NULL").await == 1)
        .await;
    cluster.db.column("SELECT backend_pid FROM runners").await[0]
}

async fn disconnect(cluster: &Cluster) -> i32 {
    let pid = backend(cluster).await;
    cluster.db.execute(&format!("SELECT pg_terminate_backend({pid})")).await;
    pid
}

/// A URL that refuses connections for as long as the socket lives.
fn refusing_url() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

#[tokio::test]
async fn the_sessions_of_a_killed_runner_go_on_without_waiting_for_its_lease() {
    let cluster = waiting_at(&Gate::new()).config(LONG_LEASE).config("recovery.batch_size = 2").start().await;
    let owner = Owner::direct(&cluster, &[]).await;
    let mut turns = Vec::new();
    for id in ["a", "b", "c", "d"] {
        let session = cluster.session(id).await;
        turns.push((session.prompt("go").await, session));
    }
    cluster.model.requests().nth(turns.len()).soon().await;
    cluster.add("runner").await;

    owner.process.kill().await;

    for (input, session) in turns.iter().chain([&(owner.input, owner.session)]) {
        assert_eq!(session.answer(input).await, "continued");
    }
    assert!(cluster.recovery(0).logged(DEAD).await.contains("refuses connections"));
    assert_eq!(cluster.db.count("runners WHERE expires_at > now()").await, 1);
}

#[tokio::test]
async fn a_runner_that_was_replaced_at_its_address_is_dead() {
    for keys_are_required in [false, true] {
        let mut cluster = waiting_at(&Gate::new()).config(LONG_LEASE).recoveries(0).start().await;
        cluster.db.url = cluster.db.direct_url.clone();
        cluster.configure(&format!("auth.required = {keys_are_required}"));
        let old = cluster.add("runner").await;
        let session = cluster.session("s").await;
        let input = session.prompt("go").await;
        cluster.model.requests().nth(0).soon().await;
        backend(&cluster).await;

        cluster.restart(&old).await;
        let recovery = cluster.add("recovery").await;

        assert_eq!(session.answer(&input).await, "continued");
        assert!(recovery.logged(DEAD).await.contains("another runner answers"));
        assert_eq!(cluster.db.count("runners WHERE dead").await, 1);
    }
}

#[tokio::test]
async fn the_witnesses_need_no_privilege_and_a_death_is_counted() {
    let mut cluster = waiting_at(&Gate::new()).config(LONG_LEASE).recoveries(0).start().await;
    let owner = Owner::direct(&cluster, &[]).await;
    let role = "CREATE ROLE onlooker LOGIN PASSWORD 'made-up'; GRANT ALL ON SCHEMA public TO onlooker;
                GRANT ALL ON ALL TABLES IN SCHEMA public TO onlooker;
                GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO onlooker";
    cluster.db.execute(role).await;
    cluster.db.url =
        format!("postgres://onlooker:made-up@{}", cluster.db.direct_url.split_once('@').unwrap().1);
    let recovery = cluster.add_with_env("recovery", &[("REWAKE_METRICS_LISTEN", "127.0.0.1:0")]).await;
    cluster.add("runner").await;

    owner.process.kill().await;

    assert_eq!(owner.session.answer(&owner.input).await, "continued");
    // A pass can act on the verdict before it is counted.
    let deaths = async || crate::telemetry::metric(&recovery, "rewake_dead_runners_total").await;
    eventually("the death to be counted", async || deaths().await.is_some_and(|count| count > 0.0)).await;
    assert_eq!(deaths().await, Some(1.0));
}

#[tokio::test]
async fn a_frozen_runner_keeps_its_lease_even_without_its_connection() {
    let cluster = waiting_at(&Gate::new()).start().await;
    let owner = Owner::direct(&cluster, &[]).await;

    owner.process.freeze().await;
    disconnect(&cluster).await;

    owner.assert_the_lease_decides(&cluster).await;
}

#[tokio::test]
async fn a_runner_that_lost_only_the_database_keeps_its_lease() {
    let cluster = waiting_at(&Gate::new()).start().await;
    cluster.configure("auth.required = true");
    let proxy = DatabaseProxy::start(&cluster.db.direct_url, "owner").await;
    let owner = Owner::start(&cluster, &proxy.url, &[]).await;
    backend(&cluster).await;

    tokio::select! {
        _ = proxy.cut(Link::Closed, Duration::from_secs(3600)) => unreachable!(),
        () = owner.assert_the_lease_decides(&cluster) => {}
    }
}

#[tokio::test]
async fn a_runner_that_lost_only_its_address_keeps_its_session() {
    let (gate, (_socket, url)) = (Gate::new(), refusing_url());
    let cluster = waiting_at(&gate).start().await;
    let owner = Owner::direct(&cluster, &["--advertise", &url]).await;

    let old = "executions WHERE created_at < now() - interval '3 seconds'";
    eventually("Recovery to look many times", async || cluster.db.count(old).await == 1).await;
    gate.open();

    assert_eq!(owner.session.answer(&owner.input).await, "first");
    assert!(!cluster.recovery(0).log().contains(DEAD));
}

#[tokio::test]
async fn a_runner_that_has_connected_again_has_its_witness_again() {
    let cluster = waiting_at(&Gate::new()).start().await;
    let owner = Owner::direct(&cluster, &[]).await;
    let old = disconnect(&cluster).await;
    eventually("another connection", async || backend(&cluster).await != old).await;

    owner.process.kill().await;

    cluster.recovery(0).logged(DEAD).await;
}

#[tokio::test]
async fn a_connection_that_postgres_ended_by_restarting_is_no_witness() {
    for whole_server in [true, false] {
        let (_socket, url) = refusing_url();
        let cluster = waiting_at(&Gate::new()).private_postgres().start().await;
        let owner = Owner::direct(&cluster, &["--advertise", &url]).await;
        let pid = backend(&cluster).await;

        // So that it does not connect again.
        owner.process.freeze().await;
        if whole_server {
            cluster.db.postgres().stop().await.unwrap();
            cluster.db.postgres().crash_and_restart().await.unwrap();
        } else {
            let started = "SELECT stats_reset::text FROM pg_stat_bgwriter";
            let before: Vec<String> = cluster.db.column(started).await;
            kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
            eventually("Postgres to recover", async || {
                let now = sqlx::query_scalar::<_, String>(started).fetch_all(&cluster.db.pool).await;
                now.is_ok_and(|now| now != before)
            })
            .await;
        }

        owner.assert_the_lease_decides(&cluster).await;
    }
}

#[tokio::test]
#[ignore = "needs PgBouncer in REWAKE_TEST_PGBOUNCER"]
async fn a_pgbouncer_leaves_it_to_the_lease() {
    let program = needed(Pooler::PROGRAM);
    let cluster = waiting_at(&Gate::new()).start().await;
    let pooler = Pooler::start(program.as_ref(), &cluster.db.direct_url, Pooler::SUPPORTED).await;
    let owner = Owner::start(&cluster, &pooler.url, &[]).await;
    owner.process.logged("connected through a pooler").await;

    owner.process.kill().await;
    drop(pooler);

    owner.assert_the_lease_decides(&cluster).await;
}
