//! Pools: their tools, their offers, and what they show of themselves.

use super::*;

async fn pool_status(cluster: &Cluster) -> Vec<v1::PoolStatus> {
    let status = cluster.recovery(0).recovery_client().get_status(v1::GetStatusRequest {}).soon().await;
    status.unwrap().into_inner().pools
}

async fn until_workers(cluster: &Cluster, count: i32) {
    let workers = async || pool_status(cluster).await.iter().map(|pool| pool.workers).sum::<i32>();
    eventually("the workers to be counted", async || workers().await == count).await;
}

async fn until_parked(session: &Session) -> Vec<v1::PoolCall> {
    eventually("the session to park", async || session.status().await == SessionStatus::Parked).await;
    session.get().await.pool_calls
}

#[tokio::test]
async fn a_call_reaches_a_worker_at_another_admission_with_no_poll_and_no_reader() {
    let cluster = builder().admissions(2).config(r#"admission.poll_interval = "1h""#).start().await;
    let mut worker = Worker::join(&cluster.admission(1), &["run"], 1).await;
    let session = cluster.session("s").await;
    // A turn that is followed from before its start shows that this Admission has its link to the runner.
    let probe = Session::create(&cluster.admission(1), "probe").await;
    let mut subscription = probe.subscribe().await;
    let asked = probe.prompt("which?").await;
    subscription.until_turn_ends().await;
    drop(subscription);
    assert_eq!(probe.answer(&asked).await, "http run");

    let input = session.prompt("use run").await;
    worker.run(&session, "ran").await;

    assert_eq!((session.answer(&input).await, worker.agents), ("ran".into(), vec!["default".into()]));
    assert_eq!(session.calls().await[0].pool, "box");
    assert_eq!(cluster.db.count("open_calls").await, 0);
}

#[tokio::test]
async fn tools_stay_on_offer_with_no_worker_and_status_says_what_their_calls_wait_for() {
    let cluster = builder().start().await;
    drop(Worker::join(&cluster.admission(0), &["run"], 1).await);
    until_workers(&cluster, 0).await;
    let admission = cluster.restart(&cluster.admission(0)).await;
    let session = cluster.session("s").await;

    let input = session.prompt("use run").await;

    let [call] = &until_parked(&session).await[..] else { panic!("one call waits") };
    assert_eq!((&*call.pool, &*call.tool, call.claimed), ("box", "run", false));
    assert_eq!((cluster.db.count("executions").await, cluster.db.count("wakes").await), (0, 0));
    assert!(cluster.cli(&["sessions"]).await.stdout.contains("waits for a worker of pool box to run run"));
    let status = cluster.cli(&["status", "--recovery-url", &cluster.recovery(0).url()]).await.stdout;
    assert!(
        status.contains("default/box: workers 0, running 0, waiting 1 since 2") && status.contains("for run"),
        "{status}"
    );
    let agents = cluster.cli(&["agents"]).await.stdout;
    assert!(agents.contains(" 2+\n  not counted: the pool crate, which has had no worker yet"), "{agents}");
    let (answer, ()) = tokio::join!(session.answer(&input), async {
        Worker::join(&admission, &["run"], 1).await.run(&session, "ran").await;
    });
    assert_eq!(answer, "ran");
}

#[tokio::test]
async fn a_pools_tool_asks_unless_a_rule_says_otherwise() {
    let cluster = builder().start().await;
    let mut worker = Worker::join(&cluster.admission(0), &["banned", "gated"], 9).await;
    let session = cluster.session("s").await;
    assert_eq!(session.ask("which?").await, "http gated");

    let input = session.prompt("use gated gated banned").await;
    let [approved, declined] = session.parked().await.try_into().unwrap();

    assert_eq!((approved.kind(), cluster.db.count("open_calls").await), (RequestKind::Approval, 0));
    assert_reason(session.claim(&approved.id, "c", false).await, ErrorReason::InvalidArgument);
    session.reply(&declined, decline("not that")).await;
    session.reply(&approved, approve()).await;
    worker.run(&session, "ran").await;
    assert!(session.answer(&input).await.starts_with("ran, "));
    let reasons: Vec<_> = session.calls().await[1..].iter().map(|call| call.error().reason()).collect();
    assert_eq!(reasons, [ErrorReason::ToolDeclined, ErrorReason::ToolDenied]);
}

#[tokio::test]
async fn a_call_that_was_denied_while_it_waited_for_its_approval_reaches_no_worker() {
    let cluster = builder().start().await;
    let _worker = Worker::join(&cluster.admission(0), &["gated"], 1).await;
    let session = cluster.session("s").await;
    let input = session.prompt("use gated").await;
    let request = session.parked().await.remove(0);
    cluster.configure(r#"agents.default.permissions.gated = "deny""#);
    cluster.restart(&cluster.runner(0)).await;

    session.reply(&request, approve()).await;

    assert!(session.answer(&input).await.contains("no longer available"));
    assert_eq!(session.requests().await.len(), 1);
}

#[tokio::test]
async fn a_worker_gets_no_more_offers_than_its_credit_and_the_oldest_first() {
    let cluster = builder().start().await;
    let mut worker = Worker::join(&cluster.admission(0), &["run", "run2"], 0).await;
    let mut sessions = Vec::new();
    for (id, tool) in [("a", "run2"), ("b", "run"), ("c", "run2")] {
        sessions.push(cluster.session(id).await);
        sessions.last().unwrap().prompt(&format!("use {tool}")).await;
        until_parked(sessions.last().unwrap()).await;
    }

    worker.credit(2);

    for session in &sessions[..2] {
        worker.claim(session, false).await;
    }
    assert_eq!(cluster.db.count("open_calls WHERE claim_id IS NULL AND offer_at <= now()").await, 1);
    worker.credit(1);
    assert_eq!(worker.offer().await.session_id, "c");
}

#[tokio::test]
async fn max_parallel_tools_holds_across_pools_and_other_tools_while_the_session_is_parked() {
    let cluster = builder().config("agents.default.max_parallel_tools = 1").start().await;
    let mut worker = Worker::join(&cluster.admission(0), &["run"], 9).await;
    let session = cluster.session("s").await;
    // Large results put a later request more than a page of the log after its call.
    let large = "x".repeat(300_000);

    let input = session.prompt("use run run run run run http").await;

    for _ in 0..5 {
        let id = worker.claim(&session, false).await;
        assert_eq!((until_parked(&session).await.len(), cluster.tools.calls().count()), (1, 0));
        session.finish(&id, &id, output(&large)).await.unwrap();
    }
    assert!(session.answer(&input).await.ends_with("x, sent"));
    let arguments: Vec<_> = session.requests().await.into_iter().map(|request| request.arguments).collect();
    assert_eq!(arguments, [0, 1, 2, 3, 4].map(|n| json!({ "n": n }).to_string()));
}

#[tokio::test]
async fn an_offer_that_is_not_taken_up_goes_to_another_worker_and_so_does_an_idempotent_call_that_lapses() {
    let cluster = builder().start().await;
    let mut frozen = Worker::join(&cluster.admission(0), &["run"], 1).await;
    let session = cluster.session("s").await;
    let input = session.prompt("use run").await;
    frozen.offer().await;

    let mut other = Worker::join(&cluster.admission(0), &["run"], 2).await;
    let id = other.claim(&session, true).await;
    lapse(&cluster).await;

    assert_eq!(other.offer().await.request_id, id);
    session.claim(&id, "again", true).await.unwrap();
    session.finish(&id, "again", output("ran")).await.unwrap();
    assert_eq!(session.answer(&input).await, "ran");
}

#[tokio::test]
async fn two_versions_serve_one_pool_and_a_tool_goes_with_its_last_worker() {
    let cluster = builder().start().await;
    let mut old = Worker::join(&cluster.admission(0), &["run", "run_old"], 9).await;
    let mut newer = tools(&["run", "run_new"]);
    newer[0].description = "newer".into();
    let mut new = Worker::try_join(&cluster.admission(0), "box", newer, 9).await.unwrap();
    let session = cluster.session("s").await;

    let input = session.prompt("use run_new run_old").await;

    old.run(&session, "old").await;
    new.run(&session, "new").await;
    assert_eq!(session.answer(&input).await, "new, old");
    assert_eq!(cluster.model.requests().nth(0).await.tools[1].description, "newer");
    for (worker, left) in [(old, 1), (new, 0)] {
        drop(worker);
        until_workers(&cluster, left).await;
        assert_eq!(session.ask("which?").await, "http run run_new");
    }
}

#[tokio::test]
async fn a_clash_of_names_is_an_error_that_names_both_sources() {
    let cluster = builder().start().await;
    let admission = cluster.admission(0);
    let _first = Worker::join(&admission, &["run"], 1).await;

    for (names, source) in [
        (&["http"][..], "a tool \"http\" of its own"),
        (&["question"], "built-in"),
        (&["twin", "twin"], "two of the worker's"),
        (&["run"], "from the pool \"box\""),
    ] {
        let message = assert_reason(
            Worker::try_join(&admission, "crate", tools(names), 1).await,
            ErrorReason::ToolNameClash,
        );
        assert!(message.contains(source), "{message}");
    }
    assert_eq!(Worker::try_join(&admission, "unlisted", tools(&["http"]), 1).await.unwrap().agents, [""; 0]);
    let session = cluster.session("s").await;
    let declare = v1::SetClientToolsRequest { session_id: "s".into(), client_tools: tools(&["run"]) };
    session.client().set_client_tools(declare).await.unwrap();
    let error = session.wait_for(&session.prompt("which?").await).await.error.unwrap();
    assert_eq!(error.reason(), ErrorReason::ToolNameClash);
    assert!(error.message.contains("the pool \"box\" and the session's client-side tools"), "{error}");
}

#[tokio::test]
async fn a_bad_registration_is_refused_naming_the_field_and_stores_nothing() {
    let cluster = builder().start().await;
    let broken = vec![v1::ClientTool { input_schema: "{".into(), ..tools(&["run"]).remove(0) }];

    for (pool, tools, field) in [
        ("", tools(&["run"]), "worker.pool"),
        ("two words", tools(&["run"]), "worker.pool"),
        ("box", Vec::new(), "worker.tools"),
        ("box", tools(&["two words"]), "worker.tools[0].name"),
        ("box", broken, "worker.tools[0].input_schema"),
    ] {
        let refused = Worker::try_join(&cluster.admission(0), pool, tools, 1).await;
        assert!(assert_reason(refused, ErrorReason::InvalidArgument).contains(field), "{field}");
    }
    assert_eq!(cluster.db.count("toolsets").await, 0);
}

#[tokio::test]
async fn a_call_that_no_worker_claimed_is_known_not_to_have_run() {
    let cluster = builder().start().await;
    let mut worker = Worker::join(&cluster.admission(0), &["run"], 1).await;
    let session = cluster.session("s").await;
    session.prompt("use run run").await;
    worker.claim(&session, false).await;

    session.interrupt().await;

    assert_eq!(session.wait().await.outcome(), Outcome::Interrupted);
    let mut unknown: Vec<_> =
        session.calls().await.iter().map(|call| call.outcome().outcome_unknown).collect();
    unknown.sort_unstable();
    assert_eq!((unknown, cluster.db.count("open_calls").await), (vec![false, true], 0));
}

#[tokio::test]
async fn of_two_pools_that_register_one_name_together_one_is_refused() {
    let cluster = builder().start().await;
    let admission = cluster.admission(0);

    let join = |pool| Worker::try_join(&admission, pool, tools(&["run"]), 1);
    let (one, other) = tokio::join!(join("box"), join("crate"));

    assert_ne!(one.is_ok(), other.is_ok());
    assert_eq!(cluster.session("s").await.ask("which?").await, "http run");
}

#[tokio::test]
async fn pools_that_nobody_lists_or_serves_make_way_for_new_ones() {
    let cluster = builder().start().await;
    drop(Worker::join(&cluster.admission(0), &["run"], 1).await);
    until_workers(&cluster, 0).await;
    let copies = "INSERT INTO toolsets SELECT tenant, 'old' || n, digest, worker FROM toolsets, generate_series(1, 255) n";
    cluster.db.execute(copies).await;

    Worker::try_join(&cluster.admission(0), "new", tools(&["other"]), 1).await.unwrap();

    assert_eq!(cluster.db.column::<String>("SELECT pool FROM toolsets ORDER BY 1").await, ["box", "new"]);
}
