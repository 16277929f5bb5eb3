//! Permissions, approvals and the replies to them.

use super::*;

#[tokio::test]
async fn a_call_that_asks_parks_the_session_and_runs_with_the_arguments_shown() {
    let (cluster, session) = start().await;
    let (input, [request]) = park(&session, "use refund").await;

    let message = session.messages().await.pop().unwrap();
    assert_eq!((request.kind(), request.state()), (RequestKind::Approval, RequestState::Open));
    assert_eq!((&request.message_id, &request.call_id), (&message.id, &message.calls()[0].id));
    assert_eq!((&*request.tool, &*request.arguments, request.expire_time), ("refund", r#"{"n":0}"#, None));
    assert_eq!(session.status().await, SessionStatus::Parked);
    let end = session.wait_for(&input).await;
    assert_eq!(
        (end.outcome(), end.message, end.requests),
        (Outcome::NeedsReply, None, vec![request.clone()])
    );
    cluster.runner(0).until_idle().await;
    assert_holds_nothing(&cluster).await;
    assert_eq!(cluster.tools.calls().count(), 0);

    assert_eq!(session.reply(&request, approve()).await.state(), RequestState::Approved);
    assert_eq!(session.answer(&input).await, "refund 0");
    assert_eq!(cluster.tools.calls().nth(0).await.body, request.arguments);
    let (_, [again]) = park(&session, "use refund").await;
    assert!(again.id != request.id && again.arguments == request.arguments);
    assert_eq!(sent(&cluster), ["refund"]);
}

#[tokio::test]
async fn an_agents_rules_allow_deny_or_ask() {
    let rules = r#"agents.default.permissions = { "*" = "ask", "re*" = "allow", mail = "deny" }"#;
    let (cluster, session) = start_with(builder(&Gate::new()).config(rules)).await;
    let (input, [request]) = park(&session, "use free refund mail").await;

    assert_eq!((&*request.tool, sent(&cluster)), ("free", vec!["refund".into()]));
    assert_eq!(session.calls().await[2].error().reason(), ErrorReason::ToolDenied);
    assert_eq!(
        cluster.model.requests().nth(0).await.tool_names(),
        ["free", "slow", "refund", "question", "screen"]
    );
    session.reply(&request, approve()).await;
    assert!(session.answer(&input).await.starts_with("free 0, refund 1, "));
}

#[tokio::test]
async fn one_free_and_two_gated_calls_answered_in_reverse_order_each_run_once() {
    let (cluster, session) = start_with(builder(&Gate::new()).admissions(2)).await;
    let (input, [first, second]) = park(&session, "use free refund mail").await;
    assert_eq!(sent(&cluster), ["free"]);

    session.through(&cluster.admission(1)).reply(&second, approve()).await;
    assert_eq!(session.parked().await, std::slice::from_ref(&first));
    session.reply(&first, approve()).await;

    assert_eq!(session.answer(&input).await, "free 0, refund 1, mail 2");
    assert_eq!(sent(&cluster), ["free", "mail", "refund"]);
    assert_eq!(cluster.model.requests().count(), 2);
    assert_never_continued(&session).await;
}

#[tokio::test]
async fn replies_take_effect_while_a_sibling_runs_and_the_session_parks_only_after_it() {
    let gate = Gate::new();
    let (cluster, session) = start_with(builder(&gate).manual_recovery()).await;
    let input = session.prompt("use slow refund screen mail").await;
    gate.reached().soon().await;
    let requests = session.requests().await;

    session.reply(&requests[1], output("shown")).await;
    session.reply(&requests[0], approve()).await;
    cluster.tools.calls().find(|call| call.tool == "refund").soon().await;
    assert_eq!(session.status().await, SessionStatus::Running);
    gate.open();
    assert_eq!(session.parked().await, requests[2..]);
    session.reply(&requests[2], approve()).await;

    assert_eq!(session.answer(&input).await, "slow, refund 1, shown, mail 3");
    assert_eq!(sent(&cluster), ["slow", "refund", "mail"]);
}

#[tokio::test]
async fn an_exact_retry_of_a_reply_is_harmless_and_another_reply_is_a_conflict() {
    let (cluster, session) = start().await;
    let (input, [request]) = park(&session, "use mail").await;
    let receipt = session.reply(&request, approve()).await;
    session.answer(&input).await;
    let events = session.events().await;

    assert_eq!(session.reply(&request, approve()).await, receipt);
    for other in [decline(""), decline("no"), approve_always()] {
        refused(try_reply(&session, &request, other).await, Code::AlreadyExists, ErrorReason::ReplyConflict);
    }
    assert_eq!((session.events().await, sent(&cluster)), (events, vec!["mail".into()]));
}

#[tokio::test]
async fn of_two_replies_that_race_through_two_pods_one_wins() {
    let (cluster, session) = start_with(builder(&Gate::new()).admissions(2)).await;
    let (input, [request]) = park(&session, "use refund").await;
    let other = session.through(&cluster.admission(1));
    let barrier = cluster.db.barrier("UPDATE ON requests", "true").await;

    let (first, second, ()) = tokio::join!(
        try_reply(&session, &request, decline("no")),
        async {
            cluster.db.until_blocked(1).await;
            try_reply(&other, &request, approve()).await
        },
        async {
            cluster.db.until_blocked(2).await;
            barrier.release().await;
        }
    );

    assert_eq!(first.unwrap().state(), RequestState::Declined);
    refused(second, Code::AlreadyExists, ErrorReason::ReplyConflict);
    session.answer(&input).await;
    assert_eq!(cluster.tools.calls().count(), 0);
}

#[tokio::test]
async fn always_covers_one_tool_that_opts_in_and_one_session() {
    let (cluster, session) = start().await;
    let (input, [refund, mail]) = park(&session, "use refund mail").await;
    assert_eq!((refund.allows_always, mail.allows_always), (false, true));
    let always = try_reply(&session, &refund, approve_always()).await;
    assert!(refused(always, Code::InvalidArgument, ErrorReason::InvalidArgument).contains("always"));
    session.reply(&mail, approve_always()).await;
    session.reply(&refund, approve()).await;
    session.answer(&input).await;

    let (_, [request]) = park(&session, "use mail refund").await;
    assert_eq!((&*request.tool, cluster.tools.calls_to("mail").len()), ("refund", 2));
    let (_, [request]) = park(&cluster.session("other").await, "use mail").await;
    assert_eq!(request.tool, "mail");
}

#[tokio::test]
async fn a_reply_that_does_not_suit_its_request_is_refused_and_changes_nothing() {
    let (cluster, session) = start().await;
    let (_, [approval, question, client]) = park(&session, "use refund question screen").await;
    let events = session.events().await;

    for (request, reply, hint) in [
        (&approval, v1::Reply::default(), "reply is required"),
        (&approval, answer("yes"), "approve"),
        (&approval, output("forged"), "approve"),
        (&question, approve(), "answer"),
        (&question, failure("no"), "answer"),
        (&client, approve(), "output"),
        (&client, answer("yes"), "output"),
    ] {
        let result = try_reply(&session, request, reply).await;
        let message = refused(result, Code::InvalidArgument, ErrorReason::InvalidArgument);
        assert!(message.contains(hint), "{message}");
    }
    let with_id = |id: &str| v1::Request { id: id.into(), ..Default::default() };
    for id in ["", "a\0b"] {
        refused(
            try_reply(&session, &with_id(id), approve()).await,
            Code::InvalidArgument,
            ErrorReason::InvalidArgument,
        );
    }
    refused(
        try_reply(&session, &with_id("req_1"), approve()).await,
        Code::NotFound,
        ErrorReason::RequestNotFound,
    );
    let other = cluster.session("other").await;
    refused(try_reply(&other, &approval, approve()).await, Code::NotFound, ErrorReason::RequestNotFound);
    assert_eq!(session.events().await, events);
}

#[tokio::test]
async fn a_prompt_sent_while_parked_waits_and_its_receipt_says_on_what() {
    let (cluster, session) = start().await;
    let (input, [first, second]) = park(&session, "use refund mail").await;
    let prompt = v1::PromptRequest { input_id: "later".into(), ..session.request("and then?") };

    let receipt = session.send(prompt.clone()).await;
    assert_eq!(receipt.waiting_on_request_ids, [first.id.clone(), second.id.clone()]);
    assert_eq!(session.wait_for("later").await.outcome(), Outcome::NeedsReply);
    assert_eq!(session.resume().await.status(), SessionStatus::Parked);
    assert_holds_nothing(&cluster).await;

    session.reply(&first, approve()).await;
    session.reply(&second, approve()).await;
    assert_eq!(session.answer(&input).await, "re: and then?");
    assert_eq!(session.send(prompt).await, receipt);
    assert_eq!(cluster.model.requests().nth(1).await.tool_results(), ["refund 0", "mail 1"]);
}

#[tokio::test]
async fn a_fork_of_a_parked_session_is_idle_and_has_no_requests() {
    let (_cluster, session) = start().await;
    let (_, [request]) = park(&session, "use refund").await;
    let fork = v1::ForkSessionRequest { session_id: session.id.clone(), ..Default::default() };
    let mut forked = session.clone();
    forked.id = session.client().fork_session(fork).soon().await.unwrap().into_inner().id;

    assert_eq!((forked.status().await, forked.requests().await), (SessionStatus::Idle, vec![]));
    let (_, [own]) = park(&forked, "use screen").await;
    assert_eq!(own.kind(), RequestKind::ClientTool);
    assert_eq!(session.parked().await, [request]);
}
