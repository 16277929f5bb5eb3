//! TLS from clients, between services and to Postgres.

use std::{fs, process::Command};

use sqlx::{Connection, PgConnection};
use tempfile::TempDir;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::*;

/// A certificate authority, and one certificate that it signed for servers and clients alike.
struct Authority(TempDir);

impl Authority {
    fn signing(names: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let leaf = format!(
            "-subj /CN=leaf -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca-key.pem \
             -addext basicConstraints=CA:FALSE -addext subjectAltName={names}"
        );
        for args in ["-subj /CN=authority -keyout ca-key.pem -out ca.pem", &leaf] {
            let args = format!("req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 {args}");
            let output = Command::new("openssl").args(args.split(' ')).current_dir(&folder).output();
            let output = output.expect("these tests need the openssl command");
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        Self(folder)
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}.pem", self.0.path().display())
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn config(&self) -> String {
        let [cert, key, ca] = ["cert", "key", "ca"].map(|name| self.path(name));
        format!("tls = {{ cert_file = '{cert}', key_file = '{key}', ca_file = '{ca}' }}")
    }

    fn trusted(&self) -> ClientTlsConfig {
        ClientTlsConfig::new().ca_certificate(Certificate::from_pem(self.read("ca")))
    }

    fn identity(&self) -> Identity {
        Identity::from_pem(self.read("cert"), self.read("key"))
    }
}

fn secure(service: &Service, tls: ClientTlsConfig) -> Client {
    let endpoint = Endpoint::from_shared(format!("https://{}", service.address)).unwrap();
    Client::over(endpoint.tls_config(tls).unwrap().connect_lazy())
}

/// A model that stops in mid-reply, so that its text can only come from the runner's live stream.
fn stalling() -> Builder {
    Cluster::with_completions([Completion::say("live text").wait(&Gate::new())])
}

async fn assert_streams_from_a_runner(client: &Client) {
    client.prompt("s", "hello").await;
    let mut stream = client.open("Subscribe", json!({ "sessionId": "s", "deltas": true })).await.unwrap();
    stream.until("live text").await;
}

async fn assert_no_connection(client: Client, rpc: &str) {
    let status = client.try_call(rpc, json!({})).await.expect_err(rpc);
    assert_eq!(reason_of(&status), None, "{status}");
}

#[tokio::test]
async fn with_tls_clients_and_services_talk_and_plain_text_gets_nothing() {
    let (ours, theirs) = (Authority::signing("IP:127.0.0.1"), Authority::signing("IP:127.0.0.1"));
    let cluster = stalling().config(&ours.config()).config(REQUIRE_KEYS).start().await;
    let (admission, key) = (cluster.admission(0), Key::new(&cluster, "acme", &Scope::ALL).await);

    assert_streams_from_a_runner(&secure(&admission, ours.trusted()).showing(&key.secret)).await;

    assert_no_connection(secure(&admission, theirs.trusted()), "ListAgents").await;
    assert_no_connection(Client::of(&admission), "ListAgents").await;
    assert_no_connection(Client::of(&cluster.runner(0)), "Runner/ListActive").await;
    assert_no_connection(Client::of(&cluster.recovery(0)), "Recovery/GetStatus").await;
}

#[tokio::test]
async fn with_tls_a_runner_that_was_replaced_at_its_address_is_found_dead() {
    let ours = Authority::signing("IP:127.0.0.1");
    let cluster = stalling().config(&ours.config()).config("recovery.lease = '1h'");
    let mut cluster = cluster.runners(0).recoveries(0).start().await;
    cluster.db.url = cluster.db.direct_url.clone();
    let old = cluster.add("runner").await;
    eventually("a witness", async || cluster.db.count("runners WHERE backend_pid IS NOT NULL").await == 1)
        .await;

    cluster.restart(&old).await;

    cluster.add("recovery").await.logged("another runner answers at its address").await;
}

#[tokio::test]
async fn with_mutual_tls_every_service_needs_a_certificate_from_its_authority() {
    let (ours, theirs) = (Authority::signing("DNS:rewake.test"), Authority::signing("DNS:rewake.test"));
    let mutual = format!("tls = {{ client_ca_file = '{}', runner_name = 'rewake.test' }}", ours.path("ca"));
    let cluster = stalling().config(&ours.config()).config(&mutual).start().await;
    let trusting = || ours.trusted().domain_name("rewake.test");

    for (service, rpc) in [
        (cluster.admission(0), "ListAgents"),
        (cluster.runner(0), "Runner/ListActive"),
        (cluster.recovery(0), "Recovery/GetStatus"),
    ] {
        assert_no_connection(secure(&service, trusting()), rpc).await;
        assert_no_connection(secure(&service, trusting().identity(theirs.identity())), rpc).await;
        secure(&service, trusting().identity(ours.identity())).call(rpc, json!({})).await;
    }
    assert_streams_from_a_runner(&secure(&cluster.admission(0), trusting().identity(ours.identity()))).await;
}

#[tokio::test]
async fn admission_does_not_call_a_runner_whose_certificate_is_for_another_name() {
    let ours = Authority::signing("IP:127.0.0.1");
    let cluster = Cluster::builder().config(&ours.config()).config("tls.runner_name = 'other.test'");
    let cluster = cluster.recoveries(0).start().await;
    eventually("the runner to register", async || cluster.db.count("runners").await == 1).await;
    let client = secure(&cluster.admission(0), ours.trusted());

    client.prompt("s", "hello").await;

    cluster.admission(0).logged("cannot reach a runner").await;
    client.until_answered("s").await;
}

#[tokio::test]
async fn postgres_is_reached_over_tls_only_if_its_certificate_verifies() {
    let (ours, theirs) = (Authority::signing("IP:127.0.0.1"), Authority::signing("IP:127.0.0.1"));
    let mut cluster =
        Cluster::builder().private_postgres().admissions(0).runners(0).recoveries(0).start().await;
    // The server insists on owning its key, so it writes the files itself.
    for (name, file) in [("cert", "server.crt"), ("key", "server.key")] {
        let lines = format!("SELECT unnest(string_to_array('{}', E'\\n'))", ours.read(name));
        cluster.db.execute(&format!("COPY ({lines}) TO PROGRAM 'umask 077; cat > {file}'")).await;
    }
    cluster.db.execute("ALTER SYSTEM SET ssl = on").await;
    cluster.db.execute("SELECT pg_reload_conf()").await;
    let plain = cluster.db.direct_url.clone();
    let url = |authority: &Authority| {
        format!("{plain}?application_name=secured&sslmode=verify-full&sslrootcert={}", authority.path("ca"))
    };
    let any_tls = format!("{plain}?sslmode=require");
    eventually("Postgres to offer TLS", async || PgConnection::connect(&any_tls).await.is_ok()).await;

    for wrong in [url(&theirs), url(&ours).replace("127.0.0.1", "localhost")] {
        let output =
            Process::spawn("migrate", rewake().args(["migrate", "--database-url", &wrong])).output().await;
        assert!(!output.status.success() && output.stderr.contains("certificate"), "{output:?}");
    }

    cluster.db.url = url(&ours);
    tokio::join!(cluster.add("admission"), cluster.add("runner"));
    assert_eq!(cluster.session("s").await.ask("hello").await, "re: hello");
    let encrypted = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) \
                     WHERE application_name = 'secured'";
    assert_eq!(cluster.db.column::<bool>(encrypted).await, [true]);
}
