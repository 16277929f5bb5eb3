//! What a workspace's commands can and cannot do.

use std::{
    net::TcpListener,
    os::unix::{
        fs::{PermissionsExt, symlink},
        net::UnixListener,
    },
};

use super::{workspace::*, *};

/// Leaves a process behind that ignores SIGTERM and holds the output open.
const LINGER: &str =
    "(trap '' TERM; touch started; exec sleep 600) & until [ -e started ]; do sleep 0.01; done";

async fn site() -> Site {
    Site::new(obedient().config(POOL).config("recovery.claim_lease = '5s'")).await
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_command_sees_no_home_and_no_environment_and_writes_only_the_folder() {
    let site = site().await;
    site.put("../home/.config/token", "hush");
    site.put("../tools/shared", "public");
    let _socket = UnixListener::bind(site.path("../socket")).unwrap();
    let [home, tools] = ["../home", "../tools"].map(|path| site.path(path).display().to_string());
    let mut command = site.worker_command(&["--allow-read", &tools, "--env", "GIVEN=yes"]);
    let _worker = serving(command.env("HOME", &home).env("MY_TOKEN", "hush")).await;

    assert_eq!(
        site.run("echo $GIVEN > made; cat made ../tools/shared; exit 3").await,
        "yes\npublic\n[exit code 3]"
    );
    assert_eq!(site.text("made"), "yes\n");
    assert_eq!(site.run("ls -A ..").await, "tools\nwork\n");
    let seen = site.run(&format!("env; cat /proc/*/environ ../secret {home}/.config/token")).await;
    assert!(seen.contains("GIVEN=yes") && !seen.contains("hush") && !seen.contains("REWAKE"), "{seen}");
    assert_has(&site.run("echo x > ../tools/shared").await, "Read-only");
    site.run("echo x > ../secret").await;
    assert_eq!(site.text("../secret"), "hush");

    let top = site.run("ls /").await;
    assert!(!top.lines().any(|name| ["home", "root", "run", "sys", "var"].contains(&name)), "{top}");
    let mounts = site.run("cat /proc/mounts").await;
    let mounts = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    for mount in mounts.filter(|mount| mount[3].starts_with("rw")) {
        let is_private = mount[1] == "/tmp" || mount[1].starts_with("/dev/");
        assert!(is_private || site.path("") == Path::new(mount[1]), "{mount:?}");
    }
    assert_has(&site.run("grep CapEff /proc/self/status").await, "0000000000000000");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_command_has_no_network_unless_it_is_allowed() {
    let (site, listener) = (site().await, TcpListener::bind("127.0.0.1:0").unwrap());
    let connect = format!(": > /dev/tcp/127.0.0.1/{} && echo reached", listener.local_addr().unwrap().port());
    for (flags, expected) in [(&[][..], "Connection refused"), (&["--allow-network"], "reached")] {
        let worker = site.worker(flags).await;
        assert_has(&site.run(&connect).await, expected);
        worker.signal(Signal::SIGTERM);
        assert!(worker.exit().await.success());
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn each_session_can_have_a_folder_that_no_other_sees() {
    let site = site().await;
    let _worker = site.worker(&["--folder-per-session"]).await;
    for session in ["plain", "Plain", "..", "../secret", "a/b", "é"] {
        let seen = site.calls_in(session, &shell("ls -A; ls .. | wc -l; touch mine")).await;
        assert_eq!(seen, ["1\n"], "{session}");
    }
    assert!(site.path("plain/mine").exists());
    assert_eq!(fs::read_dir(site.path("")).unwrap().count(), 6);
    assert_has(&site.call("read_file", json!({ "path": "../plain/mine" })).await, "outside the workspace");
    std::os::unix::fs::symlink("plain", site.path("linked")).unwrap();
    assert_has(&site.calls_in("linked", &shell("ls")).await[0], "not a folder");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_readable_folder_above_shows_no_other_session_however_it_is_named() {
    let site = site().await;
    site.put("other/theirs", "");
    symlink(site.path(".."), site.path("../alias")).unwrap();
    for above in [site.path("").join(".."), site.path("../alias")] {
        let above = above.display().to_string();
        let worker = site.worker(&["--folder-per-session", "--allow-read", &above]).await;
        let seen = site.calls_in("mine", &shell(&format!("ls {above}; ls {above}/work"))).await;
        assert!(seen[0].contains("secret") && !seen[0].contains("other"), "{seen:?}");
        worker.signal(Signal::SIGTERM);
        assert!(worker.exit().await.success());
    }
    symlink("/usr", site.path("link")).unwrap();
    for inside in ["other", "link"] {
        let mut command =
            site.worker_command(&["--allow-read", site.path("").join(inside).to_str().unwrap()]);
        assert_fails(&Process::spawn("worker", &mut command).output().await, "is in the workspace");
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn bubblewrap_gets_no_variable_and_a_command_no_open_file() {
    let site = site().await;
    let worker = site.worker_command(&["--env", "GIVEN=yes"]);
    let mut command = std::process::Command::new("/bin/sh");
    command.args(["-c", r#"exec "$@" 7<"$0""#]).arg(site.path("../secret"));
    command.arg(worker.get_program()).args(worker.get_args());
    command.envs(worker.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let _worker = serving(&mut command).await;

    assert_eq!(site.run("wc -c < /proc/1/environ; echo $GIVEN").await, "0\nyes\n");
    assert_has(&site.run("cat <&7").await, "Bad file descriptor");
}

#[tokio::test]
async fn without_a_working_bubblewrap_it_starts_only_when_told_to_and_still_withholds_the_environment() {
    let site = site().await;
    site.put("../bin/other", "");
    let command = |flags: &[&str]| {
        let mut command = site.worker_command(flags);
        command.env("PATH", site.path("../bin")).env("MY_TOKEN", "hush");
        command
    };
    assert_fails(&Process::spawn("worker", &mut command(&[])).output().await, "is not on PATH");
    site.put("../bin/bwrap", "#!/bin/sh\necho no namespaces >&2; exit 1\n");
    fs::set_permissions(site.path("../bin/bwrap"), fs::Permissions::from_mode(0o755)).unwrap();
    assert_fails(&Process::spawn("worker", &mut command(&[])).output().await, "--no-sandbox");
    assert_fails(
        &Process::spawn("worker", command(&[]).env("HOME", site.path(""))).output().await,
        "home folder",
    );

    let worker = serving(&mut command(&["--no-sandbox"])).await;
    assert_has(&worker.log(), "there is no sandbox");
    let seen = site.run("env").await;
    assert!(seen.contains("PATH=") && !seen.contains("hush") && !seen.contains("REWAKE"), "{seen}");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn no_process_outlives_its_call_in_the_sandbox() {
    no_process_outlives_its_call(&[]).await;
}

#[tokio::test]
async fn no_process_outlives_its_call_without_the_sandbox() {
    no_process_outlives_its_call(&["--no-sandbox"]).await;
}

async fn no_process_outlives_its_call(flags: &[&str]) {
    let site = site().await;
    let hasty = site.worker(&[flags, &["--command-timeout", "6s"]].concat()).await;
    let result = site.run(&format!("{LINGER}; echo so far; sleep 600")).await;
    assert_has(&result, "!the command was stopped after 6s. Its output until then:\nso far");
    site.until_gone("sleep").await;
    hasty.signal(Signal::SIGTERM);
    hasty.exit().await;

    let worker = site.worker(flags).await;
    fs::remove_file(site.path("started")).unwrap();
    assert_eq!(site.run(&format!("{LINGER}; echo left")).await, "left\n");
    site.until_gone("sleep").await;
    let flood = site.run("echo first; head -c 50000000 /dev/zero | tr '\\0' x; echo last").await;
    assert!(flood.len() < 33_000 && flood.starts_with("first\n") && flood.ends_with("xlast\n"));
    assert_has(&flood, "[truncated: 49967243 bytes");

    let session = site.cluster.session("s").await;
    for is_killed in [false, true] {
        fs::remove_file(site.path("started")).unwrap();
        session.prompt(&shell(&format!("{LINGER}; sleep 600"))).await;
        site.until_made("started").await;
        if is_killed {
            worker.kill().await;
        } else {
            session.interrupt().await;
        }
        site.until_gone("sleep").await;
        session.wait().await;
    }
    assert!(session.calls().await.last().unwrap().outcome().outcome_unknown);
}
