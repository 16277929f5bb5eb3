//! `rewake console` as a process. `tests/console` has what it does in a browser.

use std::process::Command;

use super::{credentials::new_key, *};

/// Returns its address on loopback.
pub(super) async fn listening(console: &Process) -> String {
    let line = console.logged("Console is listening on http://").await;
    format!("http://127.0.0.1:{}", line.rsplit(':').next().unwrap())
}

fn console(cluster: &Cluster, flags: &[&str]) -> Command {
    let mut command = cluster.command(&[&["console"], flags].concat());
    command.env("REWAKE_RECOVERY_URL", cluster.recovery(0).url());
    command
}

#[tokio::test]
async fn the_console_finds_the_services_outlasts_their_absence_and_ends_on_sigterm() {
    let cluster = Cluster::builder().start().await;
    cluster.session("s").await.ask("hi").await;
    let admission = cluster.admission(0);
    admission.kill().await;
    let process = Process::spawn("console", &mut console(&cluster, &["--listen", "127.0.0.1:0"]));
    let site = listening(&process).await;
    process.logged(&site.replace("127.0.0.1", "rewake.localhost")).await;
    let page = format!("{site}/sessions/s");
    assert_eq!([get(&page, &[]).await.0, get(&format!("{site}/healthz"), &[]).await.0], [503, 200]);

    cluster.restart(&admission).await;
    eventually("the page", async || get(&page, &[]).await.1.contains("re: hi")).await;
    process.signal(Signal::SIGTERM);
    assert!(process.exit().await.success());
}

#[tokio::test]
async fn the_console_lends_nobody_the_key_in_its_environment() {
    let cluster = Cluster::builder().config("auth.required = true").runners(0).start().await;
    let key = new_key(&cluster.db, "acme", &["--scope", "read"]).await;
    let mut command = console(&cluster, &["--listen", "127.0.0.1:0", "--public-url", "http://console.test"]);
    let process =
        Process::spawn("console", command.env("REWAKE_API_KEY", &key).env("REWAKE_TENANT", "other"));
    let (page, cookie) = (format!("{}/sessions", listening(&process).await), format!("rewake_key={key}"));
    assert_eq!(get(&page, &[]).await.0, 401);
    let own = [("localhost", 200), ("rewake.localhost", 200), ("console.test", 200)];
    // The cookie is not that of the last one's port.
    let others = [("other.test", 403), ("localhost.test", 403), ("notlocalhost", 403), ("localhost:1", 401)];
    for (host, status) in own.into_iter().chain(others) {
        assert_eq!(get(&page, &[("cookie", &cookie), ("host", host)]).await.0, status, "{host}");
    }
}

#[tokio::test]
async fn a_console_that_others_reach_serves_services_with_no_key_only_if_told_to() {
    const ALLOW: &str = "--allow-anyone-without-a-key";
    let cluster = Cluster::builder().runners(0).start().await;
    let proxied = ["--listen", "127.0.0.1:0", "--public-url", "http://console.test"];
    for (flags, expected) in
        [(&["--listen", "0.0.0.0:0"][..], 403), (&proxied, 403), (&[&proxied[..], &[ALLOW]].concat(), 200)]
    {
        let process = Process::spawn("console", &mut console(&cluster, flags));
        let (status, page) = get(&format!("{}/sessions", listening(&process).await), &[]).await;
        assert_eq!((status, page.contains(ALLOW)), (expected, expected == 403), "{flags:?}");
    }
}

#[tokio::test]
async fn the_console_refuses_bad_addresses_and_names_their_flags() {
    let (_socket, dead) = dead_address();
    for (flag, value) in [
        ("--listen", "7403"),
        ("--url", "ftp://x"),
        ("--recovery-url", "http://x/path"),
        ("--public-url", "console.test"),
        ("--public-url", "https://console.test/rewake"),
        ("--public-url", "https://me@console.test"),
    ] {
        let right = [["--listen", "127.0.0.1:0"], ["--url", &dead], ["--recovery-url", &dead]];
        let others = right.into_iter().filter(|[name, _]| *name != flag).flatten();
        assert_exits(
            &run(&Vec::from_iter(["console", flag, value].into_iter().chain(others))).await,
            USAGE,
            flag,
        );
    }
}
