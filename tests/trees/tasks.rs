//! What a call to `task` does.

use super::*;

#[tokio::test]
async fn a_child_has_its_own_agent_and_context_and_its_callers_subject() {
    let cluster = start().await;
    let (client, root) = (Client::of(&cluster.admission(0)), Session::at(&cluster.admission(0), "s"));
    let create =
        json!({ "sessionId": "s", "subject": "u1", "context": { "org": "o" }, "instructions": "Mine." });
    client.call("CreateSession", create).await;

    assert_eq!(root.ask(&nested(1, "whoami")).await, r#"Help. ["effect", "pay", "question", "task"]"#);

    let [child] = children(&cluster, &root).await;
    let (described, call) = (child.get().await, root.calls().await.remove(0));
    assert_eq!(
        (&*described.subject, &*described.context["org"], &*described.parent_session_id),
        ("u1", "o", "")
    );
    let caller = described.caller.unwrap();
    assert_eq!((&*caller.session_id, &*caller.root_session_id, caller.call_id), ("s", "s", call.id));
    assert!(call.result.unwrap().output.ends_with(&format!("[session_id: {}]", child.id)));
    assert_eq!(child.texts().await[0], "whoami");
    for (filter, count) in
        [(json!({}), 1), (json!({ "includeChildren": true }), 2), (json!({ "callerSessionId": "s" }), 1)]
    {
        assert_eq!(client.call("ListSessions", filter).await["sessions"].as_array().unwrap().len(), count);
    }
}

#[tokio::test]
async fn calls_run_side_by_side_while_the_caller_holds_nothing() {
    let gate = Gate::new();
    let cluster = builder(&gate).manual_recovery().start().await;
    let root = cluster.session("s").await;

    let input = root.prompt(&calls([task("hold"), task("hold"), task("fail")])).await;

    cluster.model.requests().nth(3).soon().await;
    eventually("the third to fail", async || root.get().await.tasks.len() == 2).await;
    assert_eq!(root.status().await, SessionStatus::Parked);
    assert_eq!(cluster.db.count("executions WHERE session_id = 's'").await, 0);
    gate.open();
    let answer = root.answer(&input).await;
    assert!(answer.starts_with("held | held | ") && answer.contains("no such luck"), "{answer}");
}

#[tokio::test]
async fn a_tree_of_121_sessions_ends_on_a_runner_with_one_slot() {
    let config = "runner.max_sessions = 1\nagents.default.max_depth = 4\nagents.helper.max_depth = 4";
    let cluster = builder(&Gate::new()).config(config).start().await;
    let prompt = (0..4).fold("leaf".to_owned(), |prompt, _| calls(vec![task(&prompt); 3]));

    let answer = cluster.session("s").await.ask(&prompt).await;

    assert_eq!((answer.matches("re: leaf").count(), cluster.db.count("sessions").await), (81, 121));
    until_all_rest(&cluster).await;
}

#[tokio::test]
async fn only_an_earlier_child_of_the_caller_goes_on() {
    let cluster = start().await;
    let (root, other) = (cluster.session("s").await, cluster.session("other").await);
    root.ask(&nested(1, "first")).await;
    let [child] = children(&cluster, &root).await;
    let again = |id: &str| calls([task_with("second", "session_id", id)]);

    assert_eq!(root.ask(&again(&child.id)).await, "re: second");

    for id in [&child.id, "s", "other", "none", "\u{0}"] {
        assert!(other.ask(&again(id)).await.contains("none of your earlier subagents"), "{id}");
    }
    assert_eq!(child.texts().await, ["first", "re: first", "second", "re: second"]);
    assert_eq!(cluster.db.count("sessions").await, 3);
}

#[tokio::test]
async fn a_result_from_the_background_comes_as_an_input() {
    let gate = Gate::new();
    let cluster = builder(&gate).start().await;
    let root = cluster.session("s").await;

    assert!(root.ask(&calls([task_with("hold", "background", true)])).await.contains("in the background"));

    assert_eq!((root.status().await, root.get().await.tasks.len()), (SessionStatus::Idle, 1));
    gate.open();
    eventually("the result", async || root.inputs().await.len() == 2).await;
    let input = root.inputs().await.remove(1);
    assert_eq!(input.source(), v1::Source::Task);
    assert!(root.answer(&input.id).await.contains("\n\nheld\n\n"));
}

#[tokio::test]
async fn a_grandchilds_requests_show_at_the_root_and_are_answered_there() {
    let cluster = builder(&Gate::new()).admissions(2).start().await;
    let root = cluster.session("s").await;
    let mut stream = root.through(&cluster.admission(1)).subscribe().await;
    let both = calls([json!(["pay", {}]), json!(["question", { "question": "Which?" }])]);

    let input = root.prompt(&nested(2, &both)).await;

    let [approval, question] = root.parked().await.try_into().unwrap();
    assert_ne!(approval.session_id, "s");
    assert_eq!(root.requests().await, [approval.clone(), question.clone()]);
    stream.until(|kind| matches!(kind, Kind::TaskWaits(it) if it.request_ids.contains(&question.id))).await;
    let stranger = cluster.session("other").await;
    let misplaced = json!({ "sessionId": stranger.id, "requestId": approval.id, "reply": { "approve": {} } });
    refused(
        Client::of(&cluster.admission(0)).try_call("Reply", misplaced).await,
        ErrorReason::RequestNotFound,
    );
    root.reply(&approval, approve()).await;
    assert_eq!(root.parked().await, std::slice::from_ref(&question));
    root.reply(&question, answer("red")).await;
    let said = root.answer(&input).await;
    assert!(said.starts_with("paid | ") && said.contains("red"), "{said}");
}

#[tokio::test]
async fn task_obeys_permissions() {
    let cluster = builder(&Gate::new())
        .config("agents.default.permissions.task = 'ask'\nagents.helper.permissions.task = 'deny'")
        .start()
        .await;
    let root = cluster.session("s").await;

    let input = root.prompt(&calls([task("whoami"), task("never")])).await;
    let [approved, declined] = root.parked().await.try_into().unwrap();

    assert_eq!(cluster.db.count("sessions").await, 1);
    root.reply(&declined, decline("not that")).await;
    root.reply(&approved, approve()).await;
    assert!(root.answer(&input).await.starts_with(r#"Help. ["effect", "pay", "question"] | "#));
    assert_eq!(cluster.db.count("sessions").await, 2);
}

#[tokio::test]
async fn depth_and_children_at_once_are_limited_by_default_and_finished_children_do_not_count() {
    let gate = Gate::new();
    let cluster = builder(&gate).start().await;
    let root = cluster.session("s").await;
    assert_eq!(root.ask(&nested(3, "deep")).await, "re: deep");
    assert!(!root.ask(&nested(4, "too deep")).await.contains("re: too deep"));
    assert_eq!(cluster.db.count("sessions").await, 7);

    assert_eq!(root.ask(&calls(vec![task("quick"); 40])).await.matches("re: quick").count(), 40);

    let started = root.ask(&calls(vec![task_with("hold", "background", true); 17])).await;
    assert_eq!(
        (started.matches("in the background").count(), started.matches("not started").count()),
        (16, 1)
    );
}

#[tokio::test]
async fn a_fork_adopts_no_child() {
    let gate = Gate::new();
    let cluster = builder(&gate).start().await;
    let root = cluster.session("s").await;
    root.ask(&calls([task_with("hold", "background", true)])).await;
    let [child] = children(&cluster, &root).await;
    let client = Client::of(&cluster.admission(0));
    client.call("ForkSession", json!({ "sessionId": "s", "forkSessionId": "fork" })).await;
    let fork = Session::at(&cluster.admission(0), "fork");

    assert_eq!(fork.get().await.tasks, []);
    let again = calls([task_with("more", "session_id", &*child.id)]);
    assert!(fork.ask(&again).await.contains("none of your earlier subagents"));
    client.call("DeleteSession", json!({ "sessionId": "fork" })).await;
    gate.open();
    until_all_rest(&cluster).await;
    assert_eq!(child.texts().await, ["hold", "held"]);
}

#[tokio::test]
async fn a_trace_and_a_sum_span_the_tree() {
    let cluster = start().await;
    let trace = "4bf92f3577b34da6a3ce929d0e0e4736";
    let client = Client::of(&cluster.admission(0));
    cluster.session("s").await;
    ask(&client.with("traceparent", &format!("00-{trace}-00f067aa0ba902b7-01")), "s", &nested(2, "hi")).await;
    cluster.session("other").await.ask("hi").await;

    let tree = json!({ "sessionId": "s", "includeChildren": true });
    let records = client.call("ListUsage", tree.clone()).await;
    let traces: Vec<_> = records["records"].as_array().unwrap().iter().map(|it| &it["traceId"]).collect();
    assert_eq!(traces, [trace; 5]);
    assert_eq!(client.call("SumUsage", tree).await["requests"], "5");
    assert_eq!(client.call("SumUsage", json!({ "sessionId": "s" })).await["requests"], "2");
}
