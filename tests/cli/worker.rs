//! `rewake worker` as a member of its pool, and how the other commands show a pool's calls.

use super::{credentials::new_key, terminal::Terminal, workspace::*, *};

const BARE: &[&str] = &["--no-sandbox"];
const UNTIL_GO: &str = "echo ran >> started; until [ -e go ]; do sleep 0.05; done; echo finished";

#[tokio::test]
async fn two_workers_run_each_call_once_and_keep_to_their_limit() {
    let site = Site::new(obedient().config(POOL)).await;
    let flags = ["--no-sandbox", "--max-calls", "1"];
    let _workers = (site.worker(&flags).await, site.worker(&flags).await);
    let call = |index| {
        let command = format!("mkdir $PPID && echo {index} >> log && sleep 0.1 && rmdir $PPID");
        json!(["shell", { "command": command }])
    };
    let results = site.calls_in("s", &json!(Vec::from_iter((0..10).map(call))).to_string()).await;
    assert_eq!(results, ["[no output]"; 10]);
    let mut ran: Vec<u8> = site.text("log").lines().map(|line| line.parse().unwrap()).collect();
    ran.sort();
    assert_eq!(ran, Vec::from_iter(0..10));
}

#[tokio::test]
async fn a_call_outlasts_a_restart_of_admission_and_sigterm_waits_for_it() {
    let site = Site::new(obedient().config(POOL)).await;
    let worker = site.worker(BARE).await;
    site.cluster.session("s").await.prompt(&shell(UNTIL_GO)).await;
    site.until_made("started").await;
    let admission = site.cluster.restart(&site.cluster.admission(0)).await;
    assert_eq!(site.calls_in("other", &shell("echo again")).await, ["again\n"]);
    worker.signal(Signal::SIGTERM);
    worker.logged("finishing the calls").await;
    site.put("go", "");
    assert!(worker.exit().await.success());
    let session = Session::at(&admission, "s");
    session.wait().await;
    assert_eq!((results(&session).await, site.text("started")), (vec!["finished\n".into()], "ran\n".into()));
}

#[tokio::test]
async fn a_claim_whose_acknowledgement_is_lost_is_found_again() {
    let site = Site::new(obedient().config(POOL).admissions(0)).await;
    let doomed = site.cluster.add_with_env("admission", &[("REWAKE_FAULTS", "after:CallClaimed=kill")]).await;
    let _worker = site.worker(BARE).await;
    let input = site.cluster.session("s").await.prompt(&shell("echo ran >> log; echo once")).await;
    doomed.exit().await;
    assert!(!site.path("log").exists());
    let session = Session::at(&site.cluster.restart(&doomed).await, "s");
    session.answer(&input).await;
    assert_eq!((results(&session).await, site.text("log")), (vec!["once\n".into()], "ran\n".into()));
}

#[tokio::test]
async fn a_worker_needs_the_scope_work_and_its_key_stays_from_commands() {
    let site = Site::new(obedient().config(POOL).config("auth.required = true")).await;
    let user = new_key(&site.cluster.db, "acme", &["--scope", "prompt", "read"]).await;
    let work = new_key(&site.cluster.db, "acme", &["--scope", "work"]).await;
    let refused = Process::spawn("worker", site.worker_command(BARE).env("REWAKE_API_KEY", &user));
    assert_fails(&refused.output().await, "PERMISSION_DENIED");
    let _worker = serving(site.worker_command(BARE).env("REWAKE_API_KEY", &work)).await;
    let mut prompt = site.cluster.command(&["prompt", "--session", "s", &shell("env > seen")]);
    assert_prints(&Process::spawn("cli", prompt.env("REWAKE_API_KEY", &user)).output().await, "done");
    assert!(!site.text("seen").contains(&work));
}

#[tokio::test]
async fn a_call_that_is_longer_than_the_lease_keeps_its_claim() {
    let site = Site::new(obedient().config(POOL).config("recovery.claim_lease = '5s'")).await;
    let _worker = site.worker(BARE).await;
    assert_eq!(site.run("sleep 7; echo slept").await, "slept\n");
    site.call("list_files", json!({})).await;
    let events = site.cluster.session("s").await.events().await;
    let claims = events.iter().filter_map(|event| match &event.kind {
        Some(Kind::CallClaimed(claim)) => Some(claim.idempotent),
        _ => None,
    });
    assert_eq!(Vec::from_iter(claims), [false, true]);
}

#[tokio::test]
async fn commands_say_which_pool_is_waited_for_and_keep_following() {
    let site = Site::new(obedient().config(POOL)).await;
    let (cluster, first) = (&site.cluster, site.worker(BARE).await);
    first.signal(Signal::SIGINT);
    assert!(first.exit().await.success());
    let waits = "waits for a worker of pool box";
    let prompt = cluster.spawn_cli(&["prompt", "--session", "s", &shell(UNTIL_GO)]);
    prompt.logged(waits).await;
    let (wait, mut chat) =
        (cluster.spawn_cli(&["wait", "s"]), Terminal::run(cluster.command(&["chat", "--continue"])));
    wait.logged(waits).await;
    chat.expect(waits).await;
    assert_has(&cluster.cli(&["requests", "--kind", "pool-tool"]).await.stdout, waits);

    let _second = site.worker(BARE).await;
    site.until_made("started").await;
    assert_has(&cluster.cli(&["requests"]).await.stdout, "a worker of pool box runs it");
    site.put("go", "");
    let prompt = prompt.output().await;
    assert_prints(&prompt, "done");
    assert_eq!(prompt.stderr, format!("[calling shell]\n[shell {waits}]\n"));
    assert_prints(&wait.output().await, "answered\n");
    chat.expect("[shell returned]\n  | finished\ndone\n> ").await;
    assert_has(&cluster.cli(&["events", "s"]).await.stdout, "callClaimed");
    assert_has(&cluster.cli(&["transcript", "s"]).await.stdout, "result     finished");
}

#[tokio::test]
async fn a_pools_command_is_approved_in_chat_as_a_command() {
    let site = Site::new(obedient().config("agents.default.pools = ['box']")).await;
    let _worker = site.worker(BARE).await;
    let mut chat = Terminal::run(site.cluster.command(&["chat"]));
    chat.enter(&shell("echo \"hi\"")).await;
    chat.expect("[waiting for approval to call shell]\n  $ echo \"hi\"\nApprove?").await;
    chat.press("yes\r");
    chat.expect("[shell returned]\n  | hi\ndone").await;
}

#[tokio::test]
async fn mistakes_are_named() {
    let site = Site::new(obedient().config(POOL).fixed_tool("shell", ToolResponse::ok(""))).await;
    let start = async |args: &[&str]| Process::spawn("worker", &mut site.command(args, BARE)).output().await;
    assert_fails(&start(&["worker", "--pool", "box"]).await, "TOOL_NAME_CLASH");
    assert_fails(&start(&["worker", "--pool", "a b"]).await, "INVALID_ARGUMENT");
    assert_exits(&start(&["worker", "--pool", "box", "--max-calls", "0"]).await, USAGE, "--max-calls");
    assert_exits(&site.cluster.cli(&["worker", "--pool", "box"]).await, USAGE, "--workspace");
    assert_fails(
        &site.cluster.cli(&["worker", "--pool", "box", "--workspace", "none"]).await,
        "cannot use none",
    );
    let stray = serving(&mut site.command(&["worker", "--pool", "bax"], BARE)).await;
    assert_has(&stray.log(), "no agent lists");
}
